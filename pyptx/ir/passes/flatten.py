"""Replaces a branch around a few cheap ops with a select: `a < b and c < d` needs no jump."""

from __future__ import annotations

from collections.abc import Iterator

from pyptx.ir import ops
from pyptx.ir.builder import Builder
from pyptx.ir.nodes import Module, Op, Value
from pyptx.ir.rewriting import rewrite

# None of these can trap, even where what was proved about its operands does not hold.
_CHEAP = frozenset(
    {*ops.RING, *ops.COMPARISONS, ops.AND, ops.OR, ops.XOR, ops.SELECT, ops.NEG, ops.REGISTER}
)
_MAX_OPS = 8


def flatten_branches(module: Module) -> None:
    rewrite(module, _as_selects)


def _as_selects(b: Builder, op: Op) -> Iterator[Value] | None:
    if op.spec is not ops.IF or not _is_cheap(op):
        return None
    (*then, then_exit), (*otherwise, other_exit) = (region.ops for region in op.regions)
    b.region.ops += then + otherwise
    choices = zip(then_exit.args, other_exit.args, strict=True)
    return (b.select(op.args[0], *pair) for pair in choices)


def _is_cheap(branch: Op) -> bool:
    cost = len(branch.results)
    for region in branch.regions:
        if region.ops[-1].spec is not ops.EXIT or region.ops[-1].target is not branch:
            return False
        for op in region.ops[:-1]:
            if _is_free(op):
                continue
            if op.spec not in _CHEAP:
                return False
            cost += 1
    return cost <= _MAX_OPS


def _is_free(op: Op) -> bool:
    return op.spec is ops.CONVERT and not (op.args[0].type.is_float or op.result.type.is_float)
