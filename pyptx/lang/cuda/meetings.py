"""Waiting for other warps on a GPU, in a kernel whose threads can fail.

The hardware would wait for ever for a thread that has ended, so such a kernel counts arrivals in a
word of shared memory instead. A warp that learns of a failure marks the word as broken. Then either
all the warps of a meeting go on, or all of them end.
"""

from __future__ import annotations

from typing import Any

from pyptx.abi.types import i32, u32
from pyptx.lang import warp
from pyptx.lang.bits import ffs, popcount
from pyptx.lang.compile_time import Const
from pyptx.lang.cuda.asm import asm
from pyptx.lang.internal import (
    anyone_failed,
    can_fail,
    has_ptx,
    meeting_words,
    shared_address,
    stop_after_failure,
)
from pyptx.lang.threads import (
    WARP_SIZE,
    WARPGROUP_SIZE,
    WARPGROUP_WARPS,
    lane_id,
    sync_warp,
    warp_id,
)

# After a word for each named barrier: each warpgroup's meeting, how many more registers it has than
# its share, and how many are spare.
_WARPGROUPS, _EXTRA_REGISTERS, _SPARE_REGISTERS, _WORDS = 16, 24, 32, 36
_ARRIVALS, _BROKEN, _OPENING = 0x7FFF, 1 << 15, 1 << 16  # the fields of a word
TRIES_PER_LOOK = 64  # looking for a failure reads the host's memory, which is slow


def _address(word: Any) -> Any:
    return u32(shared_address(meeting_words(_WORDS)) + 4 * u32(word))


def _load(address: Any) -> Any:
    return asm("ld.acquire.cta.shared.u32 $0, [$1];", address, returns=u32)


def _replace(address: Any, old: Any, new: Any) -> Any:
    text = "atom.acq_rel.cta.shared.cas.b32 $0, [$1], $2, $3;"
    return asm(text, address, old, u32(new), returns=u32) == old


def _arrive(address: Any, count: Any, threads: Const[int]) -> Any:
    """The word as it was before."""
    while not (old := _load(address)) & _BROKEN:
        is_last = (old & _ARRIVALS) + count == threads
        if _replace(address, old, old - (old & _ARRIVALS) + _OPENING if is_last else old + count):
            break
    return old


def _opens(address: Any, before: Any) -> Any:
    tries = u32(0)
    while (now := _load(address)) // _OPENING == before // _OPENING:
        if now & _BROKEN:
            return False
        tries = u32(tries + 1)
        if tries % TRIES_PER_LOOK == 0 and anyone_failed():
            _replace(address, now, now | _BROKEN)
    return True


def meet(number: Any, threads: Const[int], wait: Const[bool], by_lanes: Const[bool]) -> None:
    """A warp counts as 32 threads, or `by_lanes` as those of its own that have not ended."""
    address = _address(number)
    sync_warp()
    lanes = warp.ballot(True)
    is_open = True
    if lane_id() == ffs(lanes) - 1:
        before = _arrive(address, u32(popcount(lanes) if by_lanes else WARP_SIZE), threads)
        if wait:
            is_open = _opens(address, before)
    sync_warp()
    if not warp.all(is_open):
        stop_after_failure()


def gather_warpgroup() -> None:
    """End this thread, if one that the next instruction would wait for has failed."""
    if has_ptx() and can_fail():
        meet(_WARPGROUPS + warp_id() // WARPGROUP_WARPS, WARPGROUP_SIZE, wait=True, by_lanes=True)


def reserve_registers(extra: Const[int]) -> None:
    """Wait, as the hardware will, until other warpgroups have given up enough; or end."""
    if extra < 0:  # nobody may count on these before all four warps are here to give them up
        gather_warpgroup()
    if warp_id() % WARPGROUP_WARPS == 0 and lane_id() == 0:
        own = _address(_EXTRA_REGISTERS + warp_id() // WARPGROUP_WARPS)
        spare = _address(_SPARE_REGISTERS)
        before = _load(own)
        _replace(own, before, extra % (1 << 32))
        wanted = extra - i32(before)
        while (left := i32(_load(spare))) < wanted or not _replace(spare, u32(left), left - wanted):
            stop_after_failure()
    if extra >= 0:
        gather_warpgroup()
