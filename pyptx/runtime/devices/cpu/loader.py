"""Links a compiled kernel into this process."""

from __future__ import annotations

import itertools
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from pyptx.abi import host
from pyptx.errors import InternalError

_library_numbers = itertools.count()


@cache
def host_processor() -> tuple[str, str]:
    """The processor's name and features, as LLVM spells them."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@cache
def _jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # LLVM's older linker maps each section by itself, and aborts if two land over 2 GiB apart.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def _link(object_file: bytes, *symbols: str) -> Any:
    builder = llvm.JITLibraryBuilder().add_object_img(object_file).add_current_process()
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
