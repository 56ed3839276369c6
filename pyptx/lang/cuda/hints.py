"""Hints for the caches. They change no result."""

from __future__ import annotations

from typing import Any

from pyptx.abi.types import u32, u64
from pyptx.lang.compile_time import target
from pyptx.lang.cuda.asm import asm
from pyptx.lang.cuda.cp_async import require_adjacent_items
from pyptx.lang.internal import (
    has_architecture,
    has_ptx,
    is_checked,
    is_differentiated,
    read_address,
    require,
    space_of,
)
from pyptx.lang.memory import load
from pyptx.lang.tile.shared import CHUNK

_WORDS = CHUNK // 4


def prefetch(array: Any, index: Any, count: Any = None) -> None:
    """Start bringing the line of global memory that holds `array[index]` into the L2 cache.

    From sm_90 on, `count` asks for that many adjacent elements, in one instruction.
    """
    require(space_of(array) == "global", "prefetch needs an array argument", "pass it in")
    if not has_ptx():
        return
    start = read_address(array, index)
    if count is None or not has_architecture(90):
        asm("prefetch.global.L2 [$0];", start)
    elif (nbytes := max(count, 0) * array.itemsize // CHUNK * CHUNK) > 0:
        asm("cp.async.bulk.prefetch.L2.global [$0], $1;", start // CHUNK * CHUNK, u32(nbytes))


def load_once(array: Any, index: Any) -> tuple[Any, ...]:
    """The four u32 from `array[index]` on, which start at 16 bytes. Caches drop them first.

    That suits weights that stream past. For another type, pass `array.view(px.u32)`.
    """
    require(space_of(array) == "global", "load_once needs an array argument", "pass it in")
    require(array.dtype == u32, "load_once reads u32", "pass `array.view(px.u32)`")
    require_adjacent_items(array, "load_once")
    if target.kind == "cpu" and not is_differentiated():
        assert read_address(array, index) % CHUNK == 0, "load_once must start at 16 bytes"
    if is_checked() or is_differentiated() or not has_architecture(80):
        words: tuple[Any, ...] = load(array, index, _WORDS, aligned=True)
        return words
    policy = asm("createpolicy.fractional.L2::evict_first.b64 $0, 1.0;", returns=u64, pure=True)
    text = "ld.global.L1::no_allocate.L2::cache_hint.v4.b32 {$0, $1, $2, $3}, [$4], $5;"
    return tuple(asm(text, read_address(array, index), policy, returns=(u32,) * _WORDS))
