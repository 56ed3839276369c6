"""A ring of stages that a producer fills by TMA, and that consumer warps read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pyptx.abi.types import u32
from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.cuda.barriers import Mbarrier, Mbarriers, mbarriers
from pyptx.lang.internal import require
from pyptx.lang.memory import local
from pyptx.lang.threads import cluster_size, lane_id, sync_warp


@dataclass(frozen=True)
class Pipeline:
    """Each thread keeps its own place in the ring: as the producer, and twice as a consumer."""

    stages: Const[int]
    _blocks: Const[int]
    _barriers: Mbarriers  # for each stage one that says "full", and then for each one "empty"
    _places: Any  # a stage and a parity each: to fill, to read and to release next

    def acquire(self, nbytes: Any) -> tuple[Any, Mbarrier]:
        """For one producer thread: wait for a free stage, which is full once `nbytes` have come.

        Returns the stage, and the barrier to give to `tma_load`.
        """
        stage, parity = self._advance(0)
        self._barriers[self.stages + stage].wait(parity ^ 1)
        full = self._barriers[stage]
        full.arrive(nbytes)
        return stage, full

    def wait(self) -> Any:
        """For each consumer thread: wait until the next stage is full, and return it."""
        stage, parity = self._advance(2)
        self._barriers[stage].wait(parity)
        return stage

    def release(self) -> None:
        """For each whole consumer warp: it is done with the oldest stage that it holds."""
        empty = self._barriers[self.stages + self._advance(4)[0]]
        sync_warp()
        if lane_id() < self._blocks:
            empty.arrive(rank=lane_id() if self._blocks > 1 else None, scope="block")

    def drain(self) -> None:
        """For the producer: wait until every stage is free.

        With multicast it must do so before it exits, as other blocks still signal this one.
        """
        for _ in unroll(range(self.stages), by=1):
            stage, parity = self._advance(0)
            self._barriers[self.stages + stage].wait(parity ^ 1)

    def _advance(self, at: Const[int]) -> tuple[Any, Any]:
        stage, parity = self._places[at], self._places[at + 1]
        wraps = stage == self.stages - 1
        self._places[at], self._places[at + 1] = u32(0) if wraps else stage + 1, parity ^ wraps
        return stage, parity


def pipeline(stages: Const[int], warps: Const[int], multicast: Const[bool] = False) -> Pipeline:
    """A pipeline whose stages are each read by `warps` warps. Every thread must make the call.

    With `multicast`, a stage is free only when it is so in every block of the cluster.
    """
    require(stages > 0 and warps > 0, "a pipeline needs a stage and a consumer", "use 1 or more")
    blocks = cluster_size() if multicast else 1
    barriers = mbarriers(2 * stages, (1,) * stages + (warps * blocks,) * stages)
    places = local(6, u32)  # with a list, every loop around its use would be compiled twice
    places[:] = (0,) * 6
    return Pipeline(stages, blocks, barriers, places)
