"""The largest error of each math function, in ULPs, against mpmath."""

import math
from contextlib import suppress

import mpmath
import numpy as np

import pyptx as px

SAMPLES = 20_000
WIDE, POSITIVE, UNIT = (-1e6, 1e6), (0, 1e30), (-1, 1)
DOMAINS = {
    **dict.fromkeys("sin cos tan atan asinh".split(), (WIDE,)),
    **dict.fromkeys("sqrt cbrt log log2 log10".split(), (POSITIVE,)),
    **dict.fromkeys("exp exp2 expm1 sinh cosh tanh".split(), ((-80, 80),)),
    **dict.fromkeys("asin acos atanh".split(), (UNIT,)),
    **dict.fromkeys("erf erfc".split(), ((-9, 9),)),
    **dict.fromkeys("gamma lgamma".split(), ((0, 34),)),
    **dict.fromkeys("atan2 hypot".split(), (WIDE, WIDE)),
    "log1p": ((-1, 1e6),),
    "acosh": ((1, 1e6),),
    "pow": ((0, 100), (-4, 4)),
}
EXACT = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "lgamma": mpmath.loggamma,
    "pow": mpmath.power,
}


@px.kernel
def evaluate(function, inputs, out):
    for i in px.grid_range(len(out)):
        out[i] = function(*[x[i] for x in inputs])


def draw(rng, low, high, dtype):
    """Half are uniform over the domain; half are uniform in their exponent, towards its middle."""
    centre = min(max(0, low), high)
    x = rng.uniform(low, high, SAMPLES) - centre
    x[::2] *= np.exp2(rng.uniform(-math.log2(high) - 16, 0, SAMPLES // 2))
    return (x + centre).astype(dtype)


def errors(name, dtype, devices):
    rng = np.random.default_rng(0)
    inputs = tuple(draw(rng, *domain, dtype) for domain in DOMAINS[name])
    oracle = EXACT.get(name) or getattr(mpmath, name)
    exact = [oracle(*map(mpmath.mpf, x)) for x in np.transpose(inputs).tolist()]
    spacing = np.spacing(np.abs(np.array(list(map(float, exact)), dtype))).tolist()
    for device in devices:
        with device:
            evaluate[20, 128](getattr(math, name), inputs, out := np.empty(SAMPLES, dtype))
        found = zip(out.tolist(), exact, spacing, strict=True)
        yield max(float(abs(x - y) / unit) for x, y, unit in found if mpmath.isfinite(y))


def main() -> None:
    mpmath.mp.prec, types = 100, (np.float32, np.float64)
    devices = list({device.kind: device for device in px.devices()}.values())
    with suppress(px.DriverError):
        devices.append(px.Device("webgpu"))
    print("function,", ", ".join(f"{t.__name__} on {x.kind}" for t in types for x in devices))
    for name in DOMAINS:
        print(name, *(f"{x:.2f}" for t in types for x in errors(name, t, devices)), flush=True)
