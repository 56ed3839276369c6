"""Which tiles a block has to visit, and which of those need a mask."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple

import pyptx as px
from pyptx import tile
from pyptx.nn import machine
from pyptx.nn.attend.rules import Place, Rules
from pyptx.nn.support import ceil_div

_THREADS, _LANES = 256, 32


class Tiling(NamedTuple):
    """A block keeps `rows` queries and walks along the keys; or `by_keys`, the other way round."""

    rows: int
    columns: int
    threads: int
    by_keys: bool = False

    def place(self, batch: int, head: int, top: int, left: int) -> Place:
        rows, columns = tile.arange(self.rows)[:, None] + top, tile.arange(self.columns) + left
        return Place(batch, head, *((columns, rows) if self.by_keys else (rows, columns)))


class Walk(NamedTuple):
    steps: int
    first: int
    clear: tuple[int, int]  # the columns that every row sees
    listed: px.Array | None  # with a mask function, its tiles instead; see `_list_tiles`
    columns: int

    def at(self, step: int) -> tuple[int, bool]:
        """A tile's first column, and whether any of its pairs may be hidden."""
        if self.listed is not None:
            entry = self.listed[1 + step]
            return (entry >> 1) * self.columns, bool(entry & 1)
        left = (self.first + step) * self.columns
        return left, self.is_cut(left)

    def is_cut(self, left: int) -> bool:
        """Whether some row's range ends within the tile."""
        return (left < self.clear[0]) | (left + self.columns > self.clear[1])


def walk_of(
    rules: Rules, lists: px.Array | None, tiling: Tiling, batch: int, head: int, number: int
) -> Walk:
    """For the block with row tile `number`."""
    top, count = number * tiling.rows, rules.key_count if tiling.by_keys else rules.query_count
    start, clear_end = rules.partners(top, tiling.by_keys)
    clear_start, end = rules.partners(min(top + tiling.rows, count) - 1, tiling.by_keys)
    if tiling.by_keys and top + tiling.rows > count:
        clear_end = px.i32(0)  # keys that do not exist must get no weight
    if lists is not None:
        own = lists[min(batch, lists.shape[0] - 1), min(head, lists.shape[1] - 1), number]
        return Walk(int(own[0]), 0, (clear_start, clear_end), own, tiling.columns)
    first = start // tiling.columns if start < end else 0
    steps = ceil_div(end, tiling.columns) - first if start < end else 0
    return Walk(int(steps), int(first), (clear_start, clear_end), None, tiling.columns)


def resident_grid(count: int, rules: Rules) -> tuple[int, int]:
    """On the host: the blocks for `count` tiles, and how many of those each takes in a row."""
    processors = machine.current().processors
    is_uneven = rules.mask is not None or (rules.offset is not None and rules.window is None)
    run = 2 if is_uneven and count > processors else 1  # a long tile and a short one
    return min(ceil_div(count, run), processors), run


@px.kernel(max_threads=_THREADS)
def _count_pairs(rules: Rules, lists: px.Array, tiling: px.Const[Tiling]) -> None:
    """A block counts the pairs that are seen in one tile. That goes where its entry could."""
    rest, step = divmod(px.block_idx.x, lists.shape[3] - 1)
    rest, number = divmod(rest, lists.shape[2])
    batch, head = divmod(rest, lists.shape[1])
    walk = walk_of(rules, None, tiling, batch, head, number)
    if step < walk.steps:
        at = tiling.place(batch, head, number * tiling.rows, walk.at(step)[0])
        seen = rules.is_seen(at, tiling.by_keys).astype(px.i32).sum()
        if px.thread_idx.x == 0:
            lists[batch, head, number, 1 + step] = seen


@px.kernel
def _list_tiles(rules: Rules, lists: px.Array, tiling: px.Const[Tiling]) -> None:
    """A warp makes a list: the count of tiles that are not empty, and then an entry for each.

    That is twice the tile's number, plus 1 if it is not full. Even an empty list has one.
    """
    rest, number = divmod(px.block_idx.x, lists.shape[2])
    batch, head = divmod(rest, lists.shape[1])
    walk, own = walk_of(rules, None, tiling, batch, head, number), lists[batch, head, number]
    lane, count = px.lane_id(), 0
    for first in range(0, walk.steps, _LANES):
        seen = own[1 + first + lane] if first + lane < walk.steps else 0
        px.sync_warp()  # the entries replace those counts
        before = px.warp.scan(int(seen > 0))
        if seen:
            is_partial = seen < tiling.rows * tiling.columns
            own[count + before] = 2 * (walk.first + first + lane) + is_partial
        count += px.warp.shuffle(before, _LANES - 1)
    if lane == 0:
        own[0] = count
        if not count:
            own[1] = 1


@lru_cache(256)
def _may_read(code: CodeType, position: int) -> bool:
    """Whether a function may look at that argument."""
    if position >= code.co_argcount or (name := code.co_varnames[position]) in code.co_cellvars:
        return True
    operands = (x.argval for x in dis.get_instructions(code) if "FAST" in x.opname)
    return any(name in (x if isinstance(x, tuple) else (x,)) for x in operands)


def list_tiles(rules: Rules, tiling: Tiling, batch: int, heads: int) -> px.Array | None:
    """On the host. A mask that takes no notice of the batch, or of the head, is looked at once."""
    if rules.mask is None:
        return None
    code = rules.mask.__code__ if isinstance(rules.mask, FunctionType) else None
    lengths = [
        n if not code or _may_read(code, i) else min(n, 1) for i, n in enumerate((batch, heads))
    ]
    rows, columns = (rules.key_count, rules.query_count)[:: 1 if tiling.by_keys else -1]
    shape = *lengths, ceil_div(rows, tiling.rows), 1 + max(ceil_div(columns, tiling.columns), 1)
    lists = px.empty(shape, px.i32)
    count = shape[0] * shape[1] * shape[2]
    _count_pairs[count * (shape[3] - 1), _THREADS](rules, lists, tiling)
    _list_tiles[count, _LANES](rules, lists, tiling)
    return lists
