"""Hopper's tensor memory accelerator, which copies boxes between arrays and shared tiles.

The array must be an argument of the kernel. Its tensor map follows from the tile's type, and each
launch passes one. One thread makes the call. The CPU copies at once.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pyptx.abi.types import bf16, f16, f32, f64, i32, u16, u32
from pyptx.errors import CompileError
from pyptx.lang import atomic
from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.cuda.asm import asm
from pyptx.lang.cuda.barriers import Mbarrier
from pyptx.lang.cuda.cp_async import require_adjacent_items
from pyptx.lang.cuda.exchange import STORES, observe_tile, registers
from pyptx.lang.internal import (
    has_ptx,
    is_checked,
    observe,
    peer,
    read_address,
    require,
    require_architecture,
    shared_address,
    shared_at,
    space_of,
    tensor_map,
)
from pyptx.lang.memory import address
from pyptx.lang.primitive import evaluated
from pyptx.lang.threads import cluster_size
from pyptx.lang.tile.shared import CHUNK, SharedTile, require_tile

if TYPE_CHECKING:
    from pyptx import Array

_MAX_BOX = 256
_MAX_STEP = 8
_ALIGN = 128
_SUMS = {f16: "noftz.f16", bf16: "noftz.bf16", f32: "f32", f64: "f64", i32: "s32", u32: "u32"}


@evaluated
def _box(
    shape: Any, width: int, ndim: int, is_transposed: bool, box: Any, step: Any
) -> tuple[int, Any, Any, Any]:
    """The array's inner axis, one panel's box, the steps, and how far that box reaches."""
    if not 2 <= ndim <= 5:
        raise CompileError(f"TMA cannot copy a {ndim}-D array", "give it 2 to 5 axes on the host")
    inner = ndim - 2 if is_transposed else ndim - 1
    rows, columns = reversed(shape) if is_transposed else shape  # as they are stored
    box = box or (1,) * (ndim - 2) + shape
    step = step or (1,) * ndim
    outer = math.prod(box) // box[inner] if len(box) == ndim and min(box) > 0 else None
    if outer != rows or box[inner] != columns:
        hint = "give a length for each axis; the outer ones are flattened into the tile's rows"
        raise CompileError(f"a box of {box} does not fill a tile of {shape}", hint)
    if len(step) != ndim or step[inner] != 1 or not all(0 < n <= _MAX_STEP for n in step):
        hint = f"give 1 to {_MAX_STEP} for each axis, and 1 for the inner one"
        raise CompileError(f"`step` cannot be {step}", hint)
    if box[inner] % width:
        raise CompileError("TMA copies whole panels", f"use a part that is {width} items wide")
    box = tuple(width if axis == inner else n for axis, n in enumerate(box))
    reach = tuple(n * s for n, s in zip(box, step, strict=True))
    if max(reach) > _MAX_BOX:
        problem = f"TMA cannot reach {max(reach)} elements along an axis; the limit is {_MAX_BOX}"
        raise CompileError(problem, "copy the tile in parts")
    return inner, box, step, reach


@evaluated
def _text(ndim: int, is_load: bool, is_multicast: bool) -> str:
    """The operands: the tile, the map, the coordinates, the barrier and the blocks."""
    name = f"cp.async.bulk.tensor.{ndim}d"
    where = f"[$1, {registers(2, ndim)}]"
    if not is_load:
        return f"{name}.global.shared::cta.bulk_group {where}, [$0];"
    cast, blocks = (".multicast::cluster", f", ${ndim + 3}") if is_multicast else ("", "")
    name += f".shared::cluster.global.mbarrier::complete_tx::bytes{cast}"
    return f"{name} [$0], {where}, [${ndim + 2}]{blocks};"


def _copy(
    tile: Any, array: Any, index: Any, box: Any, step: Any, barrier: Any, blocks: Any
) -> None:
    require_architecture("TMA", 90)
    require_tile(tile, "one side of a TMA copy")
    require(space_of(array) == "global", "TMA needs an array argument", "pass it to the kernel")
    problem = f"the tile holds {tile.dtype}, but the array {array.dtype}"
    require(tile.dtype == array.dtype, problem, "TMA does not convert")
    is_index = isinstance(index, tuple) and len(index) == array.ndim
    require(is_index, f"the index needs {array.ndim} integers", "give the box's first element")
    width = tile._pitch // tile.dtype.itemsize
    is_load = barrier is not None
    inner, panel_box, steps, reach = _box(
        tile.shape, width, array.ndim, tile._is_transposed, box, step
    )
    description = tensor_map(array, inner, reach, steps, tile.swizzle, not is_load)
    stored = tile._stored()
    outer = [axis for axis in range(array.ndim)[::-1] if axis != inner]
    if not has_ptx():
        assert index[inner] * array.itemsize % CHUNK == 0, "a TMA box must start at 16 bytes"
        assert is_load or min(index) >= 0, "a TMA store cannot start at a negative index"
        assert stored._start % _ALIGN == 0, "a TMA copy's tile must start at 128 bytes"
        _model(stored, array, index, (inner, *outer), panel_box, steps, barrier, blocks)
        return
    text = _text(array.ndim, is_load, blocks is not None)
    rest = [i32(index[axis]) for axis in outer] + ([barrier._address] if is_load else [])
    rest += [] if blocks is None else [u16(blocks)]
    for panel in unroll(range(stored.shape[1] // width)):
        start = stored._start + panel * stored._panel
        asm(text, start, description, i32(index[inner] + panel * width), *rest)


def _model(
    tile: SharedTile,
    array: Any,
    index: Any,
    axes: Const[Any],
    box: Const[Any],
    steps: Const[Any],
    barrier: Any,
    blocks: Any,
) -> None:
    for rank in unroll(range(1 if blocks is None else cluster_size()), by=1):
        if blocks is not None and not blocks >> rank & 1:
            continue
        for row in unroll(range(tile.shape[0]), by=1):
            at = [int(i) for i in index]
            rest = row
            for axis in axes[1:]:
                rest, place = divmod(rest, box[axis])
                at[axis] += place * steps[axis]
            for column in unroll(range(tile.shape[1]), by=1):
                at[axes[0]] = index[axes[0]] + column
                is_inside = all(0 <= i < n for i, n in zip(at, array.shape, strict=True))
                cell = shared_at(tile._address(row, column), (), tile.dtype, quiet=True)
                if barrier is not None:
                    cell = cell if blocks is None else peer(cell, rank)
                    cell[()] = array[tuple(at)] if is_inside else tile.dtype(0)
                elif is_inside:
                    array[tuple(at)] = cell[()]
        if barrier is None:
            observe_tile("async_read", tile, STORES)
            observe("commit", STORES)
        else:
            receiver = None if blocks is None else rank
            observe_tile("tma_write", tile, barrier._words(receiver), receiver)
            barrier._count(receiver, 0, tile.nbytes)


def tma_load(
    tile: SharedTile | Array,
    array: Any,
    index: Any,
    barrier: Mbarrier,
    multicast: Any = None,
    box: Const[Any] = None,
    step: Const[Any] = None,
) -> None:
    """Start filling `tile` from `array`'s last two axes, from `index` on; outside it, with zeros.

    `tile.nbytes` then count towards `barrier`. `multicast` has a bit for each block of the cluster
    that gets the tile, on its own barrier. A `box` takes the rows from several axes, and `step`
    takes every nth of them. A negative index is outside the array. In place of a tile, a shared
    vector gets a run along the last axis, as for `tma_add`.
    """
    require(isinstance(barrier, Mbarrier), "`barrier` must be one mbarrier", "index the mbarriers")
    if isinstance(tile, SharedTile) or space_of(tile) != "shared" or tile.ndim != 1:
        _copy(tile, array, index, box, step, barrier, multicast if cluster_size() > 1 else None)
        return
    is_plain = multicast is None and box is None and step is None
    require(is_plain, "a vector has no `multicast`, `box` or `step`", "use px.tile.shared")
    _load_vector(tile, array, index, barrier)


def tma_store(array: Any, index: Any, tile: SharedTile, box: Const[Any] = None) -> None:
    """Start copying `tile` into `array`, as `tma_load` would read it. What is outside is dropped.

    The threads that wrote the tile must first call `fence_async`, and then synchronise.
    """
    _copy(tile, array, index, box, None, None, None)
    if has_ptx():
        asm("cp.async.bulk.commit_group;")


def _bytes_in(vector: Any) -> Any:
    return len(vector) * vector.itemsize


def _run_for(vector: Any, array: Any, index: Any) -> Any:
    """The part of `array` that a copy of a shared vector reaches. It needs no tensor map."""
    require_architecture("TMA", 90)
    require(space_of(array) == "global", "TMA needs an array argument", "pass it to the kernel")
    is_vector = space_of(vector) == "shared" and vector.ndim == 1
    require(is_vector, "this needs a vector in shared memory", "use a row of px.shared")
    require(array.dtype == vector.dtype, "the two sides' types differ", "TMA does not convert")
    require_adjacent_items(array, "TMA")
    require_adjacent_items(vector, "TMA")
    *outer, first = index if isinstance(index, tuple) else (index,)
    if is_checked() or not has_ptx():
        assert 0 <= first <= array.shape[-1] - len(vector), "TMA reaches outside the array"
        places = read_address(array, index) | shared_address(vector) | u32(_bytes_in(vector))
        assert places % CHUNK == 0, "TMA needs a vector of whole runs of 16 bytes, aligned to that"
    return array[(*outer, ...)][first:]


def _load_vector(vector: Any, array: Any, index: Any, barrier: Mbarrier) -> None:
    run, start = _run_for(vector, array, index), shared_address(vector)
    if has_ptx():
        name = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
        text = name + " [$0], [$1], $2, [$3];"
        asm(text, start, read_address(array, index), u32(_bytes_in(vector)), barrier._address)
        return
    quiet = shared_at(start, len(vector), vector.dtype, quiet=True)
    for i in unroll(range(len(vector)), by=1):
        quiet[i] = run[i]
    observe("tma_write", quiet, _bytes_in(vector), barrier._words(None))
    barrier._count(None, 0, _bytes_in(vector))


def tma_add(array: Any, index: Any, vector: Any) -> None:
    """Start adding a shared vector to `array`, along its last axis from `index` on.

    Each element is added atomically. The run must lie inside the array, and be whole aligned runs
    of 16 bytes. The waits before and after it are those of `tma_store`.
    """
    run, start = _run_for(vector, array, index), shared_address(vector)
    require(array.dtype in _SUMS, "TMA cannot add this type", "use a float, i32 or u32")
    if has_ptx():
        name = f"cp.reduce.async.bulk.global.shared::cta.bulk_group.add.{_SUMS[array.dtype]}"
        text = name + " [$0], [$1], $2; cp.async.bulk.commit_group;"
        asm(text, address(run), start, u32(_bytes_in(vector)))
        return
    quiet = shared_at(start, len(vector), vector.dtype, quiet=True)
    for i in unroll(range(len(vector)), by=1):
        atomic.add(run, i, quiet[i])
    observe("async_read", quiet, _bytes_in(vector), STORES)
    observe("commit", STORES)


def tma_store_wait(pending: Const[int] = 0, written: Const[bool] = False) -> None:
    """Wait until all but this thread's last `pending` stores have read their tiles.

    With `written`, wait until they have also reached their arrays. A block must not end before its
    tiles are read.
    """
    require_architecture("TMA", 90)
    require(pending >= 0, "`pending` cannot be negative", "use 0 to wait for all")
    if has_ptx():
        asm(f"cp.async.bulk.wait_group{'' if written else '.read'} $0;", pending)
    observe("wait", STORES, pending)


def fence_async() -> None:
    """Let TMA and wgmma see what this thread has written to shared memory."""
    require_architecture("fence_async", 90)
    if has_ptx():
        asm("fence.proxy.async.shared::cta;")
    observe("proxy_fence")
