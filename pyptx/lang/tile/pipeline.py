"""A ring of stages that a producer fills by TMA, and that consumer warps read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pyptx.abi.types import u32
from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.cuda.barriers import Mbarrier, Mbarriers, mbarriers
from pyptx.lang.internal import require
from pyptx.lang.memory import local
from pyptx.lang.threads import cluster_size, lane_id, sync_warp

if TYPE_CHECKING:
    from pyptx import Array

# Where in `_places` each of a thread's three places starts. One is a stage, and then a parity.
_TO_FILL, _TO_READ, _TO_RELEASE = 0, 2, 4
_PLACE_WORDS = 6


@dataclass(frozen=True)
class Pipeline:
    """Each thread keeps its own place in the ring: as the producer, and twice as a consumer."""

    stages: Const[int]
    _blocks: Const[int]
    _barriers: Mbarriers  # for each stage one that says "full", and then for each one "empty"
    _places: Array

    def acquire(self, nbytes: int) -> tuple[int, Mbarrier]:
        """For one producer thread: wait for a free stage, which is full once `nbytes` have come.

        Returns the stage, and the barrier to give to `tma_load`.
        """
        stage = self._wait_for_free_stage()
        full = self._barriers[stage]
        full.arrive(nbytes)
        return stage, full

    def wait(self) -> int:
        """For each consumer thread: wait until the next stage is full, and return it."""
        stage, parity = self._advance(_TO_READ)
        self._barriers[stage].wait(parity)
        return stage

    def release(self) -> None:
        """For each whole consumer warp: it is done with the oldest stage that it holds."""
        stage, _ = self._advance(_TO_RELEASE)
        empty = self._barriers[self.stages + stage]
        sync_warp()
        if lane_id() < self._blocks:  # a lane tells each block
            empty.arrive(rank=lane_id() if self._blocks > 1 else None, scope="block")

    def drain(self) -> None:
        """For the producer: wait until every stage is free.

        With multicast it must do so before it exits, as other blocks still signal this one.
        """
        for _ in unroll(range(self.stages), by=1):
            self._wait_for_free_stage()

    def _wait_for_free_stage(self) -> int:
        stage, parity = self._advance(_TO_FILL)
        # This waits for the lap before. In the first lap, a new barrier counts that as ended.
        self._barriers[self.stages + stage].wait(parity ^ 1)
        return stage

    def _advance(self, at: Const[int]) -> tuple[int, int]:
        """Step on from a place, and return it. The parity flips with each lap of the ring."""
        stage, parity = self._places[at], self._places[at + 1]
        wraps = stage == self.stages - 1
        next_stage = u32(0) if wraps else stage + 1
        next_parity = parity ^ wraps
        self._places[at], self._places[at + 1] = next_stage, next_parity
        return stage, parity


def pipeline(stages: Const[int], warps: Const[int], multicast: Const[bool] = False) -> Pipeline:
    """A pipeline whose stages are each read by `warps` warps. Every thread must make the call.

    With `multicast`, a stage is free only when it is so in every block of the cluster.
    """
    require(stages > 0 and warps > 0, "a pipeline needs a stage and a consumer", "use 1 or more")
    blocks = cluster_size() if multicast else 1
    arrivals_for_full = (1,) * stages
    arrivals_for_empty = (warps * blocks,) * stages
    barriers = mbarriers(2 * stages, arrivals_for_full + arrivals_for_empty)
    # With a list, every loop around its use would be compiled twice.
    places = local(_PLACE_WORDS, u32)
    places[:] = (0,) * _PLACE_WORDS
    return Pipeline(stages, blocks, barriers, places)
