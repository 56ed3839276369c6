"""The library on one core: against NumPy and PyTorch, and its first calls with an empty cache."""

import operator
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np

import pyptx as px
from benchmarks import timing
from pyptx import kernels

COUNT = 100_000
random = np.random.default_rng(0)


def normal(*shape: int, dtype: type = px.f32) -> px.Array:
    return px.asarray(random.standard_normal(shape).astype(dtype.dtype))


def halves(*shape: int) -> px.Array:
    return normal(*shape, dtype=px.f16)


def rows() -> px.Array:
    return normal(64, 1000)


# For each function, a maker of its arguments.
ARGUMENTS: dict[str, Callable[[], tuple[object, ...]]] = {
    "add": lambda: (normal(COUNT), normal(COUNT)),
    "attention": lambda: (halves(4, 256, 64), halves(4, 256, 64), halves(4, 256, 64)),
    "avg_pool2d": lambda: (halves(2, 64, 32, 32), 2),
    "conv2d": lambda: (halves(2, 64, 32, 32), halves(64, 64, 3, 3)),
    "cumsum": lambda: (normal(COUNT),),
    "fill_integers": lambda: (px.empty(COUNT, px.i32), 1, 0, 10),
    "fill_normal": lambda: (normal(COUNT), 1),
    "fill_uniform": lambda: (normal(COUNT), 1),
    "histogram": lambda: (normal(COUNT), 64, (-3.0, 3.0)),
    "layer_norm": lambda: (rows(), normal(1000), normal(1000)),
    "layer_norm_backward": lambda: (rows(), rows(), normal(1000)),
    "matmul": lambda: (halves(256, 256), halves(256, 256)),
    "max_pool2d": lambda: (halves(2, 64, 32, 32), 2),
    "reduce": lambda: (operator.add, rows()),
    "rms_norm": lambda: (rows(), normal(1000)),
    "rms_norm_backward": lambda: (rows(), rows(), normal(1000)),
    "sgemm": lambda: (normal(256, 256), normal(256, 256)),
    "softmax": lambda: (rows(),),
    "softmax_backward": lambda: (rows(), rows()),
    "sort": lambda: (normal(COUNT),),
    "sum": lambda: (normal(COUNT),),
    "transpose": lambda: (rows(),),
}
