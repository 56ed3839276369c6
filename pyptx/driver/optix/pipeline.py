"""PTX as an OptiX pipeline, with its binding table and its stacks."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import NamedTuple

from pyptx.driver.optix.library import U64, Argument, Optix
from pyptx.driver.resource import Resource

HEADER_BYTES = 32  # a record of the table has nothing else
_RAYGEN, _MISS, _EXCEPTION, _HIT_GROUP, _CALLABLE = range(0x2421, 0x2426)
_ANY_GRAPH, _NO_INSTANCES, _ONLY_INSTANCES = 0, 1, 2
_CHECK_STACK, _CHECK_DEPTH, _ALLOW_THROWS = 1, 2, 4
_BOXES, _TRIANGLES = 1, 1 << 31

Names = Sequence[str | None]


class Settings(NamedTuple):
    parameters: str  # the name of the launch's constant memory
    payload_words: int
    attribute_words: int
    depth: int
    callable_depth: int
    checks_depth: bool
    throws: bool
    has_instances: frozenset[bool]  # for the scenes that it traces
    max_registers: int = 0


class Programs(NamedTuple):
    """By name, in the order of their records."""

    raygen: str
    exception: str
    misses: Sequence[str]
    hit_groups: Sequence[Names]  # closest-hit, any-hit and intersection
    callables: Sequence[str]


class _Stacks(NamedTuple):
    """Bytes, for each kind of program."""

    raygen: int
    miss: int
    closest_hit: int
    any_hit: int
    intersection: int
    continuation: int
    direct: int


def _text(name: str, keep: list[object]) -> int:
    keep.append(buffer := ctypes.create_string_buffer(name.encode()))
    return ctypes.addressof(buffer)


def _compile_options(settings: Settings, programs: Programs, keep: list[object]) -> bytes:
    graphs = {frozenset({False}): _NO_INSTANCES, frozenset({True}): _ONLY_INSTANCES}
    exceptions = _ALLOW_THROWS * settings.throws
    exceptions |= (_CHECK_STACK | _CHECK_DEPTH) * settings.checks_depth
    shapes = {_BOXES if intersection else _TRIANGLES for *_, intersection in programs.hit_groups}
    counts = settings.payload_words, settings.attribute_words
    graph, name = graphs.get(settings.has_instances, _ANY_GRAPH), _text(settings.parameters, keep)
    return struct.pack("IIIIIQII", False, graph, *counts, exceptions, name, sum(shapes), False)


def _release(optix: Optix, handles: list[tuple[str, int]]) -> None:
    optix.gpu.synchronize()  # OptiX does not wait for launches
    for function, handle in reversed(handles):
        optix.call(function, handle)


class Pipeline(Resource):
    def __init__(self, optix: Optix, ptx: bytes, programs: Programs, settings: Settings) -> None:
        self._optix, keep = optix, list[object]()
        self._made: list[tuple[str, int]] = []  # each with the function that destroys it
        super().__init__(optix.gpu, self._made, lambda made: _release(optix, made))
        options = _compile_options(settings, programs, keep)
        module_options = struct.pack("i36x", settings.max_registers)
        self._module = self._own("Module", module_options, options, ptx, len(ptx), 0, 0)
        self._groups: dict[tuple[int, tuple[str | None, ...]], int] = {}
        misses: Names = programs.misses or [None]  # OptiX wants one, even if nothing traces
        sections = [
            [self._group(_RAYGEN, [programs.raygen])],
            [self._group(_EXCEPTION, [programs.exception])],
            [self._group(_MISS, [name]) for name in misses],
            [self._group(_HIT_GROUP, names) for names in programs.hit_groups],
            [self._group(_CALLABLE, _as_pair(name)) for name in programs.callables],
        ]
        groups = (U64 * len(self._groups))(*self._groups.values())
        link_options = struct.pack("I", settings.depth)
        self._pipeline = self._own("Pipeline", options, link_options, groups, len(groups), 0, 0)
        self._set_stacks(settings)
        self._counts = [len(section) for section in sections]
        self.records = b"".join(self._header(group) for section in sections for group in section)

    def _own(self, what: str, *args: Argument) -> int:
        handle = self._optix.make(f"{what}Create", self._optix.handle, *args)
        self._made.append((f"{what}Destroy", handle))
        return handle

    def _group(self, kind: int, names: Names) -> int:
        if (key := (kind, tuple(names))) not in self._groups:
            keep = list[object]()
            pairs = [
                x for name in names for x in ((self._module, _text(name, keep)) if name else (0, 0))
            ]
            description = struct.pack(f"II{len(pairs)}Q", kind, 0, *pairs).ljust(56, b"\0")
            self._groups[key] = self._own("ProgramGroup", description, 1, bytes(8), 0, 0)
        return self._groups[key]

    def _header(self, group: int) -> bytes:
        self._optix.call("SbtRecordPackHeader", group, header := (U64 * (HEADER_BYTES // 8))())
        return bytes(header)

    def _set_stacks(self, settings: Settings) -> None:
        rows = []
        for group in self._groups.values():
            self._optix.call(
                "ProgramGroupGetStackSize", group, sizes := (U64 * 4)(), self._pipeline
            )
            rows.append(struct.unpack_from("7I", sizes))
        most = _Stacks(*map(max, zip(*rows, strict=True)))
        callables = settings.callable_depth * most.continuation
        each_trace = max(most.closest_hit, most.miss) + callables
        last_trace = max(each_trace, most.intersection + most.any_hit)
        traces = (settings.depth - 1) * each_trace + last_trace if settings.depth else 0
        direct, levels = (
            settings.callable_depth * most.direct,
            1 + (settings.has_instances != {False}),
        )
        total = most.raygen + callables + traces
        self._optix.call("PipelineSetStackSize", self._pipeline, direct, direct, total, levels)

    def launch(
        self, stream: int, parameters: tuple[int, int], records: int, extent: Sequence[int]
    ) -> None:
        """`parameters` is an address and a size, and `records` the address of `self.records`."""
        table, address = (
            struct.pack("QQ", records, records + HEADER_BYTES),
            records + 2 * HEADER_BYTES,
        )
        for count in self._counts[2:]:
            table += struct.pack("QII", address if count else 0, HEADER_BYTES, count)
            address += count * HEADER_BYTES
        self._optix.call("Launch", self._pipeline, stream, *parameters, table, *extent)


def _as_pair(name: str) -> Names:
    return (name, None) if name.startswith("__direct") else (None, name)
