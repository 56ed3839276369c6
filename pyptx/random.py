"""Random numbers in kernels, with the same bits on every device."""

from pyptx.lang.random import Philox, Xoroshiro, philox4x32

__all__ = ["Philox", "Xoroshiro", "philox4x32"]
