"""Tuned kernels, written with nothing but the public API.

Each takes any arrays that a launch does, and returns `out` if one is given. Otherwise the result
is a PyTorch or CuPy array if an input is one on a GPU, and else a px.Array.
"""

from ._attention import attention
from ._conv import conv2d
from ._cumsum import cumsum
from ._elementwise import add, elementwise
from ._histogram import histogram
from ._matmul import gelu, matmul
from ._norms import layer_norm, layer_norm_backward, rms_norm, rms_norm_backward
from ._pool import avg_pool2d, max_pool2d
from ._random import fill_integers, fill_normal, fill_uniform
from ._reduce import reduce
from ._sgemm import sgemm
from ._softmax import softmax, softmax_backward
from ._sort import sort
from ._sum import sum
from ._transpose import transpose

__all__ = [
    "add",
    "attention",
    "avg_pool2d",
    "conv2d",
    "cumsum",
    "elementwise",
    "fill_integers",
    "fill_normal",
    "fill_uniform",
    "gelu",
    "histogram",
    "layer_norm",
    "layer_norm_backward",
    "matmul",
    "max_pool2d",
    "reduce",
    "rms_norm",
    "rms_norm_backward",
    "sgemm",
    "softmax",
    "softmax_backward",
    "sort",
    "sum",
    "transpose",
]
