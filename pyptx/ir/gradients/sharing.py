"""Computes and loads each thing once. Its gradient is then summed in a register, and added once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

from pyptx.ir import ops
from pyptx.ir.gradients.memory import UNKNOWN, Memories
from pyptx.ir.nodes import Constant, Op, Region, Value


def share_values(root: Region, memories: Memories) -> None:
    fixed = {x for x in memories if not x.writes and x.space != UNKNOWN}
    steady_loads = {op for memory in fixed for op in memory.loads if op.spec is ops.LOAD}
    replaced: dict[Value, Value] = {}

    def visit(region: Region, known: ChainMap[Hashable, Op]) -> None:
        old_ops, region.ops = region.ops, []
        for op in old_ops:
            op.args = [replaced.get(x, x) for x in op.args]
            for inner in op.regions:
                visit(inner, known.new_child())
            is_pure = op.spec.effect is ops.Effect.PURE and op.spec is not ops.PURE_ASM
            first = known.setdefault(_key(op), op) if is_pure or op in steady_loads else op
            if first is op:
                region.ops.append(op)
            else:
                replaced.update(zip(op.results, first.results, strict=True))

    visit(root, ChainMap())


def _key(op: Op) -> Hashable:
    args = [(x.type, repr(x.value)) if isinstance(x, Constant) else x for x in op.args]
    return op.spec, *args, *(x.type for x in op.results), *op.attrs.items()
