"""Random kernels must agree with CPython. FUZZ_SEEDS=first:last runs more of them."""

import os
import runpy

import numpy as np
import pytest

import pyptx as px

from .programs import THREADS, generate

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:40").split(":")))
ONCE_WRONG = [244, 246]  # a division under a mask, in a vectorised loop
SMALL, LARGE = (
    [0, 1, 5, 12, 1000, 2**31 - 1],
    [-1, -7, 2**31, -(2**31), 2**32 + 3, 2**63 - 1, -(2**63)],
)


@px.kernel(fma=False)
def run(main, out, n, m, a, grid):
    t = px.global_idx.x
    out[t] = main(t, n, m, a, grid)


@pytest.mark.parametrize("seed", sorted({*SEEDS, *ONCE_WRONG}))
def test_program(device, seed, tmp_path):
    source, twin_source = generate(seed)
    (tmp_path / "kernel.py").write_text(source)
    (tmp_path / "twin.py").write_text(twin_source)
    main, twin = (runpy.run_path(str(tmp_path / name))["main"] for name in ("kernel.py", "twin.py"))
    rng = np.random.default_rng(seed)
    dtype, step = rng.choice(["i1", "i4", "i4", "u4", "i8"]), rng.choice([1, 1, 2, -1])
    a = (rng.integers(-20, 40, 46) << rng.choice([0, 0, 26], 46)).astype(dtype)[::step]
    grid = rng.integers(-9, 99, (6, 6))
    grid = grid.T if seed % 3 == 0 else grid
    choices = [SMALL if rng.random() < 0.7 else LARGE for _ in range(2)]
    for _ in range(4):
        n, m = (values[rng.integers(len(values))] for values in choices)
        run[2, THREADS // 2](main, out := np.zeros(THREADS, np.int64), n, m, a, grid)
        assert out.tolist() == [twin(t, n, m, a, grid) for t in range(THREADS)], (n, m, source)
