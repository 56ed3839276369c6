"""The barrier for all blocks of a cooperative launch."""

from __future__ import annotations

from pyptx.abi.types import u32
from pyptx.lang import atomic
from pyptx.lang.internal import block_word, give_way, grid_words
from pyptx.lang.threads import block_idx, fence, grid_dim, sync_count, sync_threads, thread_idx

ARRIVALS, FAILED = 0, 1  # the words of `grid_words()`
_PHASE = 1 << 31


def sync_grid() -> None:
    """Wait for every block, and see what they wrote. It needs `launch(..., cooperative=True)`.

    In every block, at least one thread must make the call.
    """
    words = grid_words()
    is_leader = thread_idx.x + thread_idx.y + thread_idx.z == 0
    if sync_count(is_leader) == 0:  # the first thread has exited
        atomic.store(block_word(), 0, 0, scope="block")
        sync_threads()
        is_leader = atomic.exchange(block_word(), 0, 1, scope="block") == 0
    if is_leader:
        # The blocks' shares add up to the top bit, so it flips when the last one arrives.
        others = grid_dim.x * grid_dim.y * grid_dim.z - 1
        share = _PHASE - others if block_idx.x + block_idx.y + block_idx.z == 0 else 1
        fence()
        before = atomic.add(words, ARRIVALS, u32(share))
        while not (atomic.load(words, ARRIVALS) ^ before) & _PHASE and not atomic.load(
            words, FAILED
        ):
            give_way()
        fence()
    sync_threads()
