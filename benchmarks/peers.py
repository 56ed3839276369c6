"""Vector addition as each peer writes it."""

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
