"""Barriers for some of a block's threads and for asynchronous copies, and warps' roles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pyptx.abi.types import bool as bool_
from pyptx.abi.types import i32, u32, u64
from pyptx.lang import memory, warp
from pyptx.lang.compile_time import Const
from pyptx.lang.cuda.asm import asm
from pyptx.lang.cuda.exchange import converge
from pyptx.lang.cuda.meetings import TRIES_PER_LOOK, meet, reserve_registers
from pyptx.lang.internal import (
    can_fail,
    has_ptx,
    is_known,
    model_state,
    observe,
    peer,
    register_share,
    require,
    require_architecture,
    shared_address,
    shared_at,
    stop_after_failure,
    wait_while,
)
from pyptx.lang.threads import (
    WARP_SIZE,
    WARPGROUP_WARPS,
    cluster_size,
    lane_id,
    sync_cluster,
    sync_threads,
    thread_idx,
    warp_id,
)

_SCOPES = {"block": "cta", "cluster": "cluster"}
_MAX_ARRIVALS = (1 << 15) - 1
_MAX_THREADS = 1024
_BARRIERS = 16  # that a block has

# The CPU keeps an mbarrier in two words. The first has the phase in bit 0, the arrivals that a
# phase needs above that, and those that this one still needs from bit 16. The second counts bytes.
_PENDING = 16


@dataclass(frozen=True)
class Mbarrier:
    """A barrier in shared memory. A phase ends when its arrivals and its bytes have all come."""

    _address: u32

    def arrive(self, nbytes: Any = 0, rank: Any = None, scope: Const[str | None] = None) -> None:
        """Count one arrival, and add `nbytes` to what TMA must deliver in this phase.

        With `rank`, it is that block's barrier. `scope` says who may then see this thread's
        earlier writes: "block", or "cluster", which is the default with `rank`.
        """
        scope = scope or ("block" if rank is None else "cluster")
        order = f"release.{_scope(scope)}"
        if not has_ptx():
            observe("release", self._words(rank))
            self._count(rank, 1, -i32(nbytes))
            return
        where = self._address
        space = "cta"
        if rank is not None and cluster_size() > 1:
            text = "mapa.shared::cluster.u32 $0, $1, $2;"
            where = asm(text, where, u32(rank), returns=u32, pure=True)
            space = "cluster"
        if is_known(nbytes) and nbytes == 0:
            asm(f"mbarrier.arrive.{order}.shared::{space}.b64 _, [$0];", where)
        else:
            text = f"mbarrier.arrive.expect_tx.{order}.shared::{space}.b64 _, [$0], $1;"
            asm(text, where, u32(nbytes))

    def wait(self, parity: Any, scope: Const[str] = "block") -> None:
        """Wait until a phase of this parity has ended. The first is even; the one before it, odd.

        To see what another block's threads wrote before they arrived, `scope` is "cluster".
        """
        order = f"acquire.{_scope(scope)}"
        if has_ptx():
            text = f"mbarrier.try_wait.parity.{order}.shared::cta.b64 done, [$0], $1;"
            if can_fail():
                _try_until(text.replace("done, [$0], $1", "$0, [$1], $2"), self._address, parity)
                return
            loop = "{ .reg .pred done; again${:uid}: " + text + " @!done bra again${:uid}; }"
            asm(loop, self._address, u32(parity) & 1)
            return
        words = self._words(None)
        while words[0] & 1 == u32(parity) & 1:
            wait_while(words, words[0])
        observe("acquire", words)

    def _words(self, rank: Any) -> Any:
        words = shared_at(self._address, 2, u32, quiet=True)
        return words if rank is None else peer(words, rank)

    def _initialize(self, arrivals: Const[int]) -> None:
        hint = f"use 1 to {_MAX_ARRIVALS}"
        require(0 < arrivals <= _MAX_ARRIVALS, f"a phase cannot need {arrivals} arrivals", hint)
        if has_ptx():
            asm("mbarrier.init.shared::cta.b64 [$0], $1;", self._address, arrivals)
        else:
            self._words(None)[:] = arrivals << 1 | arrivals << _PENDING, 0

    def _count(self, rank: Any, arrivals: Any, delivered: Any) -> None:
        words = self._words(rank)
        assert words[0] >> _PENDING >= arrivals, "more arrivals than this mbarrier's phase expects"
        words[0] -= arrivals << _PENDING
        words[1] += u32(delivered)
        if words[0] >> _PENDING == 0 and words[1] == 0:
            words[0] = words[0] ^ 1 | words[0] >> 1 << _PENDING


@dataclass(frozen=True)
class Mbarriers:
    _count: Const[int]
    _address: u32

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, i: Any) -> Mbarrier:
        if is_known(i):
            require(0 <= i < self._count, f"there is no mbarrier {i}", "count from 0")
        return Mbarrier(u32(self._address + 8 * u32(i)))


def _try_until(text: Const[str], address: Any, parity: Any) -> None:
    tries = u32(0)
    while not asm(text, address, u32(parity) & 1, returns=bool_):
        tries = u32(tries + 1)
        if tries % TRIES_PER_LOOK == 0:
            stop_after_failure()


def _scope(scope: Const[str]) -> str:
    require(scope in _SCOPES, f"`scope` cannot be {scope!r}", 'use "block" or "cluster"')
    return _SCOPES[scope]


def mbarriers(count: Const[int], arrivals: Const[Any] = 1) -> Mbarriers:
    """`count` new mbarriers, whose phases need `arrivals`; a tuple gives that for each.

    Every thread of the cluster must make the call, which waits until all can use them.
    """
    require_architecture("an mbarrier", 90)
    barriers = Mbarriers(count, shared_address(memory.shared(count, u64)))
    each = arrivals if isinstance(arrivals, tuple) else (arrivals,) * count
    require(len(each) == count, f"`arrivals` needs {count} items", "give one for each barrier")
    if thread_idx.x + thread_idx.y + thread_idx.z == 0:
        for i, number in enumerate(each):
            barriers[i]._initialize(number)
        if has_ptx():
            asm("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;")
    if has_ptx() and cluster_size() > 1:  # much cheaper than releasing all memory
        sync_threads()
        asm("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;")
    else:
        sync_cluster()
    return barriers


def named_barrier(number: Any, threads: Const[int], wait: Const[bool] = True) -> None:
    """Arrive at barrier 1 to 15, which opens when `threads` have. Whole warps must make the call.

    With `wait=False`, this warp only counts as having come.
    """
    if is_known(number):
        hint = "use 1 to 15; 0 is sync_threads"
        require(0 < number < _BARRIERS, f"there is no barrier {number}", hint)
    hint = "use a multiple of 32, up to 1024"
    is_whole_warps = threads % WARP_SIZE == 0 and 0 < threads <= _MAX_THREADS
    require(is_whole_warps, f"{threads} threads cannot meet", hint)
    if has_ptx() and can_fail():
        meet(number & (_BARRIERS - 1), threads, wait, by_lanes=False)
        return
    if has_ptx():
        asm(f"bar.{'sync' if wait else 'arrive'} $0, $1;", u32(number), threads)
        return
    assert 0 < number < _BARRIERS, "a named barrier's number must be 1 to 15"
    converge()
    word = model_state("barriers")[number:]  # the arrivals, under a count of the openings
    opening = word[0] >> 16
    observe("release", word)
    word[0] += 1
    if word[0] & 0xFFFF == threads:
        word[0] = opening + 1 << 16
    while wait and word[0] >> 16 == opening:
        wait_while(word, word[0])
    if wait:
        observe("acquire", word)


def elect_one() -> Any:
    """True in one lane, the same at each call. The whole warp must make the call."""
    if has_ptx():
        require_architecture("elect_one", 90)
        return asm("elect.sync _|$0, 0xffffffff;", returns=bool_)
    converge()
    return lane_id() == 0


def warpgroup_id() -> int:
    """The number of this thread's four warps in the block. The whole warp must make the call.

    The assembler knows that it is the same in all lanes, so it can use uniform registers.
    """
    return int(warp.shuffle(i32(warp_id() // WARPGROUP_WARPS), 0) & 7)


def set_max_registers(count: Const[int]) -> None:
    """Give up registers, or wait to get more. The whole warpgroup must make the call.

    The kernel needs `max_threads` and `min_blocks`; each thread starts with an even share.
    """
    require_architecture("set_max_registers", 90, 90)
    hint = "use @px.kernel(max_threads=..., min_blocks=1)"
    require(register_share() is not None, "set_max_registers needs launch bounds", hint)
    hint = "use a multiple of 8 from 24 to 256"
    require(count % 8 == 0 and 24 <= count <= 256, f"a thread cannot have {count} registers", hint)
    if has_ptx() and can_fail():
        reserve_registers(count - register_share())
    if has_ptx():
        asm(
            f"setmaxnreg.{'inc' if count > register_share() else 'dec'}.sync.aligned.u32 $0;", count
        )
