"""Finds the ops that are likely to make a kernel slow on a GPU. In doubt, it says nothing."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyptx.errors import Span
from pyptx.ir import ops
from pyptx.ir.analysis.costs import is_costly
from pyptx.ir.analysis.effects import origins_of
from pyptx.ir.analysis.lanes import SAME, Step, Steps, lane_steps
from pyptx.ir.nodes import Constant, Module, Op, Region, Value
from pyptx.ir.types import F64

_SECTOR_BYTES = 32  # the least that memory delivers
_NARROW_BYTES, _WIDEST_BYTES = 2, 16
_FEW_TURNS = 16
_FOR_ASM = (ops.ADDRESS, ops.TENSOR_MAP)  # how cp.async and TMA reach an array
_ARITHMETIC = (*ops.RING, ops.DIV, ops.FMA, ops.MIN, ops.MAX, ops.MATH)


class Finding(NamedTuple):
    kind: str  # "f64", "uncoalesced" or "narrow"
    span: Span | None


class _Access(NamedTuple):
    op: Op
    array: Op | Value
    width: int  # in bytes
    step: Step | None


def find_slow_ops(module: Module) -> list[Finding]:
    steps, makers = lane_steps(module.entry), _makers(module)
    in_long_loop = _by_whole_warps(module.entry.body, steps, makers)
    in_callees = [op for function in module.functions[1:] for op in function.body.walk()]
    accesses = _accesses(module, in_long_loop, steps)
    busiest = _busiest(module, accesses, in_long_loop)
    doubles = [op for op in (*in_long_loop, *in_callees) if _is_slow_double(op, steps)]
    return [
        *(Finding("f64", op.span) for op in doubles),
        *(Finding("uncoalesced", op.span) for op in _uncoalesced(busiest, makers)),
        *(Finding("narrow", op.span) for op in _narrow(busiest, accesses)),
    ]


def _by_whole_warps(body: Region, steps: Steps, makers: dict[Value, Op]) -> dict[Op, bool]:
    """The ops that are not left to one lane, and whether each is in a long loop."""
    found: dict[Op, bool] = {}

    def picks_one_lane(condition: Value) -> bool:
        if (op := makers.get(condition)) is None or steps.get(condition) == SAME:
            return False
        if op.spec in (ops.AND, ops.CONVERT):
            return any(map(picks_one_lane, op.args))
        return op.spec in (ops.EQ, ops.ASM)

    def visit(region: Region, in_long_loop: bool) -> None:
        for op in region.ops:
            found[op] = in_long_loop
            is_for_one = op.spec is ops.IF and picks_one_lane(op.args[0])
            for inner in op.regions[1:] if is_for_one else op.regions:
                visit(inner, in_long_loop or (op.spec is ops.LOOP and not _few_turns(op)))

    visit(body, False)
    return found


def _is_slow_double(op: Op, steps: Steps) -> bool:
    """`1 - beta` or `1 / n` is left alone: it is the same for all threads, and soon done."""
    is_double = op.spec in _ARITHMETIC and op.result.type is F64
    return is_double and (is_costly(op) or steps.get(op.result) != SAME)


def _accesses(module: Module, candidates: Iterable[Op], steps: Steps) -> list[_Access]:
    """The loads and stores of arguments, at which the lanes have different addresses."""
    origins, found = origins_of(module), []
    for op in candidates:
        if op.spec in (ops.LOAD, ops.STORE) and (step := steps.get(op.args[0])) != SAME:
            width = sum(x.type.size for x in op.results or op.args[1:])
            arrays = [x for x in origins(op.args[0]) if x in module.arrays]
            found += [_Access(op, array, width, step) for array in arrays]
    return found


def _busiest(module: Module, found: list[_Access], in_long_loop: dict[Op, bool]) -> list[_Access]:
    """Those in long loops, if there are any: what comes before or after a loop matters little."""
    in_loops = [x for x in found if in_long_loop[x.op]]
    has_asm = any(op.spec in _FOR_ASM for op in module.walk())  # its copies do the real work
    return in_loops if in_loops or has_asm else found


def _few_turns(op: Op | None) -> int:
    """How many turns a short loop has; 0 for anything else."""
    turns: int = (op.attrs.get("turns") or 0) if op else 0
    return turns if turns <= _FEW_TURNS else 0


def _makers(module: Module) -> dict[Value, Op]:
    """The op that defines each value; for a loop's parameters, the loop."""
    return {
        value: op
        for op in module.entry.body.walk()
        for value in (*op.results, *(x for region in op.regions for x in region.params))
    }


def _uncoalesced(accesses: list[_Access], makers: dict[Value, Op]) -> Iterator[Op]:
    def turns_of_terms(op: Op) -> list[int]:
        return [_few_turns(makers.get(x)) for x in _run_time_terms(op.args[0], makers)]

    covered: Counter[object] = Counter()  # a thread may use all of its stretch, piece by piece
    for op, array, width, step in accesses:
        covered[array, op.spec, step] += width * math.prod(filter(None, turns_of_terms(op)))
    for op, array, width, step in accesses:
        if step is None or width >= _WIDEST_BYTES:
            continue
        if step.is_scaled:
            # With only a few columns, as in `position[i, 2]`, the rows are likely to be short.
            if turns_of_terms(op).count(0) > 1:
                yield op
        elif abs(step.size) >= max(_SECTOR_BYTES, 4 * covered[array, op.spec, step]):
            yield op


def _run_time_terms(address: Value, makers: dict[Value, Op]) -> set[Value]:
    """The terms that add up to an address, apart from constants and its array."""
    terms: set[Value] = set()
    pending, seen = [address], set()
    while pending:
        if (value := pending.pop()) in seen or isinstance(value, Constant):
            continue
        seen.add(value)
        op = makers.get(value)
        is_multiple = op and op.spec is ops.MUL and any(isinstance(x, Constant) for x in op.args)
        if op and (is_multiple or op.spec in (ops.ADD, ops.OFFSET, ops.CONVERT)):
            pending += op.args
        elif value.type.is_int:
            terms.add(value)
    return terms


def _narrow(busiest: list[_Access], accesses: list[_Access]) -> Iterator[Op]:
    """A mask beside wider data costs little, and so does the ragged end of an array."""
    wide = {x.array for x in accesses if x.width > _NARROW_BYTES}
    if wide.isdisjoint(x.array for x in busiest):
        yield from (x.op for x in busiest if x.step == Step(x.width))
