"""From source to result: a new kernel in a running process, and a new process with a warm cache.

Each library runs in processes of its own, with empty cache folders.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

# For each library: its import, making arrays, a kernel that depends on K, its launch, the result.
RECIPES = {
    "pyptx": (
        "import pyptx as px",
        "a, b = px.asarray(host), px.asarray(host)",
        "@px.kernel\ndef f(a, b, n):\n    i = px.global_idx.x\n    if i < n:\n        b[i] = "
        "a[i] * K + 1",
        "f[4, 256](a, b, 1024); result = b.numpy()",
    ),
    "CuPy": (
        "import cupy",
        "a, b = cupy.asarray(host), cupy.asarray(host)",
        'f = cupy.RawKernel(\'extern "C" __global__ void f(float* a, float* b, int n) {'
        " int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) b[i] = a[i] * K + 1; }', 'f')",
        "f((4,), (256,), (a, b, np.int32(1024))); result = b.get()",
    ),
    "Triton": (
        "import torch, triton, triton.language as tl",
        "a, b = torch.from_numpy(host).cuda(), torch.from_numpy(host).cuda()",
        "@triton.jit\ndef f(a, b, n):\n    i = tl.program_id(0) * 256 + tl.arange(0, 256)\n"
        "    tl.store(b + i, tl.load(a + i, i < n) * K + 1, i < n)",
        "f[(4,)](a, b, 1024); result = b.cpu().numpy()",
    ),
    "numba-cuda": (
        "np.row_stack = np.vstack; from numba import cuda",
        "a, b = cuda.to_device(host), cuda.to_device(host)",
        "@cuda.jit(cache=True)\ndef f(a, b, n):\n    i = cuda.grid(1)\n    if i < n:\n        "
        "b[i] = a[i] * K + 1",
        "f[4, 256](a, b, 1024); result = b.copy_to_host()",
    ),
}
MATMULS = {
    "pyptx": "from pyptx.kernels import matmul",
    "Triton": "from benchmarks.peers import matmul_in_triton; matmul = matmul_in_triton()",
}
MATMUL = """
import time, torch
{}
times = []
for dtype in (torch.bfloat16, torch.float16):
    a, c = (torch.ones(4096, 4096, dtype=dtype, device="cuda") for _ in range(2))
    torch.cuda.synchronize()
    start = time.perf_counter()
    matmul(a, a, c)
    torch.cuda.synchronize()
    times.append(time.perf_counter() - start)
    assert (c == 4096).all()
print(times)
"""
BYTECODE = tempfile.TemporaryDirectory()  # kept between runs, as after any ordinary install
START = """
import ctypes, time
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
times, start = [], time.perf_counter()
import numpy as np
host = np.arange(1024, dtype=np.float32)
"""
END_OF_KERNEL = (
    "times.append(time.perf_counter() - start)\nassert (result == host * K + 1).all()\nstart = "
    "time.perf_counter()"
)


def script(library: str, factors: range) -> str:
    imports, arrays, *kernel = RECIPES[library]
    kernels = ["\n".join([*kernel, END_OF_KERNEL]).replace("* K", f"* {k}") for k in factors]
    return "\n".join([START, imports, arrays, *kernels, "print(times)"])


@contextmanager
def empty_caches() -> Iterator[Callable[[str], list[float]]]:
    """Gives a function that runs a script in a new process, and returns the times it prints."""
    with tempfile.TemporaryDirectory() as folder:
        caches = [f"{name}_CACHE_DIR" for name in ("PYPTX", "CUPY", "TRITON", "NUMBA")]
        environment = os.environ | {
            name: f"{folder}/{name}" for name in [*caches, "CUDA_CACHE_PATH"]
        }
        environment["PYTHONPATH"] = str(Path(__file__).parent.parent)
        environment["PYTHONPYCACHEPREFIX"] = BYTECODE.name
        environment.pop("PYTHONDONTWRITEBYTECODE", None)

        def run(source: str) -> list[float]:
            if not (path := Path(folder, f"script{len(source)}.py")).exists():
                path.write_text(source)
            command = [sys.executable, path]
            result = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
            return json.loads(result.stdout)

        yield run


def measure(library: str) -> tuple[float, float, float]:
    """A process's first kernel with its imports, each later one, and a start with a full cache."""
    with empty_caches() as run:
        later = statistics.median(run(script(library, range(3, 19)))[1:])
        first, *warm = (run(script(library, range(2, 3)))[0] for _ in range(4))
    return first, later, statistics.median(warm)


def matmul() -> None:
    """The first call, in a process that has compiled nothing, and then that for another type."""

    def once(setup: str) -> list[float]:
        with empty_caches() as run:
            return run(MATMUL.format(setup))

    rounds = [[once(setup) for setup in MATMULS.values()] for _ in range(4)][1:]
    for library, (first, second) in zip(MATMULS, np.median(rounds, 0), strict=True):
        print(f"{library:11} first matmul {first:.2f} s   the next {second:.2f} s")


def main() -> None:
    results = {library: measure(library) for library in RECIPES}
    for library, times in results.items():
        text = "first kernel {:6.0f} ms   a later one {:6.1f} ms   warm start {:6.0f} ms"
        print(f"{library:11}", text.format(*(time * 1e3 for time in times)))
    ours = results.pop("pyptx")
    first, later, warm = (
        mine / min(theirs) for mine, *theirs in zip(ours, *results.values(), strict=True)
    )
    print(f"against the best peer: first {first:.2f}x, later {later:.2f}x, warm start {warm:.2f}x")
    matmul()
