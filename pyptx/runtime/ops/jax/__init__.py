"""Ops inside JAX. Nothing here is imported before an op meets one of its arrays."""
