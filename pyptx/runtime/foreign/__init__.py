"""Kernels that were not written in pyptx."""
