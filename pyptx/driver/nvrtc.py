"""CUDA C++ to PTX and a cubin, by NVIDIA's run-time compiler. It needs no GPU."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyptx.driver import api
from pyptx.errors import CompileError


class CompiledCuda(NamedTuple):
    """`ptx`, `cubin`, `log`, and the mangled `symbols` of the names that were asked for."""

    ptx: str
    cubin: bytes
    log: str
    symbols: dict[str, str]  # for each of `names`, its mangled name


def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise CompileError(
            "compiling CUDA C++ needs NVRTC, which was not found", "pip install 'pyptx-jit[nvrtc]'"
        ) from error
    return nvrtc


def require_suitable_driver() -> None:
    """A driver cannot load what the NVRTC of a later major release of CUDA makes."""
    _, needed, _ = _nvrtc().nvrtcVersion()
    major, minor = api.release()
    if needed > major:
        packages = (
            f"'nvidia-cuda-{x}-cu{major}<{major}.{minor + 1}'" for x in ("nvrtc", "runtime")
        )
        raise CompileError(
            f"this NVRTC makes code for CUDA {needed}, and the driver has CUDA {major}.{minor}",
            "update the NVIDIA driver (CUDA 13 needs 580); or pip uninstall nvidia-cuda-nvrtc "
            f"nvidia-cuda-runtime, and pip install {' '.join(packages)}",
        )


def _toolkit_headers() -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    folders = (find_nvidia_header_directory(name) for name in ("cudart", "cccl"))
    return [f"-I{folder}" for folder in folders if folder]


def _label(filename: str) -> bytes:
    """A quote would end its string in the PTX, and NVRTC for Windows loses a name beyond ASCII."""
    unfit = rb'["\x80-\xff]' if sys.platform == "win32" else rb'"'
    return re.sub(unfit, lambda byte: b"%%%02X" % byte[0][0], os.fsencode(filename))


def compile_cuda(
    source: str,
    arch: str | None,
    headers: Mapping[str, str] | None = None,
    options: Sequence[str] = (),
    names: Sequence[str] = (),
    filename: str = "source.cu",
) -> CompiledCuda:
    """`headers` maps what `#include` says to text; `names` are C++ expressions such as "f<3>"."""
    nvrtc = _nvrtc()
    headers = headers or {}
    texts = [text.encode() for text in headers.values()]
    includes = [name.encode() for name in headers]
    label = _label(filename)
    status, program = nvrtc.nvrtcCreateProgram(source.encode(), label, len(texts), texts, includes)
    if status:
        raise CompileError(f"NVRTC refused this source ({status.name})", "check the headers")

    def fetch(kind: str) -> bytes:
        data = bytearray(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)[1] or 0)
        if data:
            getattr(nvrtc, f"nvrtcGet{kind}")(program, data)
        return bytes(data)

    try:
        for name in names:
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        target = [f"-arch={arch}"] if arch else []
        flags = [flag.encode() for flag in (*target, *options, *_toolkit_headers())]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        said = fetch("ProgramLog").replace(label, os.fsencode(filename))
        log = said.rstrip(b"\0").decode(errors="replace").strip()
        if status:
            raise CompileError(
                f"NVRTC could not compile {filename}:\n{log}", "fix what the log names"
            )
        symbols = {
            name: nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode() for name in names
        }
        return CompiledCuda(
            fetch("PTX").rstrip(b"\0").decode(errors="replace"), fetch("CUBIN"), log, symbols
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)
