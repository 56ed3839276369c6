"""NVIDIA's offline tools. Nothing needs them but listings and the cubins in bundles."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pyptx.errors import CompileError, Error

INSTALL_HINT = (
    "pip install nvidia-cuda-nvcc nvidia-cuda-nvdisasm, or put a CUDA toolkit on the PATH"
)


class Assembly(NamedTuple):
    cubin: bytes
    registers: int
    stack_bytes: int
    spill_bytes: int
    notes: list[str]  # on lost performance


@cache
def find(name: str) -> str | None:
    folders = [str(path) for entry in sys.path for path in Path(entry).glob("nvidia/*/bin")]
    folders += [
        os.environ.get("PATH", ""),
        os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin"),
    ]
    return shutil.which(name, path=os.pathsep.join(folders))


def _run(name: str, data: bytes, *args: str) -> tuple[str, bytes]:
    """What the tool prints about the file `input`, and the file `output`."""
    if (tool := find(name)) is None:
        raise Error(f"`{name}` was not found", INSTALL_HINT)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "input").write_bytes(data)
        command = [os.path.abspath(tool), *args, "input"]
        result = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace"
        )
        if result.returncode:
            raise CompileError(f"{name} failed:\n{result.stderr.strip()}", "check any inline PTX")
        output = Path(folder, "output")
        return result.stdout + result.stderr, output.read_bytes() if output.exists() else b""


def assemble(ptx: str, arch: str, *flags: str) -> Assembly:
    log, cubin = _run("ptxas", ptx.encode(), "-v", f"-arch={arch}", "-o", "output", *flags)
    registers, stack, spills = (
        max(map(int, re.findall(rf"(\d+) {what}", log)), default=0)
        for what in ("registers", "bytes stack frame", "bytes spill stores")
    )
    return Assembly(cubin, registers, stack, spills, re.findall(r"Performance Loss: (.*)", log))


def disassemble(cubin: bytes) -> str:
    return _run("nvdisasm", cubin, "--print-code", "--print-line-info")[0]
