"""From source to result: a new kernel in a running process, and a new process with a warm cache.

Each library runs in processes of its own, with empty cache folders.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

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


def measure(library: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        caches = (
            "PYPTX_CACHE_DIR",
            "CUPY_CACHE_DIR",
            "TRITON_CACHE_DIR",
            "NUMBA_CACHE_DIR",
            "CUDA_CACHE_PATH",
        )
        environment = os.environ | {name: f"{folder}/{name}" for name in caches}
        environment["PYTHONPATH"] = str(Path(__file__).parent.parent)
        environment["PYTHONPYCACHEPREFIX"] = f"{folder}/bytecode"  # as after any ordinary install
        environment.pop("PYTHONDONTWRITEBYTECODE", None)

        def run(name: str) -> list[float]:
            result = subprocess.run(
                [sys.executable, f"{folder}/{name}"],
                env=environment,
                capture_output=True,
                text=True,
            )
            assert result.returncode == 0, result.stderr
            return json.loads(result.stdout)

        Path(folder, "many.py").write_text(script(library, range(3, 19)))
        Path(folder, "one.py").write_text(script(library, range(2, 3)))
        fresh = statistics.median(run("many.py")[1:])
        return fresh, statistics.median([run("one.py")[0] for _ in range(4)][1:])


def main() -> None:
    results = {library: measure(library) for library in RECIPES}
    for library, (fresh, warm) in results.items():
        print(f"{library:11} new kernel {fresh * 1e3:6.1f} ms   warm start {warm * 1e3:6.0f} ms")
    ours = results.pop("pyptx")
    fresh, warm = (
        mine / min(theirs) for mine, *theirs in zip(ours, *results.values(), strict=True)
    )
    print(f"against the best peer: new kernel {fresh:.2f}x, warm start {warm:.2f}x")
