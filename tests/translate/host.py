"""The oracle where there is no GPU: the host's C++ compiler."""

import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

needs_compiler = pytest.mark.skipif(
    not (shutil.which("g++") and sys.platform == "linux"), reason="needs g++ on Linux"
)


def build(folder, code, names, *flags):
    """A function that launches kernel number i: (i, grid, block, NumPy arrays and integers)."""
    launches = "".join(f"if (i == {i}) launch({x}, shape, args);" for i, x in enumerate(names))
    entry = f'extern "C" void run(int i, unsigned *shape, char **args) {{ {launches} }}'
    (folder / "all.cpp").write_text(f"{code}\n{entry}\n")
    header = Path(__file__).with_name("host.h")
    options = "-std=c++17", "-w", "-fPIC", "-fno-strict-aliasing", "-include", header
    subprocess.run(["g++", *options, *flags, "-c", "all.cpp"], cwd=folder, check=True)
    subprocess.run(
        ["g++", "-shared", "-Wl,-Bsymbolic", "all.o", "-o", "all.so"], cwd=folder, check=True
    )
    library = ctypes.CDLL(folder / "all.so")

    def run(i, grid, block, *args):
        words = [x.ctypes.data if isinstance(x, np.ndarray) else int(x) for x in args]
        library.run(i, (ctypes.c_uint * 4)(*grid, *block), (ctypes.c_long * len(words))(*words))

    return run
