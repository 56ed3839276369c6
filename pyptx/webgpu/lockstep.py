"""Makes every thread of a block reach each barrier, as WGSL demands.

In a masked construct, a jump only sets the thread's `skip` to the number of its target. The thread
then walks on, doing nothing but the barriers, until that target ends. So a thread that has returned
is not waited for, as in CUDA; and since all run in step, warps can talk through shared memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from pyptx.ir import ops
from pyptx.ir.analysis.uniformity import Construct, Uniformity
from pyptx.ir.builder import Builder
from pyptx.ir.nodes import Function, Op, Region, receivers
from pyptx.ir.types import BOOL


class _OwnSpec(ops.OpSpec):
    """An op that only this back end knows."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.effect = ops.Effect.WRITE


TEXT = _OwnSpec("text")  # text: a statement, or an expression if there is a result
PUT = _OwnSpec("put")  # to: a value, or a function for its results; each has a variable
TAKE = _OwnSpec("take")  # defines its results from their variables


class _Masking:
    def __init__(self, function: Function, found: Uniformity, numbers: dict[object, int]) -> None:
        self._function = function
        self._found = found
        self._numbers = numbers

    def _number(self, target: Construct, spec: ops.OpSpec = ops.EXIT) -> str:
        return f"{self._numbers.setdefault((target, spec), len(self._numbers) + 1)}u"

    def _resume(self, b: Builder, target: Construct, spec: ops.OpSpec = ops.EXIT) -> None:
        b.emit(TEXT, text=f"if skip == {self._number(target, spec)} {{ skip = 0u; }}")

    def function(self) -> None:
        function = self._function
        body = function.body
        if function not in self._found.masked:
            self._search(body)
            return
        old, body.ops = body.ops, []
        b = Builder(body)
        self._sequence(b, old)
        self._resume(b, function)

    def _search(self, region: Region) -> None:
        old, region.ops = region.ops, []
        for op in old:
            if op in self._found.masked:
                self._construct(Builder(region), op)
                continue
            region.ops.append(op)
            for inner in op.regions:
                self._search(inner)

    def _sequence(self, b: Builder, sequence: Sequence[Op]) -> None:
        plain: list[Op] = []
        for op in sequence:
            if not self._found.waits(op):
                plain.append(op)
                continue
            self._guarded(b, plain)
            plain = []
            if op.regions:
                self._construct(b, op)
            else:
                self._collective(b, op)
        self._guarded(b, plain)

    def _guarded(self, b: Builder, plain: list[Op]) -> None:
        if all(op.spec is ops.UNREACHABLE for op in plain):
            return
        guard = b.emit(ops.IF, b.emit(TEXT, [], [BOOL], text="skip == 0u").results)
        guard.regions = Region(), Region()
        guard.regions[0].ops = plain
        if plain[-1].spec not in ops.TERMINATORS:
            Builder(guard.regions[0]).emit(ops.EXIT, target=guard)
        self._redirect(guard.regions[0], guard, {guard, *guard.regions[0].walk()})

    def _redirect(self, region: Region, guard: Op, inside: set[Op]) -> None:
        for inner in (inner for op in region.ops for inner in op.regions):
            self._redirect(inner, guard, inside)
        jump = region.ops[-1]
        b = Builder(region)
        target = jump.attrs.get("target", self._function)
        if jump.spec is not ops.UNREACHABLE and target not in inside:
            region.ops.pop()
            b.emit(PUT, jump.args, to=target if jump.spec is ops.RETURN else receivers(jump))
            spec = ops.REPEAT if jump.spec is ops.REPEAT else ops.EXIT
            b.emit(TEXT, text=f"skip = {self._number(target, spec)};")
            b.emit(ops.EXIT, target=guard)

    def _collective(self, b: Builder, op: Op) -> None:
        """A thread that only walks through it keeps the results that it had."""
        op.attrs["masked"] = True
        b.region.ops.append(op)

    def _construct(self, b: Builder, op: Op) -> None:
        if op.spec is ops.LOOP:
            self._loop(b, op)
        elif op.spec is ops.IF:
            otherwise = self._number(op, ops.IF)
            b.emit(TEXT, op.args, text=f"if skip == 0u && !$0 {{ skip = {otherwise}; }}")
            self._sequence(b, op.regions[0].ops)
            self._resume(b, op, ops.IF)
            self._sequence(b, op.regions[1].ops)
        else:
            self._sequence(b, op.regions[0].ops)
        self._resume(b, op)
        b.region.ops.append(Op(TAKE, [], op.results))

    def _loop(self, b: Builder, op: Op) -> None:
        params = op.regions[0].params
        self._guarded(b, [Op(PUT, op.args, [], {"to": params})])
        loop = b.emit(ops.LOOP)
        loop.regions = [Region()]
        body = Builder(loop.regions[0])
        is_over = body.emit(TEXT, [], [BOOL], text="count_threads(skip == 0u) == 0u")
        test = body.emit(ops.IF, is_over.results)
        test.regions = Region(), Region()
        Builder(test.regions[0]).emit(ops.EXIT, target=loop)
        body.region.ops.append(Op(TAKE, [], params))
        self._sequence(body, op.regions[0].ops)
        self._resume(body, op, ops.REPEAT)
        body.emit(ops.REPEAT, target=loop)


def mask_divergence(functions: Sequence[Function], steady_loads: set[Op]) -> bool:
    """Whether anything was masked. Afterwards, a region may end without a terminator."""
    found = [Uniformity(function, steady_loads) for function in functions]
    numbers: dict[object, int] = {}
    for function, uniformity in zip(functions, found, strict=True):
        _Masking(function, uniformity, numbers).function()
    return bool(numbers)
