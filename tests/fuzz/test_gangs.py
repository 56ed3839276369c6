"""Both ways of running a block on the CPU must agree. FUZZ_SEEDS=first:last runs more programs."""

import os
import runpy

import numpy as np
import pytest
from support import gang_size, without_wide_vectors

import pyptx as px

from .gangs import MAX_THREADS, ROWS, SLOTS, generate
from .test_random_programs import LARGE, SMALL

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:12").split(":")))
BLOCKS = [(128,), (45,), (1,), (64, 2), (32, 2, 2), (17,), (96,)]
RAGGED_BLOCKS = [(20, 3), (5, 4, 3)]  # in which a warp spans several rows


@pytest.mark.parametrize("seed", SEEDS)
def test_gangs_agree_with_threads(cpu, seed, tmp_path, monkeypatch):
    (path := tmp_path / f"gangs{seed}.py").write_text(source := generate(seed))
    body, rng = runpy.run_path(str(path))["body"], np.random.default_rng(seed)
    if seed % 3 == 0:
        without_wide_vectors(monkeypatch)
    in_gangs, by_thread = (px.kernel(body, fma=False, optimize=x) for x in (True, False))
    dtype, numbers = rng.choice(["i1", "i2", "i4", "i4", "i8"]), LARGE if seed % 4 == 0 else SMALL
    inputs = (
        rng.integers(-20, 40, 46),
        rng.integers(-9, 99, (6, 6)),
        rng.integers(-99, 99, 400).astype(dtype),
    )
    for block in BLOCKS + RAGGED_BLOCKS * (seed % 5 == 0):
        n, m = (numbers[i] for i in rng.integers(len(numbers), size=2))
        results = []
        for kernel in (in_gangs, by_thread):
            out, tally = np.zeros(2 * MAX_THREADS, np.int64), np.zeros(5, np.int32)
            marks = np.zeros((2, ROWS, SLOTS * MAX_THREADS), dtype)
            kernel[2, block](*(args := (out, marks, n, m, *inputs, tally)))
            results.append([x.tolist() for x in (out, marks, tally)])
        assert results[0] == results[1], (block, n, m, source)
    assert gang_size(by_thread, *args) == 1
    assert gang_size(in_gangs, *args) > 1, source
