"""From a module to PTX, and through the driver's linker to a cubin."""

from __future__ import annotations

import copy
import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from pyptx.driver import api
from pyptx.driver.context import Context
from pyptx.driver.linker import Linker
from pyptx.driver.module import Module
from pyptx.driver.nvrtc import compile_cuda, require_suitable_driver
from pyptx.errors import CompileError, DriverError
from pyptx.ir import nodes, ops
from pyptx.lang.signature import Target
from pyptx.nvptx import architectures
from pyptx.runtime import store
from pyptx.runtime.binary import Binary, file_version
from pyptx.runtime.devices.base import Output

if TYPE_CHECKING:
    from pyptx.frontend.dependencies import Dependencies
    from pyptx.nvptx.compiler import Ptx

STACK_BYTES = 8 << 10  # for each thread that the GPU can hold, so it adds up to gigabytes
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


class CudaCompiler:
    """Makes PTX for `arch`, and a cubin too if there is a GPU to link it for."""

    def __init__(self, arch: str, gpu: Context | None = None) -> None:
        limit = architectures.ARCHITECTURES[architectures.capability(arch)].shared_bytes
        if gpu:
            limit = gpu.attribute("max_shared_memory_per_block_optin")
        self._gpu = gpu
        self._driver_version = api.version() if gpu else None
        by_default = "1" if any(name in os.environ for name in _TOOL_VARIABLES) else "0"
        self._line_info = os.environ.get("PYPTX_LINEINFO", by_default) not in ("", "0")
        self.target = Target("cuda", arch, limit, STACK_BYTES)
        driver = gpu and (gpu.capability, self._driver_version, _driver_build())
        # File names are no part of the cache's key, so code that holds them is not shared.
        self.key = f"{self.target} {driver} {self._line_info and os.urandom(8).hex()}"

    def compile(self, module: nodes.Module, dependencies: Dependencies, with_texts: bool) -> Output:
        from pyptx.nvptx.compiler import compile_ptx

        ptx = compile_ptx(
            module, self.target.arch, self._driver_version, store.memo, with_texts, self._line_info
        )
        texts = {"ptx": ptx.text} | ({"llvm": ptx.llvm} if with_texts else {})
        files = {ptx.libdevice: file_version(ptx.libdevice)} if ptx.libdevice else {}
        calls = [op for op in module.walk() if op.spec is ops.LAUNCH or "code" in op.attrs]
        details = {"hosted_shared": ptx.hosted_shared, "arch": ptx.arch, "is_whole": not calls}
        output = Output(b"", ptx.entry, details, texts, files)
        if self._gpu and not calls and _needs_whole_program(ptx.arch):
            with suppress(DriverError):  # the linker will say what is wrong
                Module(self._gpu, ptx.text)
                return output._replace(code=ptx.text.encode())
        return self._link(self._gpu, calls, ptx, output) if self._gpu else output

    def before_linking(self) -> CudaCompiler:
        other = copy.copy(self)
        other._gpu, other.key = None, f"{self.key} unlinked"
        return other

    def link(self, binary: Binary) -> Binary | None:
        if not (self._gpu and binary.details["is_whole"]):
            return None
        text = binary.texts["ptx"]
        if _needs_whole_program(binary.details["arch"]):
            Module(self._gpu, text)
            return binary._replace(code=text.encode())
        with Linker(self._gpu, self._line_info, arch=binary.details["arch"]) as linker:
            linker.add(text, binary.entry)
            return binary._replace(code=linker.complete())

    def _link(self, gpu: Context, calls: list[nodes.Op], ptx: Ptx, output: Output) -> Output:
        verbose = "llvm" in output.texts
        # The driver reports nothing about a text that it finds in its own cache.
        unique = f"// {os.urandom(8).hex()}\n" * verbose
        with Linker(gpu, self._line_info, verbose, ptx.arch) as linker:
            try:
                linker.add(ptx.text + unique, ptx.entry)
            except CompileError as error:
                line = re.search(r"line (\d+)", linker.log)
                span = ptx.asm_at(int(line[1])) if line else next(iter(ptx.asm_spans), None)
                raise CompileError(
                    error.message, "check the inline PTX" if span else error.hint, span
                ) from None
            if spills := re.findall(r"(\d+) bytes spill stores", linker.log):
                output.details["spill_bytes"] = sum(map(int, spills))
            try:
                for code in dict.fromkeys(op.attrs.get("code") for op in calls):
                    if code is None:
                        path = _device_runtime()
                        output.files[path] = file_version(path)
                        with open(path, "rb") as file:
                            linker.add(file.read(), "cudadevrt")
                    elif code.kind == "cuda":
                        require_suitable_driver()
                        flags = ["-rdc=true", *code.options]
                        built = compile_cuda(
                            code.data,
                            f"sm_{gpu.capability}",
                            dict(code.headers),
                            flags,
                            (),
                            code.filename,
                        )
                        linker.add(built.cubin, code.filename)
                    else:
                        linker.add(code.data, code.filename)
                return output._replace(code=linker.complete())
            except CompileError as error:
                hint = error.hint
                if api.version() < 13000 and any(op.spec is ops.LAUNCH for op in calls):
                    hint = _OLD_DRIVER_HINT
                raise CompileError(error.message, hint, calls[0].span if calls else None) from None


def _needs_whole_program(arch: str) -> bool:
    """The linker assembles relocatable code, in which `setmaxnreg` is ignored.

    Such a kernel is kept as PTX, and loading it once puts its cubin in the driver's own cache.
    """
    return arch.endswith("a")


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
