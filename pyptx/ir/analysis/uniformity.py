"""Finds the barriers and warp operations that the threads of a block may not reach together."""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.nodes import Function, Op, Region, Value, receivers

Construct = Op | Function
_OWN_REGISTERS = ("thread_idx", "lane")


def is_collective(op: Op) -> bool:
    if op.spec is ops.CALL:
        return any(map(is_collective, op.attrs["function"].body.walk()))
    return op.spec.effect is ops.Effect.COLLECTIVE


class Uniformity:
    """`masked` has the constructs that all threads must walk through, whether or not they act."""

    def __init__(self, function: Function, steady_loads: set[Op]) -> None:
        """`steady_loads` read memory that nothing writes."""
        self.masked: set[Construct] = set()
        self._steady_loads = steady_loads
        self._varying: set[Value] = set()
        self._divergent: set[Construct] = set()  # that threads may leave at different points
        self._position = {op: i for i, op in enumerate(function.body.walk())}
        self._last_collective: dict[Construct, int] = {}
        self._survey(function, [function.body])
        if self.waits(function) and not function.options:  # it may be called under a mask
            self.masked.add(function)
        size = -1
        while self.waits(function) and size < (size := self._size()):
            self._visit(function.body, [function])

    def waits(self, construct: Construct) -> bool:
        return construct in self._last_collective

    def _size(self) -> int:
        return len(self._varying) + len(self._divergent) + len(self.masked)

    def _survey(self, construct: Construct, regions: list[Region]) -> None:
        for op in (op for region in regions for op in region.ops):
            if op.regions:
                self._survey(op, list(op.regions))
            elif is_collective(op):
                self._last_collective[op] = self._position[op]
            if self.waits(op):
                self._last_collective[construct] = self._last_collective[op]

    def _visit(self, region: Region, path: list[Construct], is_apart: bool = False) -> None:
        """Where threads are apart, in a branch or in a loop's iterations, every value varies."""
        for op in region.ops:
            varies = is_apart or not self._varying.isdisjoint(op.args)
            if (targets := receivers(op)) is not None:
                pairs = zip(targets, op.args, strict=True)
                self._varying.update(x for x, arg in pairs if is_apart or arg in self._varying)
            if op.spec in (ops.EXIT, ops.REPEAT, ops.RETURN):
                self._jump(op, path[path.index(op.attrs.get("target", path[0])) :])
            elif op.regions:
                self._construct(op, path, is_apart)
            elif varies or self._is_own(op):
                self._varying.update(op.results)

    def _is_own(self, op: Op) -> bool:
        if op.spec is ops.REGISTER:
            return bool(op.attrs["name"].startswith(_OWN_REGISTERS))
        return op.spec.effect is not ops.Effect.PURE and op not in self._steady_loads

    def _construct(self, op: Op, path: list[Construct], is_apart: bool) -> None:
        splits = op.spec is ops.IF and op.args[0] in self._varying
        if splits or (op.spec is ops.LOOP and op in self._divergent):
            is_apart = True
            self._divergent.add(op)
            self.masked.update([op] * self.waits(op))
        if op in self._divergent:
            self._varying.update(op.results)
        for region in op.regions:
            self._visit(region, [*path, op], is_apart or op in self.masked)

    def _jump(self, op: Op, left: list[Construct]) -> None:
        """`left` runs from the target inwards."""
        for depth in reversed(range(1, len(left))):
            inner, outer = left[depth], left[depth - 1]
            if inner in self._divergent or inner in self.masked:
                self._divergent.add(outer)
                if inner in self.masked or self._last_collective.get(outer, 0) > self._position[op]:
                    self.masked.add(outer)
