"""NumPy's words, for small arrays and for tiles alike."""
