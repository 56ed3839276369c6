"""What check=True costs on the CPU, as a multiple of the unchecked run."""

import os
import subprocess
import sys

import numpy as np

import pyptx as px
from benchmarks import timing
from benchmarks.algorithms import add, gemm_tiled
from pyptx import kernels


def times() -> None:
    rng = np.random.default_rng(0)
    a, b, c = rng.random((3, 1 << 20), np.float32)
    m, n, out = rng.random((3, 256, 256), np.float32)
    half = m.astype(np.float16)
    work = {
        "add": lambda: add.over(len(a))(a, b, c, len(a)),
        "16x16 GEMM": lambda: gemm_tiled[(16, 16), (16, 16)](m, n, out, 256),
        "sgemm": lambda: kernels.sgemm(m, n),
        "matmul": lambda: kernels.matmul(half, half),
        "sum": lambda: kernels.sum(a),
        "transpose": lambda: kernels.transpose(a.reshape(1024, -1)),
        "softmax": lambda: kernels.softmax(a.reshape(1024, -1)),
        "cumsum": lambda: kernels.cumsum(a),
        "histogram": lambda: kernels.histogram(a, 256, (0, 1)),
    }
    with px.Device("cpu"):
        for name, run in work.items():
            run()
            print(f"{name}: {timing.least_cpu_time(run, rounds=3)[0]}")


def measure(**settings: str) -> dict[str, float]:
    command = [sys.executable, "-c", "from benchmarks.checker import times; times()"]
    lines = subprocess.check_output(command, env=os.environ | settings, text=True).splitlines()
    return {name: float(time) for name, time in (line.split(": ") for line in lines)}


def main() -> None:
    checked, plain = measure(PYPTX_CHECK="1"), measure(PYPTX_CPU_THREADS="1")
    for name, time in checked.items():
        print(f"{name}: {time * 1e3:.0f} ms, {time / plain[name]:.0f}x one core")
