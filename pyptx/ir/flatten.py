"""Replaces a branch around a few cheap ops with a select: `a < b and c < d` needs no jump."""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.builder import Builder
from pyptx.ir.nodes import Function, Op, Region

# None of these can trap, even where what was proved about its operands does not hold.
_CHEAP = frozenset(
    {*ops.RING, *ops.COMPARISONS, ops.AND, ops.OR, ops.XOR, ops.SELECT, ops.NEG, ops.REGISTER}
)
_MAX_OPS = 8


def flatten_branches(function: Function) -> None:
    _flatten(function.body)


def _flatten(region: Region) -> None:
    old_ops, region.ops = region.ops, []
    b = Builder(region)
    for op in old_ops:
        for inner in op.regions:
            _flatten(inner)
        if op.spec is not ops.IF or not _is_cheap(op):
            region.ops.append(op)
            continue
        b.span, (then, otherwise) = op.span, op.regions
        region.ops += then.ops[:-1] + otherwise.ops[:-1]
        for result, *choices in zip(
            op.results, then.ops[-1].args, otherwise.ops[-1].args, strict=True
        ):
            b.alias(result, b.select(op.args[0], *choices))


def _is_cheap(branch: Op) -> bool:
    cost = len(branch.results)
    for region in branch.regions:
        if region.ops[-1].spec is not ops.EXIT or region.ops[-1].target is not branch:
            return False
        for op in region.ops[:-1]:
            is_free = op.spec is ops.CONVERT and not (
                op.args[0].type.is_float or op.result.type.is_float
            )
            if not is_free and op.spec not in _CHEAP:
                return False
            cost += not is_free
    return cost <= _MAX_OPS
