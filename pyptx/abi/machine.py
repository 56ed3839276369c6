"""What one installation adds to a target. It shapes the code, but no kernel can ask about it."""

from __future__ import annotations

from typing import NamedTuple


class Adapter(NamedTuple):
    """What a WebGPU adapter has. The defaults are those of a browser."""

    f64: bool = False
    wide_atomics: bool = False
    storage_buffers: int = 8
    cuts_loops: bool = False  # an old llvmpipe ends all loops after 65,535 iterations
    # Of loops and branches. From 14 on, NVIDIA's driver 580 gives wrong results in threads that
    # left a loop early; the functions in library.wgsl may add two.
    max_nesting: int = 11


class Machine(NamedTuple):
    """The defaults are for no device in particular."""

    driver_version: int | None = None  # of CUDA, as 1000 * major + 10 * minor
    line_info: bool = False  # whether GPU code carries Python's files and lines
    processor: tuple[str, str] = ("", "")  # its name and features, as LLVM spells them
    adapter: Adapter = Adapter()
