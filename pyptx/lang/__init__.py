"""The vocabulary of kernels: a few primitives, and a library written in pyptx itself."""
