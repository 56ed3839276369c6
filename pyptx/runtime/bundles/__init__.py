"""Kernels that are compiled ahead of time."""
