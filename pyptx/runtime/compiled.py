"""What `Kernel.compile` returns."""

from __future__ import annotations

from typing import Any

from pyptx.errors import Error
from pyptx.runtime.binary import Binary


class Compiled:
    """One specialisation of a kernel, at each stage. The texts are for reading, and may change."""

    def __init__(self, arch: str, binary: Binary, program: Any) -> None:
        self.arch = arch
        self._binary = binary
        self._program = program

    @property
    def ir(self) -> str:
        return self._binary.texts["ir"]

    @property
    def llvm(self) -> str:
        return self._binary.texts["llvm"]

    @property
    def ptx(self) -> str:
        if "ptx" not in self._binary.texts:
            raise Error(
                "this kernel was compiled for the CPU", 'pass arch="sm_90", which needs no GPU'
            )
        return self._binary.texts["ptx"]

    @property
    def shared_bytes(self) -> int:
        """Static shared memory for each block."""
        return self._binary.shared_bytes

    @property
    def registers(self) -> int:
        """For each thread."""
        return self._attribute("num_regs")

    @property
    def local_bytes(self) -> int:
        """Stack for each thread: px.local arrays that are not in registers, and spills."""
        return self._attribute("local_size_bytes")

    def _attribute(self, name: str) -> int:
        if not hasattr(self._program, "function"):
            raise Error(
                f"this figure needs a GPU, and the kernel was compiled for {self.arch} without one",
                "give `.ptx` to `ptxas -v`",
            )
        return int(self._program.function.attribute(name))

    def __repr__(self) -> str:
        return f"<compiled kernel for {self.arch}>"
