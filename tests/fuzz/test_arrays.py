"""Random programs of arrays must agree with NumPy. FUZZ_SEEDS=first:last runs more."""

import os
import runpy

import numpy as np
import pytest
from support import costly

import pyptx as px

from .arrays import COMMON, PRELUDES, VARIABLES, Writer

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "1:6").split(":")))


def laid_out(values, rng):
    """On the device: aligned or not, and with either of the last two axes dense."""
    how = rng.choice(["dense", "dense", "dense", "transposed", "shifted"])
    if how == "transposed":
        return px.asarray(values.mT.copy()).transpose(0, 2, 1)
    if how == "shifted":
        return px.asarray(np.pad(values, [(0, 0), (0, 0), (1, 0)]))[:, :, 1:]
    return px.asarray(values)


@pytest.mark.parametrize(
    "seed", [x if x % 2 or "FUZZ_SEEDS" in os.environ else costly(x) for x in SEEDS]
)
def test_random_arrays(device, generation, seed, tmp_path):
    writer, rng = Writer(seed), np.random.default_rng(seed)
    if generation and writer.kind == "small":
        pytest.skip("small arrays are alike on every generation")
    source = writer.program()

    def defined(kind):
        (path := tmp_path / f"{kind}.py").write_text(COMMON + PRELUDES[kind] + source)
        return runpy.run_path(str(path))["program"]

    shape = (48, 48, 48) if writer.kind == "small" else (3, *rng.choice([45, 72, 128, 160], 2))
    types = px.f32, [px.f16, px.bf16, px.i8, px.f32, px.f16][seed % 5], px.f32
    arrays = [rng.integers(-4, 5, shape).astype(x.dtype) for x in types]
    arrays.append(np.zeros((VARIABLES, 4096), np.float32))
    found = [*(laid_out(x, rng) for x in arrays[:3]), px.asarray(arrays[3])]
    stages = [None, None, 2, 3][seed % 4]
    kernel = px.kernel(defined(writer.kind), check=device.kind == "cpu", stages=stages)
    for turns in (5, 0, 1):
        defined("numpy")(*arrays, turns)
        try:
            kernel[1, writer.threads](*found, turns)
        except px.CompileError as error:
            if "the tiles here need" not in error.message:
                raise
            pytest.skip("the tiles do not fit")
        for array, expected in zip(found[2:], arrays[2:], strict=True):
            np.testing.assert_array_equal(array.numpy(), expected, source)
