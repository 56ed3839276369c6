"""Tells the back ends which arrays nothing changes behind their back."""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.analysis.effects import written_pointers
from pyptx.ir.nodes import Module


def mark_noalias(module: Module) -> None:
    """A written array qualifies only if threads never communicate.

    Across a barrier, LLVM would reuse a value that another thread has since replaced. And
    ptxas would move the loads of a read-only array ahead of the wait for an earlier launch.
    """
    if module.starts_early:
        return
    written = written_pointers(module)
    communicates = any(
        op.spec.effect in (ops.Effect.ORDER, ops.Effect.COLLECTIVE) and "private" not in op.attrs
        for op in module.walk()
    )
    excluded = written.copy() if communicates else set()
    for pair in module.overlaps:
        if written.intersection(pair):
            excluded.update(pair)
    module.entry.noalias = set(module.arrays) - excluded
