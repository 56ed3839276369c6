"""C's math library in pyptx, for targets whose own is missing or coarse.

Each function takes and gives f32, or f64. They rely on every operation being rounded as written.
"""

from pyptx.lang.libm.angles import acos, asin, atan, atan2, cos, sin, tan
from pyptx.lang.libm.exact import fma, fmod, hypot, ldexp, logb, nextafter, remainder
from pyptx.lang.libm.growth import (
    acosh,
    asinh,
    atanh,
    cbrt,
    cosh,
    exp,
    exp2,
    expm1,
    log,
    log1p,
    log2,
    log10,
    pow,
    sinh,
    tanh,
)
from pyptx.lang.libm.special import erf, erfc, lgamma, tgamma

FUNCTIONS = {
    function.__name__: function
    for function in (
        *(acos, asin, atan, atan2, cos, sin, tan, erf, erfc, lgamma, tgamma),
        *(fma, fmod, hypot, ldexp, logb, nextafter, remainder),
        *(acosh, asinh, atanh, cbrt, cosh, exp, exp2, expm1, log, log1p, log2, log10, pow),
        *(sinh, tanh),
    )
}
