"""Links NVIDIA's math library, one function at a time.

Reading all of libdevice takes longer than compiling a small kernel, so each function is cut out
once, with what it calls, and the cut is cached.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from pyptx.errors import CompileError, Span
from pyptx.llvm import toolchain

Memo = Callable[[str, Callable[[], bytes]], bytes]  # the bytes stored under a key, else make them


@cache
def _path() -> str:
    from cuda.pathfinder import find_bitcode_lib

    return str(find_bitcode_lib("device"))


def locate(span: Span | None) -> str:
    try:
        return _path()
    except (ImportError, RuntimeError) as error:
        raise CompileError(
            "this math function needs NVIDIA's libdevice, which was not found",
            "pip install nvidia-nvvm, or set CUDA_HOME to a CUDA toolkit",
            span,
        ) from error


@cache
def _read(path: str) -> tuple[bytes, str]:
    data = Path(path).read_bytes()
    return data, hashlib.sha256(data).hexdigest()


@cache
def _library(path: str) -> Any:
    return llvm.parse_bitcode(_read(path)[0], llvm.create_context())


def _cut(path: str, name: str, machine: Any) -> bytes:
    module = _library(path).clone()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for item in (*module.functions, *module.global_variables):
        if not item.is_declaration and item.name != name:
            item.linkage = "internal"
    toolchain.remove_unused(module, machine)
    return bytes(module.as_bitcode())


def link(module: Any, path: str, names: Iterable[str], machine: Any, memo: Memo) -> None:
    for name in names:
        key = f"libdevice {_read(path)[1]} {machine.target_data} {name}"
        bitcode = memo(key, partial(_cut, path, name, machine))
        module.link_in(llvm.parse_bitcode(bitcode, module._context))
        module.get_function(name).linkage = "internal"
