"""Complex arithmetic and comparisons, on the real and imaginary parts."""

from __future__ import annotations

from cmath import isfinite, isinf, isnan
from math import copysign, nan
from typing import Any

import numpy as np

from pyptx.abi.types import c128, u64
from pyptx.lang.bits import clz
from pyptx.lang.complex_functions import exp, log, rescaled
from pyptx.lang.gradients import stop_gradient
from pyptx.lang.internal import is_differentiated, like

_UNDEFINED = complex(nan, nan)
_PLAIN_POWERS = 100  # below this, Python and NumPy multiply and take what comes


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


def reciprocal(z: Any) -> Any:
    """NumPy's, which differs from `1 / z` at zero and in the sign of a zero part."""
    if abs(z.real) >= abs(z.imag):
        ratio = z.imag / z.real
        scale = z.real + z.imag * ratio
        return complex(1 / scale, -ratio / scale)
    ratio = z.real / z.imag
    scale = z.real * ratio + z.imag
    return complex(ratio / scale, -1 / scale)


def pow(z: Any, w: Any) -> Any:
    """`w` is a complex number of the same type, or an integer, which may have more digits."""
    if isinstance(w, (int, np.integer)):
        is_whole, count = True, u64(abs(int(w))) if w < 0 else u64(w)
    else:
        count = u64(abs(w.real))
        is_whole = w.imag == 0 and abs(w.real) < 2.0**63 and count == abs(w.real)
    if is_whole:
        product = _repeated_product(z, count)
        if count < _PLAIN_POWERS or (isfinite(product) and product != 0):
            product = inverse_power(z, product) if w.real < 0 else product
            if is_differentiated() and not isinstance(w, (int, np.integer)) and z != 0:
                product *= exp((w - stop_gradient(w)) * log(z))  # 1, with the slope by `w`
            return product
    if z == 0:
        return like(0, z) if w.real > 0 else like(_UNDEFINED, z)
    return exp(like(w, z) * log(z))


def _repeated_product(z: Any, count: Any) -> Any:
    product = z if count else like(1, z)
    for bit in range(62 - clz(count), -1, -1):
        product = product * product
        if count >> bit & 1:
            product = product * z
    return product


def inverse_power(z: Any, product: Any) -> Any:
    """`z ** -n`, given `z ** n`, whose parts may be NaN where it has overflowed."""
    if z == 0 or not isfinite(z):
        return like(_UNDEFINED, z)
    return 1 / product if isfinite(product) else like(0, z)


def float_power(z: Any, w: Any) -> Any:
    return c128(z) ** c128(w)


def conjugate(z: Any) -> Any:
    return complex(z.real, -z.imag) if isinstance(z, (complex, np.complexfloating)) else z


def rint(z: Any) -> Any:
    return complex(np.rint(z.real), np.rint(z.imag))


def sign(z: Any) -> Any:
    if z == 0:
        return like(0, z)
    if isinf(z.real) and not isinf(z.imag):
        return complex(copysign(1, z.real), 0)
    if isinf(z.imag) and not isinf(z.real):
        return complex(0, copysign(1, z.imag))
    w = rescaled(z)[0]
    return w / abs(w)


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    tolerance = max(abs(a * rel_tol), abs(b * rel_tol), abs_tol)
    return a == b or (isfinite(a) and isfinite(b) and abs(a - b) <= tolerance)


def less(a: Any, b: Any) -> Any:
    """NumPy orders by the real parts, and then by the imaginary ones."""
    return not isnan(a) and not isnan(b) and (a.real, a.imag) < (b.real, b.imag)


def less_equal(a: Any, b: Any) -> Any:
    return less(a, b) or a == b


def greater(a: Any, b: Any) -> Any:
    return less(b, a)


def greater_equal(a: Any, b: Any) -> Any:
    return less_equal(b, a)


def minimum(a: Any, b: Any) -> Any:
    return a if isnan(a) or less_equal(a, b) else b


def maximum(a: Any, b: Any) -> Any:
    return a if isnan(a) or less_equal(b, a) else b


def fmin(a: Any, b: Any) -> Any:
    return a if isnan(b) or less_equal(a, b) else b


def fmax(a: Any, b: Any) -> Any:
    return a if isnan(b) or less_equal(b, a) else b
