"""Which GPUs pyptx targets, and which PTX version suits a GPU and a driver."""

from __future__ import annotations

from typing import NamedTuple

from pyptx.errors import CompileError, DriverError


class Architecture(NamedTuple):
    first_ptx: int  # as 10 * major + minor
    shared_bytes: int  # the most that one block can have
    threads: int  # that a multiprocessor holds
    blocks: int


ARCHITECTURES = {
    75: Architecture(63, 64 << 10, 1024, 16),
    80: Architecture(70, 163 << 10, 2048, 32),
    86: Architecture(71, 99 << 10, 1536, 16),
    87: Architecture(74, 163 << 10, 1536, 16),
    89: Architecture(78, 99 << 10, 1536, 24),
    90: Architecture(78, 227 << 10, 2048, 32),
    100: Architecture(86, 227 << 10, 2048, 32),
    103: Architecture(88, 227 << 10, 2048, 32),
    110: Architecture(90, 227 << 10, 1536, 24),
    120: Architecture(87, 99 << 10, 1536, 24),
    121: Architecture(88, 99 << 10, 1536, 24),
}
MAX_STATIC_SHARED = 48 << 10


class _Release(NamedTuple):
    cuda: int  # as 1000 * major + 10 * minor
    driver: int  # the first that supports it
    ptx: int  # the newest that it reads


# Those that changed the PTX version.
_RELEASES = (
    _Release(12000, 525, 80),
    _Release(12010, 530, 81),
    _Release(12020, 535, 82),
    _Release(12030, 545, 83),
    _Release(12040, 550, 84),
    _Release(12050, 555, 85),
    _Release(12070, 565, 86),
    _Release(12080, 570, 87),
    _Release(12090, 575, 88),
    _Release(13000, 580, 90),
)


_FIRST_WITH_VARIANT = {"": 0, "a": 90, "f": 100}
_FIRST_PTX_WITH_FAMILIES = 88
_NAMES = {
    f"sm_{number}{variant}": (number, variant)
    for number in ARCHITECTURES
    for variant, first in _FIRST_WITH_VARIANT.items()
    if number >= first
}


def parse(arch: str) -> tuple[int, str]:
    """The compute capability and the variant: 90 and "a" for "sm_90a"."""
    if not isinstance(arch, str) or arch not in _NAMES:
        raise CompileError(
            f"unknown architecture {arch!r}", f"use 'cpu', 'webgpu' or one of {', '.join(_NAMES)}"
        )
    return _NAMES[arch]


def capability(arch: str) -> int:
    return parse(arch)[0]


def architecture_for(device_capability: int) -> str:
    """The newest architecture whose PTX runs on a GPU of this compute capability."""
    usable = [n for n in ARCHITECTURES if n <= device_capability]
    if not usable:
        raise DriverError(
            f"this GPU has compute capability {device_capability / 10}; pyptx needs 7.5 or later",
            "set PYPTX_DEVICE=cpu to run kernels on the CPU",
        )
    return f"sm_{max(usable)}"


def ptx_version(arch: str, driver_version: int | None) -> int:
    """The driver's PTX version, or the oldest that serves if it is absent or predates `arch`."""
    oldest = max(ARCHITECTURES[capability(arch)].first_ptx, _RELEASES[0].ptx)
    if parse(arch)[1] == "f":
        oldest = max(oldest, _FIRST_PTX_WITH_FAMILIES)
    readable = [release.ptx for release in _RELEASES if release.cuda <= (driver_version or 0)]
    return max([oldest, *readable])


def first_driver(ptx: int) -> int:
    """The oldest driver that reads this PTX version."""
    return next(release.driver for release in _RELEASES if release.ptx >= ptx)


def occupancy(arch: str, threads: int, registers: int, shared_bytes: int) -> float:
    """The share of a multiprocessor's warps that such blocks fill, by the published limits."""
    limits, warps = ARCHITECTURES[capability(arch)], -(-threads // 32)
    reserved = 1024 if capability(arch) >= 80 else 0  # for each block
    by_registers = 16384 // (-(-max(registers, 1) // 8) * 256) * 4 // warps
    by_shared = (limits.shared_bytes + reserved) // max(-(-shared_bytes // 128) * 128 + reserved, 1)
    blocks = min(limits.blocks, limits.threads // 32 // warps, by_registers, by_shared)
    return blocks * warps * 32 / limits.threads
