"""Measuring and tuning kernels."""
