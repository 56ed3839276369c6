"""Oracles and helpers that the tests share."""

import dataclasses
import math
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import pyptx as px
from pyptx.abi.machine import Machine
from pyptx.driver import tools
from pyptx.runtime.devices.device import backend_of
from pyptx.runtime.devices.platform import Platform

ROOT = Path(__file__).parent.parent
ARCHITECTURES = ["sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"]
INTEGERS = [px.i8, px.i16, px.i32, px.i64, px.u8, px.u16, px.u32, px.u64]
FLOATS = [px.f16, px.bf16, px.f32, px.f64, px.f8e4m3, px.f8e5m2]


def costly(*values, on=()):
    """A row for `parametrize` that the devices `on`, or all but CUDA, run only with --thorough."""
    return pytest.param(*values, marks=pytest.mark.thorough(*on))


def assemble(ptx, arch):
    """What ptxas reports about `ptx`; nothing on macOS, which has no ptxas."""
    if sys.platform == "darwin":
        return ""
    arch += "a" * (f".target {arch}a" in ptx)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [
            tools.find("ptxas"),
            "-v",
            f"-arch={arch}",
            "kernel.ptx",
            *["-c"] * (".extern .func" in ptx),
        ]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


@px.kernel
def _each(function, out, *columns):
    i = px.global_idx.x
    if i < len(out):
        out[i] = function(*[column[i] for column in columns])


def apply(function, dtype, *columns, width=None):
    """`function` of each row of the NumPy arrays `columns`, computed by a kernel."""
    shape = (len(columns[0]),) + ((width,) if width else ())
    out = px.full(shape, 85, dtype)
    _each.over(len(out))(function, out, *map(px.asarray, columns))
    return out.numpy()


def flatten(value):
    if isinstance(value, (tuple, list)):
        return tuple([leaf for item in value for leaf in flatten(item)])
    return (value,)


@px.kernel
def _each_in_python_numbers(function, integers, floats, *columns):
    i = px.global_idx.x
    if i < len(integers):
        args = [int(c[i]) if c.dtype == px.i64 else float(c[i]) for c in columns]
        results = flatten(function(*args))
        integers[i], floats[i] = results, results


def check_like_python(function, *rows):
    """For each row of Python numbers, a kernel must get what CPython gets."""
    rows = [row if isinstance(row, tuple) else (row,) for row in rows]
    expected = [flatten(function(*row)) for row in rows]
    shape = len(rows), len(expected[0])
    integers, floats = px.zeros(shape, px.i64), px.zeros(shape, px.f64)
    columns = [px.asarray(list(column)) for column in zip(*rows, strict=True)]
    _each_in_python_numbers.over(len(rows))(function, integers, floats, *columns)
    for row, wanted, *got in zip(
        rows, expected, integers.numpy().tolist(), floats.numpy().tolist(), strict=True
    ):
        for value, integer, real in zip(wanted, *got, strict=True):
            if isinstance(value, float):
                both_nan = math.isnan(real) and math.isnan(value)
                assert both_nan or real == pytest.approx(value, rel=1e-13, abs=1e-15), (
                    row,
                    wanted,
                    got[1],
                )
            else:
                assert integer == value, (row, wanted, got[0])


def like_python(*rows):
    """Turn a function into a test that it means in a kernel what it means in CPython."""

    def decorate(function):
        @pytest.mark.webgpu_needs("f64")
        def test(device):
            check_like_python(function, *rows)

        return test

    return decorate


def edge_values(dtype, count=24, seed=0):
    rng = np.random.default_rng(seed)
    if np.issubdtype(dtype, np.integer):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = [
            n
            for n in (low, low + 1, -7, -2, -1, 0, 1, 2, 7, 31, 32, 64, high - 1, high)
            if n >= low
        ]
        return np.array(
            [*edges, *rng.integers(low, high, count - len(edges), np.dtype(dtype)).tolist()], dtype
        )
    edges = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 7.0, -7.0, np.inf, -np.inf, np.nan, 2.0**-8]
    return np.array([*edges, *rng.normal(0, 20, count - len(edges))]).astype(dtype)


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def run_python(
    *args, source=None, cwd=None, stdin=None, check=True, executable=sys.executable, **variables
):
    """Run Python in a new process, on the current device, and return the finished process."""
    if source is not None:
        Path(cwd, args[0]).write_text(textwrap.dedent(source))
    paths = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = {**os.environ, "PYTHONPATH": paths, "PYPTX_DEVICE": str(px.Device()), **variables}
    result = subprocess.run(
        [executable, *map(str, args)],
        cwd=cwd,
        env=environment,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_under(tool, *args, cwd, **variables):
    """What Python prints under one of NVIDIA's tools, whose command line is `tool`."""
    name, *flags = tool
    if not (path := shutil.which(name)):
        pytest.skip(f"needs {name}")
    command = *flags, sys.executable, *args
    result = run_python(*command, executable=path, cwd=cwd, check=False, **variables)
    return result.stdout + result.stderr


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def epsilon(dtype):
    return float(ml_dtypes.finfo(np.dtype(dtype)).eps)


def assert_rounded(result, exact, slack=0.0):
    """`result` is `exact`, give or take `slack` and then one rounding to its own type."""
    result = np.asarray(result)
    assert result.shape == exact.shape
    tiny = float(ml_dtypes.finfo(result.dtype).smallest_subnormal)
    bound = epsilon(result.dtype) / 2 * (abs(exact) + slack) + slack + tiny
    wrong = ~(abs(result.astype(float) - exact) <= bound)
    assert not wrong.any(), (wrong.sum(), np.argwhere(wrong)[0], result[wrong][0], exact[wrong][0])


def gang_size(kernel, *args):
    """How many threads the CPU runs together."""
    return kernel.compile(*args)._binary.details["gang_size"]


def without_wide_vectors(monkeypatch):
    """Compile for this processor as if it lacked AVX-512, and so masked loads and stores."""
    backend = backend_of(px.Device("cpu"))
    name, features = backend.platform.machine.processor
    machine = Machine(processor=(name, features.replace("+avx512", "-avx512")))
    monkeypatch.setattr(backend, "platform", Platform(backend.target, machine))


def model_a_gpu(cpu, monkeypatch, capability):
    """Have the CPU run the code that such a GPU would get."""
    backend = backend_of(cpu)
    target = dataclasses.replace(backend.platform.target, capability=capability)
    monkeypatch.setattr(backend, "platform", Platform(target, backend.platform.machine))
