"""Links a compiled kernel into this process."""

from __future__ import annotations

import ctypes
import itertools
import struct
import sys
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from pyptx.abi import host
from pyptx.errors import InternalError

_library_numbers = itertools.count()
_ELF_SYMBOL = struct.Struct("<I2xH16x")  # where its name starts, and the section that defines it
_ELSEWHERE_ON_WINDOWS = {
    "__chkstk": ("ntdll", "__chkstk"),  # for frames larger than a page
    "sched_yield": ("kernel32", "SwitchToThread"),
    # For processors without SSE4.1. Kernels never change the rounding mode.
    "roundeven": ("ucrtbase", "rint"),
    "roundevenf": ("ucrtbase", "rintf"),
}


@cache
def host_processor() -> tuple[str, str]:
    """The processor's name and features, as LLVM spells them."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@cache
def _jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # LLVM's older linker maps each section by itself, and aborts if two land over 2 GiB apart.
    # Windows has only that one, so code for Windows is compiled to reach any distance.
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32", suppress_errors=True)


def imported_names(object_file: bytes) -> list[str]:
    """The symbols that an ELF file uses and does not define."""
    parsed = llvm.ObjectFileRef.from_data(object_file)
    sections = {section.name(): section.data() for section in parsed.sections()}
    names, symbols = sections[b".strtab"], _ELF_SYMBOL.iter_unpack(sections[b".symtab"])
    starts = [start for start, section in symbols if start and not section]
    return [names[start : names.index(0, start)].decode() for start in starts]


def _address_on_windows(name: str) -> int:
    """Several DLLs of a process have a `sin` or a `malloc`, and LLVM would take any of them."""
    library, symbol = _ELSEWHERE_ON_WINDOWS.get(name, ("ucrtbase", name))
    try:
        return ctypes.cast(ctypes.CDLL(library)[symbol], ctypes.c_void_p).value or 0
    except AttributeError:
        raise InternalError(f"the kernel needs `{name}`, which Windows' C library lacks") from None


def _link(object_file: bytes, *symbols: str) -> Any:
    builder = llvm.JITLibraryBuilder().add_object_img(object_file)
    if sys.platform == "win32":
        for name in imported_names(object_file):
            builder.import_symbol(name, _address_on_windows(name))
    else:
        builder.add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    try:
        return builder.link(_jit(), f"kernel{next(_library_numbers)}")
    except RuntimeError as error:
        raise InternalError(f"could not link the kernel into this process: {error}") from error


class LoadedKernel:
    def __init__(self, object_file: bytes) -> None:
        self._library = _link(object_file, "run", "frame_size")
        self.run = host.Run(self._library["run"])
        self.frame_size: int = host.FrameSize(self._library["frame_size"])()


class LoadedFunction:
    def __init__(self, object_file: bytes) -> None:
        self._library = _link(object_file, "entry")
        self.address: int = self._library["entry"]
