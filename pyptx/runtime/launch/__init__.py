"""Kernels as users hold them, and what a launch does."""
