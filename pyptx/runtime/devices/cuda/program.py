"""A kernel that is loaded on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyptx.abi.signature import TensorMap
from pyptx.driver import api, stream
from pyptx.driver.graph import Graph
from pyptx.driver.module import Function
from pyptx.driver.tensor_map import encode
from pyptx.errors import LaunchError, OutOfMemoryError
from pyptx.runtime.devices import tensor_maps
from pyptx.runtime.support.geometry import Geometry

_DRIVER_FOR_OVERLAP = 12030  # older ones cannot capture such a launch in a graph


class CudaProgram:
    def __init__(
        self,
        function: Function,
        hosted_shared: int = 0,
        maps: Sequence[Any] = (),
        starts_early: bool = False,
    ) -> None:
        self.function = function
        self.hosted_shared = hosted_shared
        self.starts_early = starts_early and api.version() >= _DRIVER_FOR_OVERLAP
        self.max_threads = function.attribute("max_threads_per_block")
        self._gpu = function.module.context
        self.allowed_shared = function.attribute("max_dynamic_shared_size_bytes")
        self._suggestions: dict[int, int] = {}
        # Where a tensor map lies among the parameters depends on the architecture.
        places = function.parameters()[-len(maps) :] if maps else []
        self.tensor_maps = [(at, TensorMap(*x)) for (at, _), x in zip(places, maps, strict=True)]

    def _with_maps(self, parameters: bytes) -> bytes:
        for offset, spec in self.tensor_maps:
            described = tensor_maps.describe(spec, tensor_maps.fields_in(spec, parameters))
            parameters = parameters.ljust(offset, b"\0") + encode(self._gpu, *described)
        return parameters

    def allow_shared(self, shared: int) -> int:
        total = shared + self.hosted_shared
        if total > self.allowed_shared:
            self.function.set_attribute("max_dynamic_shared_size_bytes", total)
            self.allowed_shared = total
        return total

    def _blocks_each(self, threads: int, shared: int) -> int:
        static = self.function.attribute("shared_size_bytes") + self.hosted_shared
        if static + shared > self._gpu.attribute("max_shared_memory_per_block_optin"):
            return 0
        return self.function.blocks_per_multiprocessor(threads, self.allow_shared(shared))

    def resident_blocks(self, threads: int, shared: int) -> int:
        return self._blocks_each(threads, shared) * self._gpu.attribute("multiprocessor_count")

    def occupancy(self, threads: int, shared: int) -> float:
        resident = self._blocks_each(threads, shared) * -(-threads // 32) * 32
        return resident / self._gpu.attribute("max_threads_per_multiprocessor")

    def suggest_threads(self, shared: int) -> int:
        """The block size that keeps the most threads resident; of equals, the nearest to 256."""
        if shared not in self._suggestions:
            sizes = [n for n in (256, 128, 512, 64, 1024, 32) if n <= self.max_threads]
            best = max(
                sizes, key=lambda n: n * self._blocks_each(n, shared), default=self.max_threads
            )
            self._suggestions[shared] = best
        return self._suggestions[shared]

    def launch(self, geometry: Geometry, parameters: bytes, queue: stream.Stream) -> None:
        grid, block, shared, cluster, cooperative, *_ = geometry
        if cluster != (1, 1, 1) and self._gpu.capability < 90:
            raise LaunchError(
                "clusters need compute capability 9.0 or later", "launch without `cluster=`"
            )
        settings = self.allow_shared(shared), cluster, cooperative
        is_early = self.starts_early and not cooperative
        try:
            self.function.launch(
                grid, block, self._with_maps(parameters), queue, *settings, is_early
            )
        except OutOfMemoryError as error:
            error.hint = (
                f"the GPU reserves {self.function.attribute('local_size_bytes')} bytes of local "
                "memory for each thread that it can hold: free some arrays, make px.local arrays "
                "smaller, or for a gradient lower @px.kernel(max_turns=...)"
            )
            raise

    def update(self, graph: Graph, node: Any, geometry: Geometry, parameters: bytes) -> None:
        graph.update(
            node,
            self.function,
            geometry.grid,
            geometry.block,
            self._with_maps(parameters),
            self.allow_shared(geometry.shared),
        )
