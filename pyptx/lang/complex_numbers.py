"""Complex arithmetic and `cmath`, on the real and imaginary parts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pyptx.lang.internal import like


def add(a: Any, b: Any) -> Any:
    return complex(a.real + b.real, a.imag + b.imag)


def sub(a: Any, b: Any) -> Any:
    return complex(a.real - b.real, a.imag - b.imag)


def mul(a: Any, b: Any) -> Any:
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def truediv(a: Any, b: Any) -> Any:
    """Smith's method: dividing through by the larger part of `b` avoids needless overflow."""
    if b == 0:
        return complex(a.real / abs(b.real), a.imag / abs(b.real))
    if abs(b.real) >= abs(b.imag):
        ratio = b.imag / b.real
        scale = b.real + b.imag * ratio
        return complex((a.real + a.imag * ratio) / scale, (a.imag - a.real * ratio) / scale)
    ratio = b.real / b.imag
    scale = b.real * ratio + b.imag
    return complex((a.real * ratio + a.imag) / scale, (a.imag * ratio - a.real) / scale)


def pow(a: Any, b: Any) -> Any:
    if a == 0:
        return like(b == 0, a)
    return exp(b * log(a))


def conjugate(z: Any) -> Any:
    return complex(z.real, -z.imag) if isinstance(z, (complex, np.complexfloating)) else z


def phase(z: Any) -> Any:
    return math.atan2(z.imag, z.real)


def polar(z: Any) -> Any:
    return math.hypot(z.real, z.imag), phase(z)


def rect(r: Any, phi: Any) -> Any:
    return complex(r * math.cos(phi), r * math.sin(phi))


def exp(z: Any) -> Any:
    return rect(math.exp(z.real), z.imag)


def log(z: Any) -> Any:
    length, angle = polar(z)
    return complex(math.log(length), angle)


def log10(z: Any) -> Any:
    return log(z) * (1 / math.log(10))


def sqrt(z: Any) -> Any:
    x, y = z.real * 1.0, z.imag * 1.0
    large = math.sqrt(0.5 * abs(x) + 0.5 * math.hypot(x, y))
    small = abs(y) / (2 * large) if large != 0 else large
    real, imag = (large, small) if x >= 0 else (small, large)
    return complex(real, math.copysign(imag, y))


def sinh(z: Any) -> Any:
    return complex(math.sinh(z.real) * math.cos(z.imag), math.cosh(z.real) * math.sin(z.imag))


def cosh(z: Any) -> Any:
    return complex(math.cosh(z.real) * math.cos(z.imag), math.sinh(z.real) * math.sin(z.imag))


def tanh(z: Any) -> Any:
    t, u, c = math.tanh(z.real), math.tan(z.imag), 1 / math.cosh(z.real)
    scale = 1 + t * t * u * u
    return complex(t * (1 + u * u) / scale, u / scale * c * c)


def sin(z: Any) -> Any:
    w = sinh(complex(-z.imag, z.real))
    return complex(w.imag, -w.real)


def cos(z: Any) -> Any:
    return cosh(complex(-z.imag, z.real))


def tan(z: Any) -> Any:
    w = tanh(complex(-z.imag, z.real))
    return complex(w.imag, -w.real)
