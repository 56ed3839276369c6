"""A raygen function that is loaded into OptiX."""

from __future__ import annotations

import os
import struct
import warnings
from functools import cache

import numpy as np

from pyptx.abi.binary import Binary
from pyptx.abi.signature import MAX_THREADS
from pyptx.driver.context import Context
from pyptx.driver.optix import pipeline
from pyptx.driver.optix.library import Optix
from pyptx.driver.stream import Stream
from pyptx.errors import CompileError, DriverError, LaunchError, OutOfMemoryError
from pyptx.ir.programs import MAX_TRACE_SITES, PARAMETERS, Pipeline
from pyptx.runtime.support import store
from pyptx.runtime.support.geometry import Geometry

_USUAL_THREADS = 256


@cache
def _opened(gpu: Context) -> Optix | DriverError:
    try:
        return Optix(gpu, store.folder_for("optix"))
    except DriverError as error:
        return error


def optix_on(gpu: Context) -> Optix:
    if os.environ.get("PYPTX_OPTIX") == "0":
        raise DriverError("OptiX is turned off", "unset PYPTX_OPTIX")
    if isinstance(found := _opened(gpu), DriverError):
        raise DriverError(found.message, found.hint)
    return found


def is_usable(gpu: Context | None) -> bool:
    if gpu is None or os.environ.get("PYPTX_OPTIX") == "0":
        return False
    return isinstance(_opened(gpu), Optix)


def is_chosen(gpu: Context | None) -> bool:
    """For a launch. A GPU that has to do without it is told so."""
    if gpu and os.environ.get("PYPTX_OPTIX") != "0" and not is_usable(gpu):
        _warn_once(gpu)
    return is_usable(gpu)


@cache
def _warn_once(gpu: Context) -> None:
    reason = getattr(_opened(gpu), "message", "")
    message = (
        f"pyptx is tracing rays with its own BVH: {reason}. Set PYPTX_OPTIX=0 to silence this."
    )
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def refuse_to_capture(queue: Stream) -> None:
    """A graph accepts OptiX's launches, but its replays then trace nothing."""
    if queue.capture or queue.is_capturing:
        hint = "an ordinary kernel can, with scene.closest; or set PYPTX_OPTIX=0"
        raise LaunchError("work for OptiX cannot be in a graph", hint)


def _hit_groups(described: Pipeline) -> list[pipeline.Names]:
    """A row for each kind of geometry, and a column for each site. Rays reach none of the rest."""
    sites = described.hit_groups
    rows = range(max(map(len, sites), default=0))
    return [
        sites[site][kind] if site < len(sites) and kind < len(sites[site]) else sites[0][0]
        for kind in rows
        for site in range(MAX_TRACE_SITES)
    ]


class OptixProgram:
    max_threads = MAX_THREADS

    def __init__(self, gpu: Context, binary: Binary) -> None:
        described = Pipeline(*binary.details["pipeline"])
        programs = pipeline.Programs(
            described.raygen,
            described.exception,
            described.misses,
            _hit_groups(described),
            described.callables,
        )
        settings = pipeline.Settings(
            PARAMETERS,
            described.payload_words,
            described.attribute_words,
            described.depth,
            described.tables,
            described.may_go_deeper,
            described.throws,
            frozenset(described.has_instances),
            described.max_registers,
        )
        try:
            self._pipeline = pipeline.Pipeline(optix_on(gpu), binary.code, programs, settings)
        except OutOfMemoryError:
            raise
        except DriverError as error:
            hint = "check any inline PTX; PYPTX_OPTIX=0 runs it without OptiX"
            raise CompileError(error.message, hint) from None
        self._gpu, self._extent_offset = gpu, described.extent_offset

    def suggest_threads(self, shared: int) -> int:
        return _USUAL_THREADS  # OptiX takes no notice

    def resident_blocks(self, threads: int, shared: int) -> int:
        return 0

    def launch(self, geometry: Geometry, parameters: bytes, queue: Stream) -> None:
        """The table travels with the parameters, and so lives as long as a launch needs it."""
        refuse_to_capture(queue)
        records = self._pipeline.records
        data, extent = (
            records + parameters,
            struct.unpack_from("3i", parameters, self._extent_offset),
        )
        memory = self._gpu.pool.allocate(len(data), queue)
        source = np.frombuffer(data, np.uint8).ctypes.data
        self._gpu.call("cuMemcpyAsync", memory.address, source, len(data), queue.handle)
        given = memory.address + len(records), len(parameters)
        self._pipeline.launch(queue.handle, given, memory.address, extent)

    def update(self, graph: object, node: object, geometry: Geometry, parameters: bytes) -> None:
        raise AssertionError("no graph has a launch through OptiX")
