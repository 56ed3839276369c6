"""Finds the ops that are likely to make a kernel slow on a GPU. In doubt, it says nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pyptx.errors import Span
from pyptx.ir import ops
from pyptx.ir.analysis.effects import origins_of
from pyptx.ir.analysis.lanes import SAME, Step, Steps, lane_steps
from pyptx.ir.nodes import Constant, Module, Op, Region, Value
from pyptx.ir.types import F64

_SECTOR_BYTES = 32  # the least that memory delivers
_NARROW_BYTES = 2
_CHEAP = (ops.ADD, ops.SUB, ops.MUL, ops.FMA, ops.MIN, ops.MAX)


class Finding(NamedTuple):
    kind: str  # "f64", "uncoalesced" or "narrow"
    span: Span | None


class _Access(NamedTuple):
    op: Op
    array: Value
    width: int  # in bytes
    step: Step | None


def find_slow_ops(module: Module) -> list[Finding]:
    steps = lane_steps(module.entry)
    accesses = list(_accesses(module, steps))
    return [
        *(Finding("f64", op.span) for op in _doubles(module, steps)),
        *(Finding("uncoalesced", op.span) for op in _uncoalesced(module, accesses)),
        *(Finding("narrow", op.span) for op in _narrow(accesses)),
    ]


def _doubles(module: Module, steps: Steps) -> Iterator[Op]:
    """`1 - beta` or `1 / n` is left alone: it is the same for all threads, and soon done."""
    for op in module.walk():
        if op.spec in (*_CHEAP, ops.DIV, ops.MATH) and op.result.type is F64:
            is_long = op.spec is ops.MATH and op.attrs["name"] != "sqrt"
            if is_long or steps.get(op.result) != SAME:
                yield op


def _accesses(module: Module, steps: Steps) -> Iterator[_Access]:
    origins, makers = origins_of(module), _makers(module)

    def picks_one_lane(condition: Value) -> bool:
        if (op := makers.get(condition)) is None or steps.get(condition) == SAME:
            return False
        if op.spec in (ops.AND, ops.CONVERT):
            return any(map(picks_one_lane, op.args))
        return op.spec in (ops.EQ, ops.ASM)

    def by_whole_warps(region: Region) -> Iterator[Op]:
        for op in region.ops:
            yield op
            is_for_one = op.spec is ops.IF and picks_one_lane(op.args[0])
            for inner in op.regions[1:] if is_for_one else op.regions:
                yield from by_whole_warps(inner)

    for op in by_whole_warps(module.entry.body):
        if op.spec in (ops.LOAD, ops.STORE):
            width = sum(x.type.size for x in op.results or op.args[1:])
            for array in origins(op.args[0]):
                if isinstance(array, Value) and array in module.arrays:
                    yield _Access(op, array, width, steps.get(op.args[0]))


def _makers(module: Module) -> dict[Value, Op]:
    return {result: op for op in module.entry.body.walk() for result in op.results}


def _uncoalesced(module: Module, accesses: list[_Access]) -> Iterator[Op]:
    makers = _makers(module)
    covered: Counter[object] = Counter()  # a thread may use all of its stretch, piece by piece
    for access in accesses:
        covered[access.array, access.op.spec, access.step] += access.width
    for op, array, width, step in accesses:
        if step is None or width >= _SECTOR_BYTES // 2:
            continue
        if step.is_scaled:
            # With fixed columns, as in `position[i, 2]`, the rows are likely to be short.
            if _run_time_terms(op.args[0], makers) > 1:
                yield op
        elif abs(step.size) >= max(_SECTOR_BYTES, 4 * covered[array, op.spec, step]):
            yield op


def _run_time_terms(value: Value, makers: dict[Value, Op]) -> int:
    """How many of the terms that add up to an address are neither constants nor its array."""
    count, pending, seen = 0, [value], set()
    while pending:
        if (value := pending.pop()) in seen or isinstance(value, Constant):
            continue
        seen.add(value)
        if (op := makers.get(value)) and op.spec in (ops.ADD, ops.OFFSET, ops.CONVERT):
            pending += op.args
        else:
            count += value.type.is_int
    return count


def _narrow(accesses: list[_Access]) -> Iterator[Op]:
    """A ragged edge or a mask beside wider data costs little, so all must be narrow."""
    streamed = [x for x in accesses if x.step != SAME]
    if all(x.width <= _NARROW_BYTES for x in streamed):
        yield from (x.op for x in streamed if x.step == Step(x.width))
