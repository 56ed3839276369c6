"""The CUDA driver as Python objects that own what they stand for."""
