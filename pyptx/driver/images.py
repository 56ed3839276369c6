"""Tells kinds of GPU code apart. The driver trusts the sizes in a header, so they are checked."""

from __future__ import annotations

import struct

from pyptx.errors import CompileError

_MAGIC = {b"\x7fELF": "CUBIN", b"\x50\xed\x55\xba": "FATBINARY", b"!<ar": "LIBRARY"}
_NO_CONTENTS = frozenset({8, 0x70000007, 0x70000009, 0x7000000A, 0x70000015})  # section types
_FATBINARY_SIZES = struct.Struct("<6xHQ")  # of the header, and of what follows it
# Where the tables of segments and of sections start; then each one's entry size and count.
_ELF_HEADER = struct.Struct("<32xQQ6xHHHH")
_ELF_SECTION = struct.Struct("<4xI16xQQ")  # its type, offset and size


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
        return int(sum(_FATBINARY_SIZES.unpack_from(image)))
    if kind != "CUBIN":
        return 0
    header = _ELF_HEADER.unpack_from(image)
    segments_at, sections_at, segment_size, segments, section_size, sections = header
    ends = [segments_at + segments * segment_size, sections_at + sections * section_size]
    for i in range(sections):
        type, offset, size = _ELF_SECTION.unpack_from(image, sections_at + i * section_size)
        ends.append(0 if type in _NO_CONTENTS else offset + size)
    return int(max(ends))
