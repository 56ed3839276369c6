"""What a kernel takes from Python: its source, and the objects that it reads.

The runtime needs this to find a cached kernel without loading the compiler.
"""
