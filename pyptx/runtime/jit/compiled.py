"""What `Kernel.compile` returns, and what a loaded kernel costs."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from pyptx.abi.binary import Binary
from pyptx.compiler import Job
from pyptx.errors import Error
from pyptx.runtime.devices.protocols import Program
from pyptx.runtime.support.geometry import geometry

if TYPE_CHECKING:
    from pyptx.runtime.jit.listing.advice import Advice
    from pyptx.runtime.jit.listing.render import Listing


def _needs_gpu() -> Error:
    return Error(
        "this figure needs the kernel to be loaded on a GPU",
        "without one, give `.ptx` to `ptxas -v`",
    )


class Resources:
    def __init__(self, program: Any, shared_bytes: int) -> None:
        self._program = program
        self.shared_bytes = shared_bytes  # static, for each block

    def _loaded(self) -> Any:
        if self._program is None:
            raise _needs_gpu()
        return self._program

    def _attribute(self, name: str) -> int:
        if not hasattr(self._program, "function"):
            raise _needs_gpu()
        return int(self._program.function.attribute(name))

    @property
    def registers(self) -> int:
        """For each thread."""
        return self._attribute("num_regs")

    @property
    def local_bytes(self) -> int:
        """Stack for each thread: px.local arrays that are not in registers, and spills."""
        return self._attribute("local_size_bytes")

    @property
    def max_threads(self) -> int:
        """The largest block that it can be launched with."""
        return int(self._loaded().max_threads)

    def suggest_block(self, shared: int = 0) -> int:
        """The block size that keeps the most threads resident."""
        return int(self._loaded().suggest_threads(geometry(1, 1, shared).shared))

    def resident_blocks(self, block: Any, shared: int = 0) -> int:
        """How many blocks the whole device runs at once: the limit of a cooperative launch."""
        shape = geometry(1, block, shared)
        return int(self._loaded().resident_blocks(shape.threads, shape.shared))

    def occupancy(self, block: Any, shared: int = 0) -> float:
        """The share of a multiprocessor's warps that are resident, from 0 to 1."""
        self._attribute("num_regs")
        shape = geometry(1, block, shared)
        return float(self._program.occupancy(shape.threads, shape.shared))


class Compiled(Resources):
    """One specialisation of a kernel, at each stage. The texts are for reading, and may change."""

    def __init__(self, job: Job, binary: Binary, program: Program | None) -> None:
        super().__init__(program, binary.shared_bytes)
        self.arch = job.target.arch
        self._job, self._binary = job, binary

    def show(self, stage: str | None = None, after: str | None = None) -> Listing:
        """The "ir", "llvm", "ptx" or "sass" beside its source lines, with costs and warnings.

        Print the result, or let a notebook display it. By default it is PTX; for the CPU, IR;
        and for WebGPU, "wgsl". With `after`, it is the IR as that pass of the compiler left it.
        """
        from pyptx.runtime.jit.listing.stages import listing

        return listing(self._job, stage, after)

    @property
    def advice(self) -> list[Advice]:
        """Why it may be slow on an NVIDIA GPU: source lines, each with a problem and a remedy.

        Reading this compiles the kernel again. Spills and serialised `wgmma` need ptxas.
        """
        from pyptx.runtime.jit.listing.stages import advise

        if not self._job.target.has_ptx:
            raise self._lacks("advice", "sm_90")
        return advise(self._job, self._binary.details.get("spill_bytes", 0))

    def _repr_html_(self) -> str:
        return self.show()._repr_html_()

    @property
    def ir(self) -> str:
        """pyptx's own IR."""
        return self._binary.texts["ir"]

    def _lacks(self, name: str, arch: str) -> Error:
        problem = f"this kernel was compiled for {self.arch}, so it has no `.{name}`"
        return Error(problem, f'pass arch="{arch}", which needs no GPU')

    def _text(self, name: str, arch: str) -> str:
        if name not in self._binary.texts:
            raise self._lacks(name, arch)
        return self._binary.texts[name]

    @property
    def llvm(self) -> str:
        """The LLVM IR, for CUDA and the CPU."""
        return self._text("llvm", "sm_90")

    @property
    def ptx(self) -> str:
        """The PTX, for CUDA."""
        return self._text("ptx", "sm_90")

    @property
    def wgsl(self) -> str:
        """The shader, for WebGPU. Its first line is a comment with `layout`, as JSON."""
        text = self._text("wgsl", "webgpu")
        return f"// {json.dumps(self._binary.details['layout'])}\n{text}"

    @property
    def layout(self) -> dict[str, Any]:
        """How to bind and launch `wgsl`."""
        return dict(json.loads(self.wgsl[2:].partition("\n")[0]))

    @property
    def spill_bytes(self) -> int:
        """Bytes of stores that save registers to the stack, as the assembler counts them."""
        if (count := self._binary.details.get("spill_bytes")) is None:
            if self.local_bytes:
                raise Error("the driver did not count this kernel's spills", "see `.local_bytes`")
            return 0
        return int(count)

    def __repr__(self) -> str:
        return f"<compiled kernel for {self.arch}>"
