"""Kernels, arrays and devices on the host: specialising, caching and launching."""
