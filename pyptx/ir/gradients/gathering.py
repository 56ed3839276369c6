"""Turns a stencil's scatter into a gather, in the code that reverse mode has made.

A thread that read `u[i - 1]`, `u[i]` and `u[i + 1]` would add to three places. Instead it works out
what its neighbours would add to `u[i]`, by running the part of their code that gives that, and adds
the total. It still makes its own addition where the grid has no neighbour to do so.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.copying import clone
from pyptx.ir.gradients import marks
from pyptx.ir.gradients.memory import UNKNOWN, Memories
from pyptx.ir.gradients.ownership import global_axis
from pyptx.ir.gradients.pruning import Needs, prune
from pyptx.ir.gradients.shapes import Survey, is_check, when, zero
from pyptx.ir.gradients.task import Prepared
from pyptx.ir.nodes import Constant, Op, Region, Value
from pyptx.ir.rewriting import rewrite_region
from pyptx.ir.types import BOOL, I32, I64

_MAX_ADDRESS_OPS = 100
_MAX_ADDITIONS = 128
# An atomic costs about as much as this, for a neighbour's loads and arithmetic on floats.
_MAX_COST = 48
_COSTS = {ops.LOAD: 8, ops.MATH: 8, ops.DIV: 8}

_Shift = dict[str, int]  # from a thread to the one that it adds to, along the grid's axes


class _Addition(NamedTuple):
    atomic: Op
    shift: _Shift


def gather(root: Region, prepared: Prepared) -> None:
    launch, survey = prepared.task.launch, Survey(root)
    # A neighbour's code would run without the checks that keep its loads in bounds.
    if not launch or any(is_check(op) or op.spec is marks.REQUIRE for op in survey.ops):
        return
    memories = Memories(survey, launch.overlaps, prepared.task.log)
    groups: defaultdict[object, list[_Addition]] = defaultdict(list)
    for start, argument in launch.arguments.items():
        if prepared.memories.of(start).writes:
            continue  # so the order of its shadow's accesses matters
        for op in memories.of(argument.shadow).accesses:
            if op.spec is ops.ATOMIC and not survey.loops_around(op):
                shift: _Shift = {}
                if form := _form_of(survey, op.args[0], shift):
                    groups[form].append(_Addition(op, shift))
    stencils = [x for x in groups.values() if len(x) > 1]
    if 0 < sum(map(len, stencils)) <= _MAX_ADDITIONS:
        _Gatherer(survey, memories).run(stencils)


def _shifted_index(survey: Survey, value: Value) -> tuple[str, int] | None:
    """The axis and the constant, if it is `global_idx` plus that."""
    if axis := global_axis(survey, value):
        return axis, 0
    op = survey.makers.get(value)
    if op and op.spec in (ops.ADD, ops.SUB):
        for index, step in [op.args] if op.spec is ops.SUB else [op.args, op.args[::-1]]:
            if isinstance(step, Constant) and (found := _shifted_index(survey, index)):
                return found[0], found[1] + (step.value if op.spec is ops.ADD else -step.value)
    return None


def _is_of_this_thread(op: Op) -> bool:
    if op.spec is ops.REGISTER:
        return bool(op.attrs["name"].startswith(("thread_idx", "block_idx", "lane")))
    return op.spec is ops.PURE_ASM


def _form_of(survey: Survey, pointer: Value, shift: _Shift) -> tuple[object, ...] | None:
    """The address in prefix notation, if it is a function of `global_idx + shift` alone.

    This fills in the shift.
    """
    form: list[object] = []
    pending = [pointer]
    while pending and len(form) < _MAX_ADDRESS_OPS:
        op = survey.makers.get(value := pending.pop())
        if index := _shifted_index(survey, value):
            axis, step = index
            if shift.setdefault(axis, step) != step:
                return None
            form.append(axis)
        elif op is None:
            form.append((value.type, value.value) if isinstance(value, Constant) else value)
        elif op.spec.effect is ops.Effect.PURE and not _is_of_this_thread(op):
            form.append((op.spec, value.type, *op.attrs.items()))
            pending += op.args
        else:
            return None
    return None if pending else tuple(form)


class _Gatherer:
    def __init__(self, survey: Survey, memories: Memories) -> None:
        self._survey, self._start = survey, Builder(Region())
        self._axes = {x: axis for x in survey.makers if (axis := global_axis(survey, x))}
        self._steady = {
            op for x in memories if not x.writes and x.space != UNKNOWN for op in x.loads
        }
        self._end = Builder(Region())  # by when most of what it loads is in the cache
        self._own: dict[str, Value] = {}
        self._extents: dict[str, Value] = {}
        for axis in sorted(set(self._axes.values())):
            self._locate(axis)

    def _locate(self, axis: str) -> None:
        b = self._start
        attrs = {x.attrs["name"]: x.attrs for x in self._survey.all_of(ops.REGISTER)}
        most = attrs[f"block_idx.{axis}"]["high"] + 1
        attrs[f"grid_dim.{axis}"] = {"name": f"grid_dim.{axis}", "low": 1, "high": most}
        thread, block, threads, blocks = (
            b.convert(b.value(ops.REGISTER, [], I32, **attrs[f"{kind}.{axis}"]), I64)
            for kind in ("thread_idx", "block_idx", "block_dim", "grid_dim")
        )
        self._own[axis] = b.apply(ops.ADD, b.apply(ops.MUL, block, threads), thread)
        self._extents[axis] = b.apply(ops.MUL, blocks, threads)

    def run(self, stencils: list[list[_Addition]]) -> None:
        taken: dict[Op, _Shift] = {}
        for additions in stencils:
            codes = [(x, code) for x in additions if (code := self._neighbours_code(x))]
            if len(codes) > 1:
                self._add_total(codes)
                taken.update(x for x, _ in codes)

        def unless_taken(b: Builder, op: Op) -> Value | None:
            if op not in taken:
                return None
            is_left = b.negate(self._exists(b, taken[op], 1))
            return when(
                b, is_left, lambda b: [b.value(op.spec, op.args, op.result.type, **op.attrs)]
            )[0]

        rewrite_region(root := self._survey.root, unless_taken)
        root.ops[:0] = self._start.region.ops
        root.ops[-1:-1] = self._end.region.ops

    def _exists(self, b: Builder, shift: _Shift, sign: int) -> Value:
        """Whether the grid has a thread that far ahead of this one, or behind it."""
        exists: Value = constant(True, BOOL)
        for axis, step in shift.items():
            if step:
                index = b.apply(ops.ADD, self._own[axis], sign * step)
                test = (
                    (ops.LT, index, self._extents[axis]) if sign * step > 0 else (ops.LE, 0, index)
                )
                exists = b.apply(ops.AND, exists, b.apply(*test))
        return exists

    def _neighbours_code(self, addition: _Addition) -> Region | None:
        """It returns what the thread behind would add to this one's place, if that is cheap."""
        values: dict[Value, Value] = {}
        copies: dict[Op, Op] = {}
        code = Region()
        code.ops = [clone(op, values, copies) for op in self._survey.root.ops]
        for value, axis in self._axes.items():
            index = copies[self._survey.makers[value]]
            index.args = [self._own[axis], constant(-addition.shift.get(axis, 0))]

        inner = copies[addition.atomic]
        amount = inner.args[1]
        for branch in (copies[x] for x in reversed(self._survey.paths[addition.atomic])):
            for arm in branch.regions:
                arm.ops[-1].args.append(amount if inner in arm.ops else zero(amount.type))
            branch.results.append(amount := Value(amount.type))
            inner = branch
        code.ops[-1].args = [amount]
        needs = Needs()
        needs.optional.update(op for op in copies.values() if op.spec is not ops.RETURN)
        prune(code, needs)
        return code if _is_cheap(code, {copies[op] for op in self._steady}) else None

    def _add_total(self, codes: list[tuple[_Addition, Region]]) -> None:
        b, atomic = self._end, codes[0][0].atomic
        b.span, total = atomic.span, zero(atomic.result.type)
        for addition, code in codes:

            def run(b: Builder, code: Region = code) -> list[Value]:
                b.region.ops += code.ops[:-1]
                return code.ops[-1].args

            (amount,) = when(b, self._exists(b, addition.shift, -1), run)
            total = b.apply(ops.ADD, total, amount) if code is not codes[0][1] else amount

        def add(b: Builder) -> None:
            pointer = self._own_address(b, atomic.args[0])
            b.emit(atomic.spec, [pointer, total], [total.type], **atomic.attrs)

        when(b, b.apply(ops.NE, total, 0), add)  # else the place may be out of bounds

    def _own_address(self, b: Builder, value: Value) -> Value:
        """As if it had no shift."""
        if index := _shifted_index(self._survey, value):
            return self._own[index[0]]
        if (op := self._survey.makers.get(value)) is None:
            return value
        return b.value(op.spec, [self._own_address(b, x) for x in op.args], value.type, **op.attrs)


def _is_cheap(code: Region, steady_loads: Collection[Op]) -> bool:
    """And gives the same in any thread, at any time."""
    cost = 0
    for op in code.walk():
        is_plain = op.spec.effect is ops.Effect.PURE and not _is_of_this_thread(op)
        if not (is_plain or op in steady_loads or op.spec in (ops.IF, ops.EXIT, ops.RETURN)):
            return False
        cost += _COSTS.get(op.spec, any(x.type.is_float for x in op.results))
    return cost <= _MAX_COST
