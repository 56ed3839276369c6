"""Derivatives of random kernels must agree with dual numbers. FUZZ_SEEDS=first:last runs more."""

import os
import runpy

import numpy as np
import pytest
from support import model_a_gpu

import pyptx as px

from .gradients import LENGTH, ORACLE_NAMES, WIDTH, Dual, PlainWriter, Writer, run_oracle

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "4:8").split(":")))
BLOCKS = 2


def parts(duals, name):
    return [np.vectorize(lambda x: getattr(Dual.of(x), name))(np.array(x)) for x in duals]


@pytest.mark.webgpu_needs("f64", "64-bit atomics")
@pytest.mark.thorough("webgpu")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_gradients(device, seed, tmp_path, monkeypatch):
    is_plain = seed % 4 == 2
    if device.kind == "cpu" and seed % 3 != 1:
        model_a_gpu(device, monkeypatch, 70)  # whose warps merge their additions
    writer, rng = (PlainWriter if is_plain else Writer)(seed), np.random.default_rng(seed)
    (source, for_oracle), threads = writer.sources(), writer.threads
    (path := tmp_path / "program.py").write_text(source)
    is_checked = device.kind == "cpu" and seed % 8 == 7
    kernel = px.kernel(runpy.run_path(str(path))["program"], check=is_checked)
    counts = rng.integers(0, 4, rng.integers(1, 4)).tolist()

    def step(table, state, out, sums, count):
        kernel[BLOCKS, threads](table, state, out, sums, count)

    def function(table, state, out, sums):
        out = px.zeros_like(out) if is_plain else out
        for count in counts:
            (px.checkpoint(step) if seed % 3 == 0 else step)(table, state, out, sums, count)
            table, sums = sums, table
        return table, state, out, sums

    shapes = LENGTH, BLOCKS * threads, (BLOCKS * threads, WIDTH), LENGTH
    primals, tangents, weights = ([rng.uniform(-1, 1, x) for x in shapes] for _ in range(3))
    duals = [np.vectorize(Dual)(*x).tolist() for x in zip(primals, tangents, strict=True)]
    duals[2] = np.zeros(shapes[2]).tolist() if is_plain else duals[2]
    exec(for_oracle, names := dict(ORACLE_NAMES))
    for count in counts:
        run_oracle(names["program"], BLOCKS, threads, *duals, count)
        duals[0], duals[3] = duals[3], duals[0]
    values, slopes = parts(duals, "value"), parts(duals, "slope")
    scale = max(abs(x).max() for x in slopes)
    # Where slopes explode, rounding an input moves the oracle's own by about their square.
    tolerance = 1e-9 * scale + 1e-15 * scale**2

    def on_device(arrays):
        return tuple(map(px.asarray, arrays))

    results, pull_back = px.vjp(function, *on_device(primals))
    for found, expected in zip(results, values, strict=True):
        np.testing.assert_allclose(found.numpy(), expected, 0, 1e-12 * scale, err_msg=source)
    gradients = [x.numpy() for x in pull_back(on_device(weights))]
    total = sum(map(np.vdot, gradients, tangents))
    assert total == pytest.approx(sum(map(np.vdot, weights, slopes)), abs=tolerance), source
    if seed % 2:
        pushed = px.jvp(function, on_device(primals), on_device(tangents))[1]
        for found, expected in zip(pushed, slopes, strict=True):
            np.testing.assert_allclose(found.numpy(), expected, 0, tolerance, err_msg=source)
