"""How a group of threads shares a row: in registers if it fits, or read again for each pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, TypeAlias

import pyptx as px

from ..support.dtypes import compute_type
from ..support.hardware import LANE_DISTANCES, WARP_SIZE
from ..support.indexing import ceil_div
from ..support.types import Op, Run, Scalar

BLOCK_SIZES = (128, 256, 512, 1024)

Values: TypeAlias = tuple[Scalar, ...]
Runs: TypeAlias = Sequence[Run]
Terms: TypeAlias = Callable[..., Values]  # from a column's elements to what is combined


class Plan(NamedTuple):
    group: int  # threads for a row
    width: int  # elements in a run
    runs: int  # that a thread holds; 0 if the row is too long for that
    is_whole: bool  # whether every thread has as many runs as the others

    @property
    def block(self) -> int:
        return max(self.group, BLOCK_SIZES[0])

    def grid(self, rows: int) -> int:
        return ceil_div(rows * self.group, self.block)

    def starts(self) -> list[int]:
        """In a kernel: the first column of each run that this thread holds."""
        group, width, runs, _ = self
        return [(px.thread_idx.x % group + i * group) * width for i in range(runs)]


def combine(plan: px.Const[Plan], values: Values, op: Op) -> Values:
    """Each of `values`, combined over the group: by shuffles, and between warps in shared memory.

    Every thread of the block must make the call, and in a loop pass a barrier before its next turn.
    """
    for distance in LANE_DISTANCES:
        if distance < plan.group:
            values = tuple(map(op, values, px.warp.shuffle_xor(values, distance)))
    warps = plan.group // WARP_SIZE
    if warps <= 1:
        return values
    slots = px.shared((len(values), plan.block // WARP_SIZE), type(values[0]))
    if px.lane_id() == 0:
        slots[:, px.warp_id()] = values
    px.sync_threads()
    # Every warp combines the warps' results again, so that none has to wait for a second barrier.
    first_warp = px.warp_id() // warps * warps
    mine = tuple(slots[:, first_warp + px.lane_id() % warps])
    return combine(plan._replace(group=warps), mine, op)


def any_row(plan: px.Const[Plan], condition: bool) -> bool:
    """Whether it holds for any of the rows that must `combine` together.

    This is also the barrier that a loop needs between two turns.
    """
    if plan.group > WARP_SIZE:
        condition = px.block.any(condition)
    return bool(px.warp.any(condition))  # from a vote, ptxas knows that the lanes stay together


@dataclass(frozen=True)
class Row:
    """The same row of several matrices. Functions get an element of each, as f32 or f64."""

    plan: px.Const[Plan]
    sources: tuple[px.Array, ...]
    held: Sequence[Runs]  # for each of `plan.starts()`, a run of each source
    factor: Scalar | None = None  # see `moved`
    origin: Scalar | float = 0.0

    @staticmethod
    def of(plan: px.Const[Plan], number: int, *matrices: px.Array) -> Row:
        """A group past the last row repeats it, so that it can join in the barriers."""
        sources = tuple([matrix[min(number, len(matrix) - 1)] for matrix in matrices])
        unread = Row(plan, sources, ())
        last = len(sources[0]) - plan.width
        starts = [start if plan.is_whole else min(start, last) for start in plan.starts()]
        return Row(plan, sources, tuple([unread.read(start, *sources) for start in starts]))

    def first_runs(self) -> Runs:
        """What this thread holds of the first matrix."""
        return tuple([runs[0] for runs in self.held])

    def moved(self, first_runs: Runs, factor: Scalar, origin: Scalar | float) -> Row:
        """With `x * factor - origin` in the first matrix. `first_runs` must already be so."""
        held = [[first, *runs[1:]] for first, runs in zip(first_runs, self.held, strict=True)]
        return Row(self.plan, self.sources, held, factor, origin)

    def read(self, start: int, *arrays: px.Array) -> list[Run]:
        dtype = compute_type(self.sources[0].dtype)
        return [tuple(map(dtype, px.load(array, start, self.plan.width))) for array in arrays]

    def visit(self, take: Callable[[int | None, int, Runs, bool], None]) -> None:
        """Call `take(slot, start, runs, exist)` for each of this thread's places in the row.

        `slot` counts the runs that are held, and is None for those that are read anew. `exist` is
        false past the row's end.
        """
        group, width, _, is_whole = self.plan
        length = len(self.sources[0])
        for slot, start in px.unroll(enumerate(self.plan.starts())):
            take(slot, start, self.held[slot], is_whole or start < length)
        if not self.plan.runs:
            for run in px.unroll(range(px.thread_idx.x, length // width, group), by=4):
                runs = self.read(run * width, *self.sources)
                if self.factor is not None:
                    runs[0] = [x * self.factor - self.origin for x in runs[0]]
                take(None, run * width, runs, True)

    def reduce(
        self, terms: Terms, op: Op, identities: tuple[float, ...], *vectors: px.Array
    ) -> Values:
        """Each term, combined over the row. `terms` also gets the column's part of `vectors`."""
        dtype = compute_type(self.sources[0].dtype)
        last = len(self.sources[0]) - self.plan.width
        totals = [dtype(identity) for identity in identities]

        def take(slot: int | None, start: int, runs: Runs, exist: bool) -> None:
            vector_runs = self.read(start if self.plan.is_whole else min(start, last), *vectors)
            by_column = tuple(map(terms, *runs, *vector_runs))
            for i, parts in px.unroll(enumerate(zip(*by_column, strict=True))):
                total = op(totals[i], reduce(op, parts))  # a chain, so that products fuse
                totals[i] = total if exist else totals[i]

        self.visit(take)
        return combine(self.plan, tuple(totals), op)

    def write(
        self, target: px.Array, number: int, function: Callable[..., Scalar], *vectors: px.Array
    ) -> None:
        """Fill row `number` of `target`, if there is one, with `function` of each column."""

        def take(slot: int | None, start: int, runs: Runs, exist: bool) -> None:
            if exist and number < len(target):
                results = map(function, *runs, *self.read(start, *vectors))
                px.store(target[number], start, tuple(results))

        self.visit(take)
