"""From PTX to a cubin, through the driver's linker."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from pyptx.abi import architectures, target
from pyptx.abi.binary import Binary, file_version
from pyptx.abi.machine import Machine
from pyptx.compiler import Program
from pyptx.driver import api
from pyptx.driver.context import Context
from pyptx.driver.linker import Linker
from pyptx.driver.module import Module
from pyptx.driver.nvrtc import compile_cuda, require_suitable_driver
from pyptx.errors import CompileError, DriverError
from pyptx.lang.cuda.foreign_code import ForeignCode
from pyptx.runtime.devices.platform import Platform

# NVIDIA's profilers and sanitizer set these for the program that they run.
_TOOL_VARIABLES = (
    "CUDA_INJECTION64_PATH",
    "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
    "NV_SANITIZER_INJECTION_PORT_BASE",
)
_OLD_DRIVER_HINT = (
    "a launch from a kernel links libcudadevrt, and the one in the nvrtc extra needs driver 580. "
    "Update the driver; or uninstall nvidia-cuda-runtime, and set CUDA_HOME to a CUDA toolkit "
    "that is no newer than the driver"
)


class CudaPlatform(Platform):
    """PTX for `arch`, and a cubin too if there is a GPU to link it for."""

    def __init__(self, arch: str, gpu: Context | None = None) -> None:
        shared_limit = gpu.attribute("max_shared_memory_per_block_optin") if gpu else None
        machine = Machine(api.version() if gpu else None, _wants_line_info())
        super().__init__(target.cuda(arch, shared_limit), machine)
        self._gpu = gpu
        if gpu:
            self.key += f" {gpu.capability} {_driver_build()}"
        if machine.line_info:  # file names are no part of the key, so such code is not shared
            self.key += os.urandom(8).hex()

    def link(self, program: Program) -> Binary:
        binary, gpu = program.binary, self._gpu
        if gpu is None:
            return binary
        ptx, arch = binary.texts["ptx"], binary.details["arch"]
        if "pipeline" in binary.details:  # OptiX compiles it as it is loaded
            return binary._replace(code=ptx.encode())
        if not program.links and _needs_whole_program(arch):
            with suppress(DriverError):  # the linker will say what is wrong
                Module(gpu, ptx)
                return binary._replace(code=ptx.encode())
        is_verbose = "llvm" in binary.texts
        if is_verbose:  # the driver reports nothing about a text that it finds in its own cache
            ptx += f"// {os.urandom(8).hex()}\n"
        with Linker(gpu, self.machine.line_info, is_verbose, arch) as linker:
            _add_kernel(linker, ptx, program)
            if spills := re.findall(r"(\d+) bytes spill stores", linker.log):
                binary.details["spill_bytes"] = sum(map(int, spills))
            return binary._replace(code=_complete(linker, gpu, program))


def _wants_line_info() -> bool:
    by_default = "1" if any(name in os.environ for name in _TOOL_VARIABLES) else "0"
    return os.environ.get("PYPTX_LINEINFO", by_default) not in ("", "0")


def _add_kernel(linker: Linker, ptx: str, program: Program) -> None:
    try:
        linker.add(ptx, program.binary.entry)
    except CompileError as error:
        line = re.search(r"line (\d+)", linker.log)
        span = program.span_of_line(int(line[1]) if line else None)
        hint = "check the inline PTX" if span else error.hint
        raise CompileError(error.message, hint, span) from None


def _complete(linker: Linker, gpu: Context, program: Program) -> bytes:
    """Add the code that the kernel calls, and finish."""
    codes = dict.fromkeys(link.code for link in program.links)
    try:
        for code in codes:
            if code is None:
                path = _device_runtime()
                program.binary.files[path] = file_version(path)
                with open(path, "rb") as file:
                    linker.add(file.read(), "cudadevrt")
            else:
                linker.add(_linkable(code, gpu), code.filename)
        return linker.complete()
    except CompileError as error:
        hint = _OLD_DRIVER_HINT if None in codes and api.version() < 13000 else error.hint
        span = program.links[0].span if program.links else None
        raise CompileError(error.message, hint, span) from None


def _linkable(code: ForeignCode, gpu: Context) -> bytes | str:
    if code.kind != "cuda":
        data: bytes | str = code.data
        return data
    require_suitable_driver()
    flags, headers = ["-rdc=true", *code.options], dict(code.headers)
    return compile_cuda(code.data, f"sm_{gpu.capability}", headers, flags, (), code.filename).cubin


def _needs_whole_program(arch: str) -> bool:
    """The linker assembles relocatable code, in which `setmaxnreg` is ignored.

    Such a kernel is kept as PTX, and loading it once puts its cubin in the driver's own cache.
    """
    return bool(architectures.parse(arch)[1])


def _device_runtime() -> str:
    try:
        from cuda.pathfinder import find_static_lib

        return str(find_static_lib("cudadevrt"))
    except (ImportError, RuntimeError) as error:
        hint = "pip install nvidia-cuda-runtime, or set CUDA_HOME to a CUDA toolkit"
        raise CompileError(
            "a launch from a kernel needs libcudadevrt, which was not found", hint
        ) from error


def _driver_build() -> str:
    """Drivers of one CUDA release can still differ in their compiler."""
    try:
        with open("/sys/module/nvidia/version") as file:
            return file.read().strip()
    except OSError:
        return ""
