"""From a function and its arguments to a loaded program: signatures, variants and the cache."""
