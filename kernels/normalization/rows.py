"""How a group of threads shares a row: in registers if it fits, or read again for each pass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import pyptx as px

from ..support.arguments import Layout, interned, layout_of
from ..support.dtypes import compute_type
from ..support.hardware import VECTOR_BYTES
from ..support.indexing import ceil_div, next_power_of_two

_MIN_BLOCK = 128


class Plan(NamedTuple):
    group: int  # threads for a row
    width: int  # elements in a run
    runs: int  # that a thread holds; 0 if the row is too long for that
    is_whole: bool

    @property
    def block(self) -> int:
        return max(self.group, _MIN_BLOCK)

    def grid(self, rows: int) -> int:
        return ceil_div(rows * self.group, self.block)


@lru_cache(1024)
def _plan(layouts: tuple[Layout, ...], values: int, most_threads: int) -> Plan:
    length, width = layouts[0].shape[-1], VECTOR_BYTES // layouts[0].itemsize
    if length % width or not all(x.has_vectors() for x in layouts):
        width = 1
    count, limit = length // width, values * 4 // max(layouts[0].itemsize, 4) // width
    group = min(
        next_power_of_two(ceil_div(count, min(limit, 16 if width == 1 else 4))), most_threads
    )
    runs = ceil_div(count, group)
    plan: Plan = interned(Plan(group, width, runs if runs <= limit else 0, runs * group == count))
    return plan


def plan_for(*arrays: Any, values: int, most_threads: int) -> Plan:
    """A thread holds up to `values` f32 of each array."""
    return _plan(tuple([layout_of(x) for x in arrays]), values, most_threads)


def row_kernel(function: Any, most_threads: int, resident: int = 0) -> Any:
    """A kernel for each size of block, so that small ones may use more registers."""
    sizes = [n for n in (128, 256, 512, 1024) if n <= most_threads]
    return {n: px.kernel(function, max_threads=n, min_blocks=resident // n or None) for n in sizes}


def combine(plan: px.Const[Plan], value: Any, op: Any) -> Any:
    """A tuple of numbers, combined over the group.

    Every thread of the block must make the call, and in a loop pass a barrier before its next turn.
    """
    for distance in px.static(tuple([n for n in (1, 2, 4, 8, 16) if n < plan.group])):
        value = tuple(map(op, value, px.warp.shuffle_xor(value, distance)))
    if (warps := plan.group // 32) > 1:
        slots = px.shared((len(value), plan.block // 32), type(value[0]))
        if px.lane_id() == 0:
            slots[:, px.warp_id()] = value
        px.sync_threads()
        mine = tuple(slots[:, px.warp_id() // warps * warps + px.lane_id() % warps])
        return combine(plan._replace(group=warps), mine, op)
    return value


def any_row(plan: px.Const[Plan], condition: Any) -> Any:
    """Whether it holds for any of the rows that must `combine` together.

    This is also the barrier that a loop needs between two turns.
    """
    if plan.group > 32:
        condition = px.block.any(condition)
    return px.warp.any(condition)  # from a vote, ptxas knows that the lanes stay together


@dataclass(frozen=True)
class Row:
    """The same row of several matrices. Functions get an element of each, as f32 or f64."""

    plan: px.Const[Plan]
    sources: Any
    held: Any
    factor: Any = None  # see `moved`
    origin: Any = None

    @staticmethod
    def of(plan: px.Const[Plan], number: int, *matrices: Any) -> Row:
        """A group past the last row repeats it, so that it can join in the barriers."""
        sources = tuple([x[min(number, len(x) - 1)] for x in matrices])
        row = Row(plan, sources, ())
        last = len(sources[0]) - plan.width
        starts = [x if plan.is_whole else min(x, last) for x in row.starts()]
        return Row(plan, sources, tuple([row.read(x, *sources) for x in starts]))

    def first_runs(self) -> Any:
        return tuple([runs[0] for runs in self.held])

    def moved(self, first_runs: Any, factor: Any, origin: Any) -> Row:
        """With `x * factor - origin` in the first matrix. `first_runs` must already be so."""
        held = [[first, *runs[1:]] for first, runs in zip(first_runs, self.held, strict=True)]
        return Row(self.plan, self.sources, held, factor, origin)

    def starts(self) -> Any:
        group, width, runs, _ = self.plan
        return [(px.thread_idx.x % group + i * group) * width for i in range(runs)]

    def read(self, start: int, *arrays: Any) -> Any:
        dtype, width = compute_type(self.sources[0].dtype), self.plan.width
        return [tuple(map(dtype, px.load(x, start, width))) for x in arrays]

    def visit(self, take: Any) -> None:
        """Call `take(number or None, start, runs, whether they exist)` for this thread's runs."""
        (group, width, _, is_whole), length = self.plan, len(self.sources[0])
        for i, start in px.unroll(enumerate(self.starts())):
            take(i, start, self.held[i], is_whole or start < length)
        if not self.plan.runs:
            for run in px.unroll(range(px.thread_idx.x, length // width, group), by=4):
                runs = self.read(run * width, *self.sources)
                if self.factor is not None:
                    runs[0] = [x * self.factor - self.origin for x in runs[0]]
                take(None, run * width, runs, True)

    def reduce(self, function: Any, op: Any, identity: Any, *vectors: Any) -> Any:
        """`function` also gets the column's element of each of `vectors`, and gives a tuple."""
        dtype, last = compute_type(self.sources[0].dtype), len(self.sources[0]) - self.plan.width
        totals = [dtype(x) for x in identity]

        def take(_: Any, start: int, runs: Any, exists: Any) -> None:
            others = self.read(start if self.plan.is_whole else min(start, last), *vectors)
            results = tuple(map(function, *runs, *others))
            for i, parts in px.unroll(enumerate(zip(*results, strict=True))):
                total = op(totals[i], reduce(op, parts))  # a chain, so that products fuse
                totals[i] = total if exists else totals[i]

        self.visit(take)
        return combine(self.plan, tuple(totals), op)

    def write(self, target: Any, number: int, function: Any, *vectors: Any) -> None:
        def take(_: Any, start: int, runs: Any, exists: Any) -> None:
            if exists and number < len(target):
                results = map(function, *runs, *self.read(start, *vectors))
                px.store(target[number], start, tuple(results))

        self.visit(take)
