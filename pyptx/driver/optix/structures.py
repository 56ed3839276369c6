"""OptiX's trees over triangles, boxes and instances. Addresses are the device's."""

from __future__ import annotations

import ctypes
import struct
from typing import NamedTuple

from pyptx.driver.optix.library import U64, Optix

ALIGN = 128  # of a tree, and of its scratch memory
INSTANCE_WORDS = 20
_INPUT_BYTES = 1032
_TRIANGLES, _BOXES, _INSTANCES = 0x2141, 0x2142, 0x2143
_THREE_F32, _THREE_U32 = 0x2121, 0x2103
_BUILD, _REFIT, _COMPACTED_SIZE = 0x2161, 0x2162, 0x2181
_MAY_REFIT, _MAY_COMPACT, _FOR_FAST_TRACES = 1, 2, 4
_NO_ANY_HIT, _ANY_HIT_ONCE = 1, 2


class Sizes(NamedTuple):
    tree: int
    scratch: int  # enough to build or to refit


class Input:
    """What one tree is built over."""

    def __init__(self, kind: int, layout: str, *fields: int, keeps: object = None) -> None:
        self.bytes = struct.pack(f"I4x{layout}", kind, *fields).ljust(_INPUT_BYTES, b"\0")
        self._keeps = keeps  # the memory that the fields point to


def _on_host(address: int, has_any_hit: bool) -> tuple[ctypes.Array[U64], int, int]:
    """OptiX wants the address of the data's address, and that of the geometry's flags."""
    words = (U64 * 2)(address, _ANY_HIT_ONCE if has_any_hit else _NO_ANY_HIT)
    return words, ctypes.addressof(words), ctypes.addressof(words) + 8


def triangles(
    vertices: int, vertex_count: int, indices: int, count: int, has_any_hit: bool, owner: object
) -> Input:
    """If `indices` is 0, each three vertices are a triangle."""
    words, data, flags = _on_host(vertices, has_any_hit)
    corners = data, vertex_count, _THREE_F32, 12
    triples = (indices, count, _THREE_U32, 12) if indices else (0, 0, 0, 0)
    return Input(_TRIANGLES, "QIII QIII QQI", *corners, *triples, 0, flags, 1, keeps=(words, owner))


def boxes(address: int, count: int, has_any_hit: bool, owner: object) -> Input:
    words, data, flags = _on_host(address, has_any_hit)
    return Input(_BOXES, "QII QI", data, count, 24, flags, 1, keeps=(words, owner))


def instances(address: int, count: int) -> Input:
    return Input(_INSTANCES, "QI", address, count)


class Builder(NamedTuple):
    """A refit needs the settings that its tree was built with."""

    optix: Optix
    may_refit: bool = False
    may_compact: bool = False

    def _options(self, operation: int) -> bytes:
        flags = _FOR_FAST_TRACES | _MAY_REFIT * self.may_refit | _MAY_COMPACT * self.may_compact
        return struct.pack("II12x", flags, operation)

    def sizes(self, input: Input) -> Sizes:
        optix, found = self.optix, (U64 * 3)()
        optix.call(
            "AccelComputeMemoryUsage", optix.handle, self._options(_BUILD), input.bytes, 1, found
        )
        return Sizes(found[0], max(found[1], found[2]))

    def build(
        self,
        stream: int,
        input: Input,
        tree: tuple[int, int],
        scratch: tuple[int, int],
        is_refit: bool = False,
        size_address: int = 0,
    ) -> int:
        """The tree's handle. `size_address` gets a u64: the bytes that it needs once compacted."""
        optix, options = self.optix, self._options(_REFIT if is_refit else _BUILD)
        wishes = (struct.pack("QI4x", size_address, _COMPACTED_SIZE), 1) if size_address else (0, 0)
        arguments = optix.handle, stream, options, input.bytes, 1, *scratch, *tree
        optix.call("AccelBuild", *arguments, handle := U64(), *wishes)
        return handle.value

    def compact(self, stream: int, handle: int, tree: tuple[int, int]) -> int:
        return self.optix.make("AccelCompact", self.optix.handle, stream, handle, *tree)
