"""Values that are None on some paths, as what `hit if t > 0 else None` gives.

Such a value is a flag and a payload. Using it as the payload tests the flag, as Python would raise
for None; range analysis drops that test under an `is not None`.
"""

from __future__ import annotations

from pyptx.frontend.core import failures, promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import Value, describe, is_a
from pyptx.ir import nodes as ir
from pyptx.ir.types import BOOL


def parts(cx: Context, value: Value) -> tuple[ir.Value, Value] | None:
    """Whether it is there, and what it then is; None if `value` is not optional."""
    if not is_a(value, "optional"):
        return None
    return promotion.to_ir(cx, value.items[0], BOOL), value.items[1]


def present(cx: Context, value: Value) -> Value:
    """`value`, at a place where None would be an error."""
    if (found := parts(cx, value)) is None:
        return value
    is_there, payload = found
    failures.check(cx, is_there, [f"this is None here, where {describe(payload)} is needed"])
    return payload
