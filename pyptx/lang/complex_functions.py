"""`cmath`, and NumPy's functions of the same kind. Each takes a complex number of either size.

Nothing overflows or vanishes unless the result does. Infinities, NaN and the sign of zero, which
chooses the side of a branch cut, follow Annex G of C. The inverse functions use the formulas of
Kahan's "Branch Cuts for Complex Elementary Functions" (1987).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from math import copysign, inf, isfinite, isinf, isnan, nan, pi
from typing import Any

import numpy as np

from pyptx.lang.gradients import custom_jvp
from pyptx.lang.internal import like

_LN2 = math.log(2)


def phase(z: Any) -> Any:
    return math.atan2(z.imag, z.real)


def polar(z: Any) -> Any:
    return abs(z), phase(z)


def rect(r: Any, phi: Any) -> Any:
    if not isfinite(phi) and (r == 0 or isinf(r)):  # the length is known, whatever the angle
        return complex(abs(r), r * 0)
    return complex(r * math.cos(phi), _times(math.sin(phi), r))


def _times(factor: Any, size: Any) -> Any:
    """`factor * size`, but a factor of zero is exact, and so wins over infinity and NaN."""
    if factor == 0 and not isfinite(size):
        return -factor if size < 0 else factor
    return factor * size


def _grown(real: Any, imag: Any, rest: Any) -> Any:
    """Both parts times `rest**3`, a factor at a time. A zero stays, even if `rest` is infinite."""
    return complex(real * rest * rest * rest, imag if imag == 0 else imag * rest * rest * rest)


def exp(z: Any) -> Any:
    return _exponential(math.exp, z.real, z.imag)


def exp2(z: Any) -> Any:
    return _exponential(math.exp2, z.real, z.imag * _LN2)


def _exponential(grow: Callable[[Any], Any], x: Any, angle: Any) -> Any:
    size = grow(x)
    if isinf(x) and not isfinite(angle):
        return complex(size, size * 0)
    cosine, sine = math.cos(angle), math.sin(angle)
    if isinf(size):  # its product with a small sine or cosine may still be finite
        root = grow(x / 4)
        return _grown(cosine * root, _times(sine, root), root)
    return complex(cosine * size, _times(sine, size))


def expm1(z: Any) -> Any:
    w = exp(z)
    if abs(z.real) < 1:
        real = math.expm1(z.real) * math.cos(z.imag) - 2 * math.sin(z.imag / 2) ** 2
        return complex(real, w.imag)
    return complex(w.real - 1, w.imag)


def rescaled(z: Any) -> Any:
    """`z` divided so that its absolute value is neither subnormal nor infinite.

    Also the divisor's square root, and its logarithm.
    """
    limits, size = np.finfo(type(z.real)), max(abs(z.real), abs(z.imag))
    if size > limits.max / 4:
        return z * 0.25, like(2, size), like(2 * _LN2, size)
    if size < limits.tiny:
        return z * 2.0**60, like(2.0**-30, size), like(-60 * _LN2, size)
    return z, like(1, size), like(0, size)


def sqrt(z: Any) -> Any:
    if isinf(z.imag):
        return complex(inf, z.imag)
    w, root, _ = rescaled(z)
    large = math.sqrt(0.5 * abs(w.real) + 0.5 * abs(w)) * root
    small = abs(z.imag) / (2 * large) if large != 0 else large
    real, imag = (large, small) if z.real >= 0 else (small, large)
    return complex(real, copysign(imag, z.imag))


def log(z: Any, base: Any = None) -> Any:
    return _natural_log(z) if base is None else _natural_log(z) / _natural_log(base)


def _natural_log(z: Any) -> Any:
    return complex(_log_of_size(z), phase(z))


def _log_of_size(z: Any) -> Any:
    w, _, shift = rescaled(z)
    size = abs(w)
    if 0.7 < size < 1.5:  # `size` has lost the digits of its distance from 1
        large, small = max(abs(z.real), abs(z.imag)), min(abs(z.real), abs(z.imag))
        return 0.5 * math.log1p((large - 1) * (large + 1) + small * small)
    return math.log(size) + shift


def log2(z: Any) -> Any:
    return log(z) / _LN2


def log10(z: Any) -> Any:
    return log(z) / math.log(10)


def log1p(z: Any) -> Any:
    x, y = z.real, z.imag
    w = complex(1 + x, y)
    if abs(x) < 0.5 and abs(y) < 0.5:
        return complex(0.5 * math.log1p(x * (2 + x) + y * y), phase(w))
    return log(w)


def sinh(z: Any) -> Any:
    if not isfinite(z.imag) and (z.real == 0 or isinf(z.real)):
        return complex(z.real if z.real == 0 else inf, nan)
    odd, even, rest = _hyperbolic(z.real)
    return _grown(math.cos(z.imag) * odd, _times(math.sin(z.imag), even), rest)


def cosh(z: Any) -> Any:
    if not isfinite(z.imag) and (z.real == 0 or isinf(z.real)):
        size = abs(z.real)
        return complex(nan, size) if size == 0 else complex(size, nan)
    odd, even, rest = _hyperbolic(z.real)
    return _grown(even * math.cos(z.imag), _times(math.sin(z.imag), odd), rest)


def _hyperbolic(x: Any) -> Any:
    """`sinh(x)` and `cosh(x)`, divided by `rest**3` so that they do not overflow; and `rest`."""
    even = math.cosh(x)
    if isinf(even):
        rest = math.exp(abs(x) / 4)
        return copysign(rest / 2, x), rest / 2, rest
    return math.sinh(x), even, like(1, x)


def tanh(z: Any) -> Any:
    x, y = z.real, z.imag
    if not isfinite(y) and (x == 0 or isinf(x)):
        return complex(x, nan) if x == 0 else complex(copysign(1, x), copysign(0, y))
    t, u, c = math.tanh(x), math.tan(y), 1 / math.cosh(x)
    scale = 1 + t * t * u * u
    return complex(t * (1 + u * u) / scale, y if y == 0 else u / scale * c * c)


def _is_far(z: Any) -> Any:
    """Whether 1 is lost beside `z`."""
    limit = 1 / np.finfo(type(z.real)).eps
    return abs(z.real) > limit or abs(z.imag) > limit


def asin(z: Any) -> Any:
    x, y = z.real, z.imag
    if _is_far(z):
        return complex(math.atan2(x, abs(y)), copysign(_log_of_size(z) + _LN2, y))
    a, b = sqrt(complex(1 - x, -y)), sqrt(complex(1 + x, y))
    real = x if x == 0 else math.atan2(x, a.real * b.real - a.imag * b.imag)
    return complex(real, copysign(math.asinh(a.real * b.imag - a.imag * b.real), y))


def acos(z: Any) -> Any:
    x, y = z.real, z.imag
    if _is_far(z):
        return complex(math.atan2(abs(y), x), copysign(_log_of_size(z) + _LN2, -y))
    a, b = sqrt(complex(1 - x, -y)), sqrt(complex(1 + x, y))
    real = pi / 2 if x == 0 else 2 * math.atan2(a.real, b.real)
    return complex(real, copysign(math.asinh(a.real * b.imag - a.imag * b.real), -y))


def acosh(z: Any) -> Any:
    w = acos(z)
    return complex(abs(w.imag), copysign(w.real, z.imag))


def atanh(z: Any) -> Any:
    x, y = abs(z.real), abs(z.imag)
    if _is_far(z):
        half = math.hypot(x / 2, y / 2)
        real = 0 if isinf(half) else x / 4 / half / half
        imag = y + half if isnan(y + half) else pi / 2
    else:
        if x == 1 and y < np.finfo(type(y)).eps:  # the square of `y` may vanish
            real = (_LN2 - math.log(y)) / 2
        else:
            real = x if x == 0 else math.log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4
        imag = math.atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    return complex(copysign(real, z.real), copysign(imag, z.imag))


def _swapped(z: Any) -> Any:
    """Exchanging the parts on both sides turns an odd function into its hyperbolic twin."""
    return complex(z.imag, z.real)


def sin(z: Any) -> Any:
    return _swapped(sinh(_swapped(z)))


def cos(z: Any) -> Any:
    return cosh(complex(-z.imag, z.real))


def tan(z: Any) -> Any:
    return _swapped(tanh(_swapped(z)))


def asinh(z: Any) -> Any:
    return _swapped(asin(_swapped(z)))


def atan(z: Any) -> Any:
    return _swapped(atanh(_swapped(z)))


def _set_derivative(function: Callable[[Any], Any], slope: Callable[[Any], Any]) -> None:
    """The formulas above part ways along the axes, where the functions themselves are smooth."""

    def rule(primals: Any, tangents: Any) -> Any:
        return function(primals[0]), slope(primals[0]) * tangents[0]

    custom_jvp(function).defjvp(rule)


def _over_roots(z: Any) -> Any:
    """`1 / sqrt(1 - z * z)`, on the same side of the cuts as `z`."""
    return 1 / (sqrt(complex(1 - z.real, -z.imag)) * sqrt(complex(1 + z.real, z.imag)))


def _tanh_slope(z: Any) -> Any:
    return (1 - tanh(z)) * (1 + tanh(z))


def _acosh_slope(z: Any) -> Any:
    return 1 / (sqrt(complex(z.real - 1, z.imag)) * sqrt(complex(z.real + 1, z.imag)))


_set_derivative(exp, exp)
_set_derivative(exp2, lambda z: exp2(z) * _LN2)
_set_derivative(expm1, exp)
_set_derivative(sqrt, lambda z: 0.5 / sqrt(z))
_set_derivative(_natural_log, lambda z: 1 / z)
_set_derivative(log1p, lambda z: 1 / (1 + z))
_set_derivative(sinh, cosh)
_set_derivative(cosh, sinh)
_set_derivative(tanh, _tanh_slope)
_set_derivative(asin, _over_roots)
_set_derivative(acos, lambda z: -_over_roots(z))
_set_derivative(acosh, _acosh_slope)
_set_derivative(atanh, lambda z: 1 / ((1 - z) * (1 + z)))
