"""Makes it plain where a kernel's threads end, and has those end before the others go on."""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.builder import Builder
from pyptx.ir.nodes import Function, Op, Region


def return_early(kernel: Function) -> None:
    """A jump that leads straight to the end becomes a return, and a bare return a first arm."""
    _visit(kernel.body, set())


def _visit(region: Region, final: set[Op]) -> None:
    """After each construct in `final`, the thread returns."""
    if (last := region.ops[-1]).spec is ops.EXIT and last.target in final:
        region.ops[-1] = Op(ops.RETURN, span=last.span)
    if len(region.ops) > 1 and region.ops[-1].spec is ops.RETURN:
        final.add(region.ops[-2])
    b, old_ops, region.ops = Builder(region), region.ops, []
    for op in old_ops:
        for inner in op.regions:
            _visit(inner, final)
        if op.spec is ops.IF and op.regions[1].ops[0].spec is ops.RETURN:
            b.span = op.span
            op.args, op.regions = [b.negate(op.args[0])], op.regions[::-1]
        region.ops.append(op)
