"""Vector addition and a matrix product, as each peer writes it."""

import warnings
from typing import Any

import numpy as np

ADD_IN_CUDA = """
extern "C" __global__ void add(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}"""


def add_in_numba() -> tuple[Any, Any]:
    np.row_stack = np.vstack  # numba-cuda 0.30 predates NumPy 2.5
    from numba import cuda

    warnings.filterwarnings("ignore", ".*Grid size")

    @cuda.jit
    def add(a, b, c, n):
        i = cuda.grid(1)
        if i < n:
            c[i] = a[i] + b[i]

    return add, lambda tensor: cuda.as_cuda_array(tensor, sync=False)


def add_in_triton() -> Any:
    global tl  # Triton finds names among a function's globals
    import triton
    import triton.language as tl

    @triton.jit
    def add(a, b, c, n):
        i = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(c + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)

    return add


def matmul_in_triton() -> Any:
    """For square, contiguous matrices of whole tiles."""
    global tl
    import triton
    import triton.language as tl

    @triton.jit
    def multiply(a, b, c, n):
        rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
        columns = tl.program_id(1) * 256 + tl.arange(0, 256)[None, :]
        depths, sums = tl.arange(0, 64), tl.zeros((128, 256), tl.float32)
        for k in range(0, n, 64):
            left = tl.load(a + rows * n + k + depths[None, :])
            sums = tl.dot(left, tl.load(b + (k + depths[:, None]) * n + columns), sums)
        tl.store(c + rows * n + columns, sums)

    def launch(a: Any, b: Any, c: Any) -> None:
        multiply[len(a) // 128, len(a) // 256](a, b, c, len(a), num_warps=8, num_stages=3)

    return launch
