"""Kernels as operations of other frameworks. Import `pyptx.interop.torch` or `.jax`."""
