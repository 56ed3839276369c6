"""Keeps pointers from being carried by loops and branches, as when two buffers are swapped.

The number of an array and a distance in bytes are carried instead. Every pointer is then a function
of integers, so that its twin in the gradients' memory is easily made, and it never goes on a tape.
"""

from __future__ import annotations

from collections import defaultdict

from pyptx.errors import CompileError
from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.copying import clone
from pyptx.ir.gradients.shapes import Values
from pyptx.ir.nodes import Constant, Op, Region, Value, receivers
from pyptx.ir.types import I32, I64, PTR


def carry_numbers_instead(root: Region) -> None:
    if any(x.type is PTR for op in root.walk() for x in receivers(op) or ()):
        _Rewriter(root).run()


class _Rewriter:
    def __init__(self, root: Region) -> None:
        self._root = root
        self._makers = {result: op for op in root.walk() for result in op.results}
        self._incoming: defaultdict[Value, Values] = defaultdict(list)
        for op in root.walk():
            for receiver, arg in zip(receivers(op) or (), op.args, strict=False):
                if receiver.type is PTR:
                    self._incoming[receiver].append(arg)
        self._pairs = {x: [Value(I32), Value(I64)] for x in self._incoming}
        self._numbers: dict[Value, Value] = {}

    def run(self) -> None:
        self._visit(self._root)

    def _visit(self, region: Region) -> None:
        b, old_ops, region.ops = Builder(region), region.ops, []
        region.params = self._received(b, region.params)
        for op in old_ops:
            b.span = op.span
            if receivers(op) is not None:
                op.args = [y for x in op.args for y in (self._pair(b, x) if x.type is PTR else [x])]
            region.ops.append(op)
            for inner in op.regions:
                self._visit(inner)
            if op.regions:
                op.results = self._received(b, op.results)

    def _received(self, b: Builder, values: Values) -> Values:
        for pointer in filter(self._pairs.__contains__, values):
            number, distance = self._pairs[pointer]
            first, *others = self._starts(pointer) or [constant(0, PTR)]
            chosen = self._again(b, first)
            for start in others:
                is_this = b.apply(ops.EQ, number, self._number(start))
                chosen = b.select(is_this, self._again(b, start), chosen)
            b.alias(pointer, b.offset(chosen, distance, 1))
        return [y for x in values for y in self._pairs.get(x, [x])]

    def _steps_back(self, pointer: Value) -> Values:
        """The pointers that it is made from. The start of an array has none."""
        op = self._makers.get(pointer)
        if op and (
            op.spec in (ops.OFFSET, ops.SELECT) or (op.spec is ops.CONVERT and not op.attrs)
        ):
            return [x for x in op.args if x.type is PTR]
        return self._incoming.get(pointer, [])

    def _starts(self, pointer: Value) -> Values:
        seen, pending = {pointer: None}, [pointer]
        while pending:
            fresh = [x for x in self._steps_back(pending.pop()) if x not in seen]
            seen.update(dict.fromkeys(fresh))
            pending += fresh
        return [x for x in seen if not (self._steps_back(x) or isinstance(x, Constant))]

    def _number(self, start: Value) -> Value:
        return self._numbers.setdefault(start, constant(len(self._numbers), I32))

    def _again(self, b: Builder, start: Value) -> Value:
        op: Op | None = self._makers.get(start)
        if op is None:
            return start
        if op.args:
            problem = "under a gradient, this array cannot be chosen by a branch or a loop"
            raise CompileError(problem, "choose first, and take this view afterwards", op.span)
        b.region.ops.append(copy := clone(op, {}, {}))
        return copy.result

    def _pair(self, b: Builder, pointer: Value) -> Values:
        if pointer in self._pairs:
            return self._pairs[pointer]
        if not (sources := self._steps_back(pointer)):
            return [self._number(pointer), constant(0)]
        op, pairs = self._makers[pointer], [self._pair(b, x) for x in sources]
        if op.spec is ops.SELECT:
            return [b.select(op.args[0], x, y) for x, y in zip(*pairs, strict=True)]
        number, distance = pairs[0]
        if op.spec is ops.OFFSET:
            further = b.apply(ops.MUL, b.convert(op.args[1], I64), op.attrs["scale"])
            distance = b.apply(ops.ADD, distance, further)
        return [number, distance]
