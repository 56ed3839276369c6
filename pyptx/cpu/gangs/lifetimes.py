"""Finds the values that a gang must keep while it waits at a barrier."""

from __future__ import annotations

from bisect import bisect

from pyptx.cpu.gangs.divergence import Divergence
from pyptx.ir import ops
from pyptx.ir.nodes import Op, Value

BARRIERS = (ops.BARRIER, ops.BARRIER_COUNT)


class Lifetimes:
    def __init__(self, flow: Divergence) -> None:
        self._flow = flow
        self.barriers = [i for i, op in enumerate(flow.ops) if op.spec in BARRIERS]
        self._ends = {outer: i for i, op in enumerate(flow.ops) for outer in flow.paths[op]}
        self._births: dict[Value, int] = {}
        for i, op in enumerate(flow.ops):
            self._births.update(dict.fromkeys(op.results, self._ends.get(op, i)))
            for region in op.regions:
                self._births.update(dict.fromkeys(region.params, i))
        self.kept = {arg for op in flow.ops for arg in op.args if self.crosses(arg, op)}

    def crosses(self, value: Value, user: Op) -> bool:
        """Whether there may be a barrier between the making of `value` and this use of it."""
        if not self.barriers or (birth := self._births.get(value)) is None:
            return False
        position, path = self._flow.position, self._flow.paths[user]
        loops = [op for op in path if op.spec is ops.LOOP and position[op] > birth]
        last = self._ends[loops[0]] if loops else position[user] - 1
        return bisect(self.barriers, birth) < bisect(self.barriers, last)
