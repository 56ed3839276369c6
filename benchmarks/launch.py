"""Host time for one launch of a small kernel, with every check."""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import cupy
import numpy as np
import torch

import pyptx as px
from benchmarks import algorithms, timing
from benchmarks.algorithms import add
from benchmarks.peers import ADD_IN_CUDA, add_in_numba, add_in_triton

N, COUNT = 1024, 500  # fewer launches than the driver's queue holds, so none waits for the GPU
LOOP = """
extern "C" int launch_many(float* a, float* b, float* c, int n, int count) {
    for (int i = 0; i < count; i++) add<<<4, 256>>>(a, b, c, n);
    return cudaGetLastError();
}"""


def build_loop() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "loop.cu").write_text(ADD_IN_CUDA + LOOP)
        command = f"nvcc -O3 -arch={px.Device().arch} -shared -Xcompiler -fPIC loop.cu -o loop.so"
        subprocess.run(command.split(), cwd=folder, check=True)
        return ctypes.CDLL(f"{folder}/loop.so")


def build_bundle() -> px.Bundle:
    with tempfile.TemporaryDirectory() as folder:
        signature = "add(Array[f32, 1], Array[f32, 1], Array[f32, 1], int)"
        options = ["--arch", px.Device().arch, "-k", signature, "-o", f"{folder}/add.pxb"]
        command = [sys.executable, "-m", "pyptx", "build", algorithms.__file__, *options]
        subprocess.run(command, check=True, capture_output=True)
        return px.load_bundle(f"{folder}/add.pxb")


def main() -> None:
    a, b, c = tensors = [torch.rand(N, device="cuda") for _ in range(3)]
    x, y, z = (px.asarray(t) for t in tensors)
    in_cupy, raw = [cupy.asarray(t) for t in tensors], cupy.RawKernel(ADD_IN_CUDA, "add")
    numba_add, as_numba = add_in_numba()
    in_numba, triton_add, loop, n = (
        [as_numba(t) for t in tensors],
        add_in_triton(),
        build_loop(),
        np.int32(N),
    )
    tuned = px.autotune({"block": [256]}, grid=lambda n, block: -(-n // block))(add)
    bundled = build_bundle()["add"]
    pointers = [ctypes.c_void_p(t.data_ptr()) for t in tensors]
    rivals = {
        "pyptx": lambda: add[4, 256](x, y, z, N),
        "pyptx, torch tensors": lambda: add[4, 256](a, b, c, N),
        "pyptx, .over(n)": lambda: add.over(N)(x, y, z, N),
        "pyptx, a keyword": lambda: add[4, 256](x, y, z, n=N),
        "pyptx, CuPy arrays": lambda: add[4, 256](*in_cupy, N),
        "pyptx, tuned": lambda: tuned(x, y, z, N),
        "pyptx, from a bundle": lambda: bundled[4, 256](x, y, z, N),
        "CuPy": lambda: raw((4,), (256,), (*in_cupy, n)),
        "Triton": lambda: triton_add[(4,)](a, b, c, N),
        "numba-cuda": lambda: numba_add[4, 256](*in_numba, N),
    }
    for name, run in {"C++": lambda: loop.launch_many(*pointers, N, 1), **rivals}.items():
        for _ in range(40):
            c.zero_()
            run()
            assert torch.equal(c, a + b), name
    for name, run in rivals.items():
        many = (
            lambda: loop.launch_many(*pointers, N, COUNT),
            lambda run=run: [run() for _ in range(COUNT)],
        )
        base, time = (
            t / COUNT for t in timing.on_host(*many, rounds=25, between=torch.cuda.synchronize)
        )
        print(f"{name:22} {time * 1e6:6.2f} us   C++ {base * 1e6:.2f} us   {time / base:.2f}x")
