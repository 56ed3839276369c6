"""Finds the bounds guards that a whole row of threads passes, so that the row can skip them.

`if i < n` makes a vectorised loop use masked stores, which are slow on many processors. The
probe built here tests the first and the last thread of a row; if both are on the expected side
of every guard, so is each thread between, and a copy of the kernel without the guards runs.
"""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.analysis import intervals
from pyptx.ir.builder import Builder, constant
from pyptx.ir.nodes import Constant, Function, Op, Value
from pyptx.ir.types import BOOL, I32, I64

_MAX_OPS = 400  # the second copy doubles compile time, and a large kernel would not notice it
_MAX_LOWER_BOUND = 16  # a constant up to this is taken for a margin, not for a length


def build_probe(kernel: Function) -> Function | None:
    """A function of the kernel's parameters that says whether the row is interior.

    The guards that it covers get the attribute `interior`: their value in such a row.
    """
    all_ops = list(kernel.body.walk())
    if len(all_ops) > _MAX_OPS or any(op.spec in (ops.LOOP, ops.CALL) for op in all_ops):
        return None
    probe = Function("probe")
    probe.results = [BOOL]
    probe.body.params = [Value(param.type) for param in kernel.body.params]
    row = _Row(Builder(probe.body), dict(zip(kernel.body.params, probe.body.params, strict=True)))
    guards = [op for op in all_ops if row.follow(op)]
    row.b.emit(ops.RETURN, [row.interior])
    return probe if guards else None


class _Row:
    def __init__(self, b: Builder, uniform: dict[Value, Value]) -> None:
        self.b = b
        self.interior: Value = constant(True, BOOL)
        self._uniform = uniform
        # Values that rise by one per thread: the first thread's, the last one's, and whether
        # nothing wrapped on the way.
        self._rising: dict[Value, tuple[Value, Value, Value]] = {}
        self._bare: set[Value] = set()  # the thread index itself
        width = b.value(ops.REGISTER, [], I32, name="block_dim.x", low=1, high=1024)
        self._last = b.apply(ops.SUB, width, 1)

    def _copy(self, value: Value) -> Value | None:
        return value if isinstance(value, Constant) else self._uniform.get(value)

    def follow(self, op: Op) -> bool:
        """Repeat `op` for the row's two ends, if possible. Returns whether it is a guard."""
        b, copies = self.b, [self._copy(arg) for arg in op.args]
        if op.spec is ops.REGISTER and op.attrs["name"] == "thread_idx.x":
            self._rising[op.result] = constant(0, I32), self._last, constant(True, BOOL)
            self._bare.add(op.result)
        elif op.spec is ops.REGISTER and op.attrs["name"] != "lane":
            self._uniform[op.result] = b.value(op.spec, [], I32, **op.attrs)
        elif op.spec in intervals.RULES and all(x.type.is_int for x in op.args):
            known = [copy for copy in copies if copy is not None]
            if len(known) == len(copies):
                self._uniform[op.result] = b.value(op.spec, known, op.result.type)
            elif len(known) == len(copies) - 1 and op.args[copies.index(None)] in self._rising:
                return self._follow_rising(op, copies.index(None), known)
        return False

    def _follow_rising(self, op: Op, side: int, others: list[Value]) -> bool:
        b, type, source = self.b, op.result.type, op.args[side]
        *ends, exact = self._rising[source]
        first, last = (b.value(op.spec, [*others[:side], x, *others[side:]], type) for x in ends)
        if op.spec in (ops.LT, ops.LE) and source not in self._bare:
            is_margin = isinstance(others[0], Constant) and others[0].value <= _MAX_LOWER_BOUND
            expected = op.attrs["interior"] = (side == 0) != is_margin
            for holds in (exact, *(b.apply(ops.EQ, x, expected) for x in (first, last))):
                self.interior = b.apply(ops.AND, self.interior, holds)
            return True
        keeps_slope = op.spec in (ops.ADD, ops.CONVERT) or (op.spec is ops.SUB and side == 0)
        if keeps_slope and type.is_int and type.bits >= 32:
            rise = b.apply(ops.SUB, b.convert(last, I64), b.convert(first, I64))
            in_step = b.apply(ops.EQ, rise, b.convert(self._last, I64))
            exact = b.apply(ops.AND, exact, b.apply(ops.AND, in_step, b.apply(ops.LE, first, last)))
            self._rising[op.result] = first, last, exact
            if op.spec is ops.CONVERT and source in self._bare:
                self._bare.add(op.result)
        return False
