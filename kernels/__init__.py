"""Tuned kernels, written with nothing but the public API.

Each takes any arrays that a launch does, and returns `out` if one is given, else a new px.Array.
"""

from ._reduce import sum
from ._sgemm import sgemm
from ._transpose import transpose

__all__ = ["sgemm", "sum", "transpose"]
