"""The parts of Python's arithmetic, `math` and NumPy's ufuncs that need more than one op.

The front end has already brought the operands of the binary ones to a common type.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pyptx.abi.types import bf16, f16, f32, f64, u64
from pyptx.lang.bits import clz, popcount
from pyptx.lang.gradients import stop_gradient
from pyptx.lang.internal import c_math, is_differentiated, like, with_slopes_of


def float_mod(a: Any, b: Any) -> Any:
    remainder = c_math("fmod", a, b)
    if remainder == 0:
        return math.copysign(remainder, b)
    return remainder + b if (remainder < 0) != (b < 0) else remainder


def float_floordiv(a: Any, b: Any) -> Any:
    if b == 0:
        return a / b
    remainder = c_math("fmod", a, b)
    quotient = (a - remainder) / b  # an integer but for rounding
    if remainder != 0 and (remainder < 0) != (b < 0):
        quotient -= 1
    if quotient == 0:
        return math.copysign(quotient, a / b)
    below = np.floor(quotient)
    return below + 1 if quotient - below > 0.5 else below


def power_by_squaring(base: Any, exponent: Any) -> Any:
    assert exponent >= 0, "an integer to a negative power is not an integer: make the base a float"
    result = like(1, base)
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


def modular_power(base: Any, exponent: Any, modulus: Any) -> Any:
    assert exponent >= 0, "pow() with a modulus needs an exponent that is not negative"
    size = u64(abs(modulus))
    result, factor = 1 % size, u64(base % abs(modulus))
    while exponent:
        if exponent & 1:
            result = _modular_product(result, factor, size)
        factor = _modular_product(factor, factor, size)
        exponent >>= 1
    return like(result - size if modulus < 0 and result else result, modulus)


def _modular_product(a: Any, b: Any, modulus: Any) -> Any:
    if modulus <= 1 << 32:
        return a * b % modulus
    total = u64(0)
    while b:  # written so that no sum passes 64 bits
        if b & 1:
            total = total - (modulus - a) if total >= modulus - a else total + a
        a = a - (modulus - a) if a >= modulus - a else a + a
        b >>= 1
    return total


def round_float(x: Any, digits: Any) -> Any:
    scale = 10.0 ** abs(digits)
    scaled = f64(x) * scale if digits >= 0 else f64(x) / scale
    if not abs(scaled) < 2.0**52:
        return x
    nearest = np.rint(scaled)
    if abs(scaled - nearest) == 0.5:  # scaling may have rounded onto the tie
        error = (
            c_math("fma", x, scale, -scaled) if digits >= 0 else c_math("fma", -scaled, scale, x)
        )
        if error != 0:
            nearest = math.copysign(scaled + math.copysign(0.5, error), scaled)
    return like(nearest / scale if digits >= 0 else nearest and nearest * scale, x)


def round_int(x: Any, digits: Any) -> Any:
    if digits >= 0:
        return x
    if digits < -18:
        return like(0, x)
    step = 10 ** abs(digits)
    quotient, remainder = divmod(x if isinstance(x, u64) else int(x), step)
    return like((quotient + (2 * remainder + (quotient & 1) > step)) * step, x)


def gcd(a: Any, b: Any) -> Any:
    while b:
        a, b = b, a % b
    return abs(a)


def lcm(a: Any, b: Any) -> Any:
    return abs(a // gcd(a, b) * b)


def isqrt(n: Any) -> Any:
    if n <= 0:
        return 0
    root: Any = min(u64(math.sqrt(f64(n))), 0xFFFFFFFF)
    root -= root * root > u64(n)
    return int(root + (u64(n) - root * root > 2 * root))


def perm(n: Any, k: Any = None) -> Any:
    product = 1
    for i in range(n if k is None else k):
        product *= max(int(n) - i, 0)
    return product


def comb(n: Any, k: Any) -> Any:
    count = int(0 <= k <= n)
    for i in range(1, min(int(k), int(n) - int(k)) + 1):
        common = gcd(count, i)
        count = count // common * ((int(n) - i + 1) // (i // common))
    return count


def bit_length(n: Any) -> Any:
    return 64 - clz(u64(abs(int(n)) if n < 0 else n))


def bit_count(n: Any) -> Any:
    return popcount(abs(n))


def log(x: Any, base: Any = None) -> Any:
    return c_math("log", x) if base is None else c_math("log", x) / c_math("log", base)


def ldexp(x: Any, exponent: Any) -> Any:
    wide = f32(x) if isinstance(x, (f32, f16, bf16)) else f64(x)
    return like(c_math("ldexp", wide, exponent), x * 1.0)


def frexp(x: Any) -> Any:
    exponent = int(c_math("logb", x)) + 1 if x != 0 and isfinite(x) else 0
    return ldexp(x, -exponent), exponent


def modf(x: Any) -> Any:
    whole = c_math("trunc", x)
    return math.copysign(0.0 if isinf(x) else x - whole, x), whole


def ulp(x: Any) -> Any:
    size = abs(x * 1.0)
    above = math.nextafter(size, math.inf)
    return size - math.nextafter(size, 0.0) if isinf(above) else above - size


def hypot(*coordinates: Any) -> Any:
    length = math.fabs(coordinates[0])
    for coordinate in coordinates[1:]:
        length = c_math("hypot", length, coordinate)
    if not is_differentiated() or len(coordinates) == 1:
        return length
    # Each step above has a kink where its own part is zero, which a second derivative would see.
    unit = stop_gradient(length)
    smooth = unit * math.sqrt(sum([(x / unit) * (x / unit) for x in coordinates]))
    return with_slopes_of(length, smooth if 0 < unit < math.inf else length)


def dist(p: Any, q: Any) -> Any:
    return hypot(*[a - b for a, b in zip(p, q, strict=True)])


def prod(values: Any, *, start: Any = 1) -> Any:
    for value in values:
        start *= value
    return start


def sumprod(p: Any, q: Any) -> Any:
    return sum(a * b for a, b in zip(p, q, strict=True))


def isnan(x: Any) -> Any:
    return x != x


def isinf(x: Any) -> Any:
    return (abs(x.real * 1.0) > _largest(x.real)) | (abs(x.imag * 1.0) > _largest(x.real))


def _largest(x: Any) -> Any:
    return np.finfo(type(x * 1.0)).max


def isfinite(x: Any) -> Any:
    return not (isnan(x) | isinf(x))


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    tolerance = max(rel_tol * max(math.fabs(a), math.fabs(b)), abs_tol)
    return a == b or (isfinite(a) and isfinite(b) and math.fabs(a * 1.0 - b) <= tolerance)


def degrees(x: Any) -> Any:
    return x * (180 / math.pi)


def radians(x: Any) -> Any:
    return x * (math.pi / 180)


def minimum(a: Any, b: Any) -> Any:
    return a if a <= b or a != a else b


def maximum(a: Any, b: Any) -> Any:
    return a if a >= b or a != a else b


def clip(x: Any, low: Any, high: Any) -> Any:
    raised = x if low is None else maximum(x, low)
    return raised if high is None else minimum(raised, high)


def where(condition: Any, a: Any, b: Any) -> Any:
    return a if condition else b


def sign(x: Any) -> Any:
    return x if x != x else like((x > 0) - (x < 0), x)


def signbit(x: Any) -> Any:
    return math.copysign(1.0, x) < 0


def square(x: Any) -> Any:
    return x * x


def reciprocal(x: Any) -> Any:
    return like(1 / x, x)


def heaviside(x: Any, at_zero: Any) -> Any:
    return at_zero if x == 0 else x if x != x else like(x > 0, x)


def logaddexp(a: Any, b: Any) -> Any:
    total = a + math.log(2) if a == b else maximum(a, b) + math.log1p(math.exp(-abs(a - b)))
    return _as_log_of_sum(total, a, b, 1)


def logaddexp2(a: Any, b: Any) -> Any:
    total = a + 1.0 if a == b else maximum(a, b) + math.log1p(math.exp2(-abs(a - b))) / math.log(2)
    return _as_log_of_sum(total, a, b, math.log(2))


def _as_log_of_sum(total: Any, a: Any, b: Any, unit: Any) -> Any:
    """`abs` and the branch have a kink where `a == b`, but the function has none."""
    if not is_differentiated():
        return total
    peak = stop_gradient(maximum(a, b))
    smooth = math.log(math.exp((a - peak) * unit) + math.exp((b - peak) * unit)) / unit
    return with_slopes_of(total, smooth if isfinite(peak) else np.maximum(a, b))


def float_power(a: Any, b: Any) -> Any:
    return math.pow(f64(a), f64(b))


def fmod(a: Any, b: Any) -> Any:
    if isinstance(a + b, (float, np.floating)):
        return c_math("fmod", a, b)
    remainder = a % b
    return remainder - b if remainder != 0 and (a < 0) != (b < 0) else remainder


def invert(x: Any) -> Any:
    return not x if isinstance(x, bool) else ~x


def logical_and(a: Any, b: Any) -> Any:
    return bool(a) & bool(b)


def logical_or(a: Any, b: Any) -> Any:
    return bool(a) | bool(b)


def logical_xor(a: Any, b: Any) -> Any:
    return bool(a) ^ bool(b)


def is_integer(x: Any) -> Any:
    return isfinite(x) and x == np.floor(x)


def only_element(array: Any) -> Any:
    return array[()]


def round(x: Any, decimals: Any = 0) -> Any:
    """NumPy's, which is quicker than Python's, and not always the nearest."""
    if not isinstance(x + 0, (float, np.floating, bf16)):
        return round_int(x, decimals)
    scale = like(10.0 ** abs(decimals), x)
    return np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale
