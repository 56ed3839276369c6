"""Tells kinds of GPU code apart. The driver trusts the sizes in a header, so they are checked."""

from __future__ import annotations

import struct

from pyptx.errors import CompileError

_MAGIC = {b"\x7fELF": "CUBIN", b"\x50\xed\x55\xba": "FATBINARY", b"!<ar": "LIBRARY"}
_NO_CONTENTS = frozenset({8, 0x70000007, 0x70000009, 0x7000000A, 0x70000015})  # section types


def kind_of(image: bytes) -> str:
    """The end of the driver's name for it: "CUBIN", "FATBINARY", "LIBRARY" or "PTX"."""
    kind = _MAGIC.get(image[:4], "PTX")
    try:
        is_whole = _extent(kind, image) <= len(image)
    except (struct.error, OverflowError):
        is_whole = False
    if not is_whole:
        raise CompileError(f"this {kind.lower()} is cut short or damaged", "build or copy it again")
    return kind


def _extent(kind: str, image: bytes) -> int:
    if kind == "FATBINARY":
        return int(sum(struct.unpack_from("<HQ", image, 6)))
    if kind != "CUBIN":
        return 0
    segments_at, sections_at, _, _, segment_size, segments, section_size, sections = (
        struct.unpack_from("<QQIHHHHH", image, 32)
    )
    ends = [segments_at + segments * segment_size, sections_at + sections * section_size]
    for i in range(sections):
        type, _, _, offset, size = struct.unpack_from(
            "<IQQQQ", image, sections_at + i * section_size + 4
        )
        ends.append(0 if type in _NO_CONTENTS else offset + size)
    return int(max(ends))
