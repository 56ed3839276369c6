"""CUDA C++ to Python. Its interface is the command `pyptx translate`."""
