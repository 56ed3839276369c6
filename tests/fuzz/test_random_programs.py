"""Random kernels must agree with CPython, optimised or not. FUZZ_SEEDS=first:last runs more."""

import os
import runpy

import numpy as np
import pytest
from support import costly

import pyptx as px

from .programs import BLOCK, RICH, THREADS, generate

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", f"{RICH - 10}:{RICH + 25}").split(":")))
ONCE_WRONG = [244, 246]  # a division under a mask, in a vectorised loop
ONCE_WRONG += [43207, 43661, 43755]  # faults of ptxas; see tests/nvptx/test_workarounds.py
SMALL, LARGE = (
    [0, 1, 5, 12, 1000, 2**31 - 1],
    [-1, -7, 2**31, -(2**31), 2**32 + 3, 2**63 - 1, -(2**63)],
)


def body(thread, out, n, m, a, grid, tally):
    t = px.global_idx.x
    out[t] = thread(t, n, m, a, grid, px.shared(BLOCK, px.i64), tally)


KERNELS = [px.kernel(body, fma=False, optimize=optimize) for optimize in (True, False)]


def in_cpython(thread, first, *args, tally):
    """One block. Each `yield` names a collective, and gives this thread's value for it."""
    board, answers = np.zeros(BLOCK, np.int64), [None] * BLOCK
    threads = [thread(first + i, *args, board, tally) for i in range(BLOCK)]
    while True:
        steps = [resume(*pair) for pair in zip(threads, answers, strict=True)]
        name, values = steps[0][0], np.array([value for _, value in steps], np.int64)
        if name == "return":
            return values.tolist()
        result = values.cumsum() if name == "scan" else getattr(values, name or "sum")()
        answers = np.broadcast_to(result, BLOCK).tolist()


def resume(thread, answer):
    try:
        return thread.send(answer)
    except StopIteration as stop:
        return "return", stop.value


def check_program(seed, folder):
    source, twin_source = generate(seed)
    (folder / f"kernel{seed}.py").write_text(source)
    (folder / f"twin{seed}.py").write_text(twin_source)
    thread, twin = (runpy.run_path(f"{folder}/{x}{seed}.py")["thread"] for x in ("kernel", "twin"))
    rng = np.random.default_rng(seed)
    dtype, step = rng.choice(["i1", "i4", "i4", "u4", "i8"]), rng.choice([1, 1, 2, -1])
    a = (rng.integers(-20, 40, 46) << rng.choice([0, 0, 26], 46)).astype(dtype)[::step]
    grid = rng.integers(-9, 99, (6, 6))
    grid = grid.T if seed % 3 == 0 else grid
    choices = [SMALL if rng.random() < 0.7 else LARGE for _ in range(2)]
    for _ in range(4):
        args = *(values[rng.integers(len(values))] for values in choices), a, grid
        tally = np.ones((4, 5), ["i2", "u4", "i8", "u1", "i4"][seed % 5])
        with np.errstate(all="ignore"):
            blocks = [in_cpython(twin, t, *args, tally=tally) for t in range(0, THREADS, BLOCK)]
        for kernel in KERNELS:
            out, found = np.zeros((THREADS // BLOCK, BLOCK), np.int64), np.ones_like(tally)
            kernel[len(out), BLOCK](thread, out.reshape(-1), *args, found)
            assert (out.tolist(), found.tolist()) == (blocks, tally.tolist()), (args[:2], source)


@pytest.mark.webgpu_needs("f64", "64-bit atomics")
@pytest.mark.parametrize(
    "seed",
    [
        costly(seed, on=["webgpu"]) if seed % 7 and "FUZZ_SEEDS" not in os.environ else seed
        for seed in sorted({*SEEDS, *ONCE_WRONG})
    ],
)
def test_program(device, seed, tmp_path):
    check_program(seed, tmp_path)
