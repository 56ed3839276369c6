"""Memory that the processor may run. It is never freed."""

from __future__ import annotations

import ctypes
import mmap
import sys
from ctypes import c_size_t, c_void_p

_COMMIT_AND_RESERVE, _READ_WRITE, _EXECUTE_READ = 0x3000, 0x04, 0x20  # for Windows
_mappings: list[object] = []


def executable_copy(code: bytes) -> int | None:
    """The address of a copy of `code`, unless this system forbids making one."""
    size = c_size_t(len(code))
    if sys.platform == "win32":
        system, before = ctypes.WinDLL("kernel32"), ctypes.c_uint32()
        system.VirtualAlloc.restype = c_void_p
        address: int | None = system.VirtualAlloc(None, size, _COMMIT_AND_RESERVE, _READ_WRITE)
        if not address:
            return None
        ctypes.memmove(address, code, len(code))
        failed = not system.VirtualProtect(
            c_void_p(address), size, _EXECUTE_READ, ctypes.byref(before)
        )
    else:
        pages = mmap.mmap(-1, len(code), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        pages.write(code)
        _mappings.append(start := ctypes.c_char.from_buffer(pages))
        address, access = ctypes.addressof(start), mmap.PROT_READ | mmap.PROT_EXEC
        # On Arm, Linux updates the instruction cache when a page first becomes executable.
        failed = ctypes.CDLL(None).mprotect(c_void_p(address), size, access)
    return None if failed else address
