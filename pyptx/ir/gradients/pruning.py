"""Removes what a gradient does not need: ops, whole loops, and stores that nothing reads.

Reverse mode keeps and recomputes every value that it might need, and leaves the choice to this.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from pyptx.ir import ops
from pyptx.ir.gradients import marks
from pyptx.ir.nodes import Op, Region, Value, receivers

_ONLY_RESULTS = frozenset({ops.SHUFFLE, ops.BALLOT, ops.MATCH, marks.WARP_SUM, ops.ASSUME})


class Needs:
    """What needs what, beyond an op its operands. Anything can be a link in such a chain."""

    def __init__(self) -> None:
        self.edges: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self.optional: set[Op] = set()  # that have an effect, and yet stay only if needed

    def add(self, thing: Hashable, *needed: Hashable) -> None:
        self.edges[thing] += needed

    def only_for(self, op: Op, *users: Hashable) -> None:
        self.optional.add(op)
        for user in users:
            self.add(user, op)


def prune(root: Region, needs: Needs) -> None:
    roots: list[Hashable] = []
    _link(root, root, needs, roots)
    live: set[Hashable] = set()
    while roots:
        if (thing := roots.pop()) not in live:
            live.add(thing)
            roots += needs.edges.get(thing, ())
            if isinstance(thing, Op) and thing.spec is ops.LOOP:
                roots += [x for x in thing.regions[0].ops if x.spec is ops.ASSUME]
    for op in root.walk():
        if (targets := receivers(op)) is not None:
            op.args = [x for x, target in zip(op.args, targets, strict=True) if target in live]
    _sweep(root, live)


def _link(region: Region, parent: Hashable, needs: Needs, roots: list[Hashable]) -> None:
    for op in region.ops:
        needs.add(op, parent)
        if (targets := receivers(op)) is None:
            needs.add(op, *op.args)
        for target, arg in zip(targets or (), op.args, strict=False):
            needs.add(target, arg)
        for value in (*op.results, *(x for inner in op.regions for x in inner.params)):
            needs.add(value, op)
        if "target" in op.attrs:
            needs.add(op.target, op)
        elif op.spec is ops.UNREACHABLE:
            needs.add(parent, op)
        elif op.spec.effect > ops.Effect.READ and not op.regions:
            if op.spec not in _ONLY_RESULTS and op not in needs.optional:
                roots.append(op)
        for inner in op.regions:
            _link(inner, op, needs, roots)


def _sweep(region: Region, live: set[Hashable | Value]) -> None:
    region.ops = [op for op in region.ops if op in live]
    for op in region.ops:
        for inner in op.regions:
            op.results = [x for x in op.results if x in live]
            inner.params = [x for x in inner.params if x in live]
            _sweep(inner, live)
