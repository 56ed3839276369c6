"""Runs a shader."""

from __future__ import annotations

import struct
import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pyptx.abi.binary import Binary
from pyptx.capture.spans import load_span
from pyptx.errors import LaunchError
from pyptx.runtime.devices.webgpu.adapter import Adapter, is_on_device

if TYPE_CHECKING:
    from pyptx.capture.dependencies import Dependencies
    from pyptx.runtime.devices.host_queue import HostGraph
    from pyptx.runtime.devices.webgpu.queue import WebQueue
    from pyptx.runtime.support.geometry import Extent, Geometry

_HEADER = struct.Struct("4I")
_MAX_GROUPS = 256


class WebProgram:
    def __init__(
        self,
        adapter: Adapter,
        on_launch: Callable[[WebProgram], None],
        binary: Binary,
        dependencies: Dependencies,
    ) -> None:
        self._adapter, self._on_launch = adapter, on_launch
        self._text, self._layout = binary.code.decode(), binary.details["layout"]
        self.max_threads = min(1024, self._adapter.limits["max-compute-invocations-per-workgroup"])
        self.span = load_span(binary.details["span"], dependencies)
        self.fault_sites = [load_span(x, dependencies) for x in binary.details["fault_sites"]]
        self._pipeline = lru_cache(64)(self._new_pipeline)
        self._bound: dict[tuple[Any, ...], tuple[Any, Any, Any]] = {}
        with self._adapter.calling():
            self._uniform = self._adapter.device.create_buffer(
                size=self._layout["parameter_bytes"], usage="UNIFORM|COPY_DST"
            )
        self._in_uniform = b""
        offsets = {x["name"]: x["offset"] - _HEADER.size for x in self._layout["parameters"]}
        # For each buffer: where its address is among the parameters, or memory that is always used.
        self._sources: list[Any] = []
        self.status, self.has_log = None, "<log>" in offsets
        for binding in self._layout["bindings"][1:]:
            if "data" in binding:
                memory = self._adapter.allocate(len(data := bytes.fromhex(binding["data"])))
                self._adapter.write(memory.address, data)
                self._sources.append(memory)
            elif binding["name"] == "<status>":
                self.status = self._adapter.allocate(4)
                self._sources.append(self.status)
            else:
                self._sources.append(offsets[binding["name"]])

    def suggest_threads(self, shared: int) -> int:
        return min(256, self.max_threads)

    def resident_blocks(self, threads: int, shared: int) -> int:
        raise LaunchError("WebGPU has no cooperative launches", "launch once for each phase")

    def launch(self, geometry: Geometry, parameters: bytes, queue: WebQueue) -> None:
        queue.submit(self._work(geometry, parameters))

    def update(self, graph: HostGraph, node: int, geometry: Geometry, parameters: bytes) -> None:
        graph.steps[node] = self._work(geometry, parameters)

    def _check(self, geometry: Geometry) -> None:
        limits, layout = self._adapter.limits, self._layout
        for axis, size in zip("xyz", geometry.block, strict=True):
            if size > (most := limits[f"max-compute-workgroup-size-{axis}"]):
                problem = f"WebGPU has no blocks of {size} along {axis}: the limit is {most}"
                raise LaunchError(problem, "use a smaller block")
        own = layout["shared_bytes"] + layout["shared_bytes_per_warp"] * -(-geometry.threads // 32)
        if own + geometry.shared > (most := limits["max-compute-workgroup-storage-size"]):
            problem = f"WebGPU has no room for {own + geometry.shared} bytes of shared memory"
            hint = "use smaller tiles; warp operations and divergent barriers take some too"
            raise LaunchError(f"{problem}: the limit is {most}", hint)

    def _new_pipeline(self, block: Extent, shared: int, writes_all: bool) -> tuple[Any, Any]:
        device, types = self._adapter.device, [x["type"] for x in self._layout["bindings"]]
        text = self._text
        if writes_all:
            text = text.replace("var<storage, read>", "var<storage, read_write>")
            types = [type.removeprefix("read-only-") for type in types]
        entries = [
            {"binding": i, "visibility": "COMPUTE", "buffer": {"type": type}}
            for i, type in enumerate(types)
        ]
        group = device.create_bind_group_layout(entries=entries)
        values = dict(
            zip(("block_x", "block_y", "block_z"), block, strict=True), dynamic_bytes=shared
        )
        stage = {
            "module": device.create_shader_module(code=text),
            "entry_point": self._layout["entry"],
            "constants": {name: values[name] for name in self._layout["constants"]},
        }
        layout = device.create_pipeline_layout(bind_group_layouts=[group])
        return device.create_compute_pipeline(layout=layout, compute=stage), group

    def _buffer(self, source: Any, parameters: bytes) -> Any:
        if not isinstance(source, int):
            return source.owner
        if is_on_device(address := struct.unpack_from("Q", parameters, source)[0]):
            return self._adapter.buffer_at(address)
        return self._adapter.allocate(0).owner  # an empty host array is never copied

    def _bind(self, geometry: Geometry, buffers: list[Any]) -> tuple[Any, Any]:
        """A pipeline and a bind group, which are kept until one of the buffers is dropped."""
        key, bound = (geometry.block, geometry.shared, *map(id, buffers)), self._bound
        if known := bound.get(key):
            return known[:2]
        # WebGPU lets nothing write a buffer that is also bound for reading only.
        uses = {
            (id(x), y["type"]) for x, y in zip(buffers, self._layout["bindings"][1:], strict=True)
        }
        pipeline, layout = self._pipeline(*key[:2], len(uses) > len(set(key[2:])))
        entries = [
            {"binding": i, "resource": {"buffer": buffer}}
            for i, buffer in enumerate([self._uniform, *buffers])
        ]
        group = self._adapter.device.create_bind_group(layout=layout, entries=entries)
        if len(bound) >= _MAX_GROUPS:
            bound.clear()
        watchers = [weakref.ref(x, lambda _: bound.pop(key, None)) for x in buffers]
        bound[key] = pipeline, group, watchers
        return pipeline, group

    def _work(self, geometry: Geometry, parameters: bytes) -> Callable[[], None]:
        self._check(geometry)
        adapter, (length, *rest) = self._adapter, geometry.grid
        most = adapter.limits["max-compute-workgroups-per-dimension"]
        with adapter.calling():
            pipeline, group = self._bind(
                geometry, [self._buffer(source, parameters) for source in self._sources]
            )

        def run() -> None:
            for first in range(0, length if geometry.blocks else 0, most):
                count = min(most, length - first)
                data = _HEADER.pack(0, first, length - count, 0) + parameters
                data = data.ljust(self._layout["parameter_bytes"], b"\0")
                with adapter.commands() as encoder:
                    if data != self._in_uniform:  # the queue orders this after earlier launches
                        adapter.device.queue.write_buffer(self._uniform, 0, data)
                        self._in_uniform = data
                    (step := encoder.begin_compute_pass()).set_pipeline(pipeline)
                    step.set_bind_group(0, group)
                    step.dispatch_workgroups(count, *rest)
                    step.end()
                    self._on_launch(self)

        return run
