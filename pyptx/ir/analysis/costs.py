"""Which ops take a GPU long."""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.nodes import Op
from pyptx.ir.types import F64

_QUICK_MATH = frozenset({"sqrt", "floor", "ceil", "trunc", "rint", "copysign"})


def is_costly(op: Op) -> bool:
    """Whether it is a function such as `pow` in f64, which takes dozens of slow instructions."""
    return op.spec is ops.MATH and op.result.type is F64 and op.attrs["name"] not in _QUICK_MATH
