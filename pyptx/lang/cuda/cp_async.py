"""Ampere's asynchronous copies from global to shared memory. The CPU copies at once."""

from __future__ import annotations

from typing import Any

from pyptx.abi.types import u32
from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.cuda.asm import asm
from pyptx.lang.cuda.exchange import COPIES
from pyptx.lang.internal import (
    has_ptx,
    is_checked,
    is_known,
    observe,
    read_address,
    require,
    require_architecture,
    shared_address,
    shared_at,
    space_of,
    zero_like,
)
from pyptx.lang.memory import load
from pyptx.lang.tile.shared import CHUNK, SharedTile


def require_adjacent_items(array: Any, word: Const[str] = "cp_async") -> None:
    is_adjacent = array.strides[-1] == array.itemsize or array.shape[-1] == 1
    problem = f"{word} needs adjacent items along the last axis"
    if is_known(is_adjacent):
        require(is_adjacent, problem, "transpose with `.T`")
    assert is_adjacent, problem


def cp_async(
    target_array: Any,
    index: Any,
    source: Any,
    source_index: Any,
    width: Const[int],
    count: Any = None,
) -> None:
    """Start copying `width` elements along the last axis, into a shared array or tile.

    They must make 4, 8 or 16 bytes, and both places must be aligned to that. With `count`, only
    that many are read and the rest become zero.
    """
    require_architecture("cp_async", 80)
    require(space_of(source) == "global", "the source must be an array argument", "pass it in")
    dtype = source.dtype
    nbytes = width * source.itemsize
    if isinstance(target_array, SharedTile):
        problem = "cp_async cannot fill a transposed tile"
        require(width == 1 or not target_array._is_transposed, problem, "use `.T` on both sides")
        where = target_array._address(*index)
    else:
        hint = "use px.shared or px.tile.shared"
        require(space_of(target_array) == "shared", "the target must be in shared memory", hint)
        parts = index if isinstance(index, tuple) else (index,)
        if width > 1:
            require_adjacent_items(target_array)
        where = shared_address(target_array[(*parts, ...)])
    require(target_array.dtype == dtype, "the two sides' types differ", "cp_async does not convert")
    require(nbytes in (4, 8, 16), f"cp_async cannot move {nbytes} bytes", "move 4, 8 or 16")
    if width > 1:
        require_adjacent_items(source)
    present = width if count is None else min(max(count, 0), width)
    origin = read_address(source, source_index)
    *outer, first = source_index if isinstance(source_index, tuple) else (source_index,)
    if is_checked() and present > 0:
        load(source, source_index, width, present)
    if is_checked() or not has_ptx():
        problem = f"cp_async needs both places aligned to {nbytes} bytes"
        assert (origin | where) % nbytes == 0, problem
    if has_ptx():
        name = f"cp.async.{'cg' if nbytes == CHUNK else 'ca'}.shared.global [$0], [$1], $2"
        if count is None:
            asm(name + ";", where, origin, nbytes)
        else:
            asm(name + ", $3;", where, origin, nbytes, u32(present * source.itemsize))
        return
    run = shared_at(where, width, dtype, quiet=True)
    observe("async_write", run, nbytes, COPIES)
    for i in unroll(range(width), by=1):
        run[i] = source[(*outer, first + i)] if i < present else zero_like(run[i])


def cp_async_commit() -> None:
    """Make a group of the copies that this thread has started since the last call."""
    require_architecture("cp_async", 80)
    if has_ptx():
        asm("cp.async.commit_group;")
    observe("commit", COPIES)


def cp_async_wait(pending: Const[int] = 0) -> None:
    """Wait for all but this thread's last `pending` groups. Other threads need a barrier too."""
    require_architecture("cp_async", 80)
    require(pending >= 0, "`pending` cannot be negative", "use 0 to wait for all")
    if has_ptx():
        asm("cp.async.wait_group $0;", pending)
    observe("wait", COPIES, pending)
