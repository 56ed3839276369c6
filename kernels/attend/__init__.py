"""Attention. The package cannot have that name: `kernels.attention` is the function."""
