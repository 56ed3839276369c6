"""Functions of one number, for epilogues."""

from __future__ import annotations

import math
from typing import SupportsFloat

import pyptx as px
from pyptx import cuda

# GELU is `x * (1 + tanh(y)) / 2`, with `y = sqrt(2 / pi) * (x + _CUBIC * x**3)`. That equals
# `x / (1 + exp(-2 * y))`, in which a power of two and a reciprocal are one instruction each.
_CUBIC = 0.044715
_TO_EXPONENT = -2 * math.sqrt(2 / math.pi) * math.log2(math.e)


def gelu(x: SupportsFloat) -> px.f32:
    """For kernels and epilogues: GELU in its tanh form, as an f32."""
    value = px.f32(x)
    exponent = value * (_TO_EXPONENT + _TO_EXPONENT * _CUBIC * (value * value))
    return px.f32(value * cuda.approx_reciprocal(1 + cuda.approx_exp2(exponent)))
