"""Copies of ops, for passes that duplicate or move code."""

from __future__ import annotations

from pyptx.ir.nodes import Op, Region, Value


def defined_in(op: Op) -> list[Value]:
    """The results and the loop parameters of `op`, and of all ops in it."""
    found = list(op.results)
    for region in op.regions:
        found += region.params
        for inner in region.ops:
            found += defined_in(inner)
    return found


def clone(op: Op, values: dict[Value, Value], copies: dict[Op, Op]) -> Op:
    """`values` and `copies` say what stands for each original, and are added to."""

    def fresh(originals: list[Value]) -> list[Value]:
        return [values.setdefault(value, Value(value.type)) for value in originals]

    copy = copies[op] = Op(
        op.spec, [values.get(x, x) for x in op.args], fresh(op.results), dict(op.attrs), op.span
    )
    if "target" in op.attrs:
        copy.attrs["target"] = copies[op.target]
    copy.regions = [Region(fresh(region.params)) for region in op.regions]
    for old, new in zip(op.regions, copy.regions, strict=True):
        new.ops = [clone(inner, values, copies) for inner in old.ops]
    return copy
