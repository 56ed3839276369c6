"""The kernels in benchmarks/cuda, translated, against the same files compiled by NVRTC."""

import inspect
import runpy
import statistics
import tempfile
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pyptx as px
from benchmarks import timing
from pyptx.translate.module import translate

FILES = sorted(Path(__file__).with_name("cuda").glob("*.cu"))
TEMPLATES = {"horner": {"float, 6": (px.f32, 6), "int, 3": (px.i32, 3), "unsigned, 2": (px.u32, 2)}}
SHARED_BYTES = 2048


class Case(NamedTuple):
    name: str  # in C++
    kernel: px.Kernel
    constants: tuple

    def arguments(self, side):
        """Random arrays of side**2 elements, zeros for `out`, and the launch's settings."""
        args = []
        parameters = list(inspect.signature(self.kernel.__wrapped__).parameters.values())
        for parameter in parameters[: len(parameters) - len(self.constants)]:
            if parameter.name in ("n", "side"):
                args.append(np.int32(side if parameter.name == "side" else side**2))
                continue
            element = getattr(parameter.annotation, "element", None) or self.constants[0]
            array = px.zeros(side**2, getattr(element, "cls", element))
            if parameter.name != "out":
                dtype = numbers(array[:1]).dtype
                array.view(dtype)[:] = random(array.nbytes // dtype.itemsize, dtype, len(args))
            args.append(array)
        is_square = any(x.name == "side" for x in parameters)
        grid, block = (
            ((side // 16,) * 2, (16, 16)) if is_square else ((side**2 // 256, 1), (256, 1))
        )
        return args, {"grid": grid, "block": block, "shared": SHARED_BYTES * (self.name == "blur")}


@lru_cache(16)
def random(count, dtype, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=count) if dtype.kind == "f" else rng.integers(-9999, 9999, count)
    return values.astype(dtype)


def numbers(array):
    """A copy, with any structs taken apart."""
    values = array.numpy()
    return values.view(values.dtype[0]) if values.dtype.names else values


def assert_same(ours, theirs):
    for found, wanted in zip(ours, theirs, strict=True):
        if isinstance(found, px.Array):
            found, wanted = numbers(found), numbers(wanted)
            assert wanted.any()
            if np.array_equal(found, wanted):  # which is much quicker
                continue
            tolerance = 1e-4 * (wanted.dtype.kind == "f")
            np.testing.assert_allclose(found, wanted, tolerance, tolerance * abs(wanted).mean())


@cache
def cases(path):
    result = translate(str(path))
    assert not result.refusals, result.refusals
    (module := Path(tempfile.mkdtemp(), f"{path.stem}.py")).write_text(result.text, "utf-8")
    kernels = runpy.run_path(str(module))
    return [
        Case(f"{name}<{args}>" if args else name, kernels[name], constants)
        for name in result.kernels
        for args, constants in TEMPLATES.get(name, {"": ()}).items()
    ]


def compare(case, module):
    side = 1024 if case.name in ("gemm", "gravity") else 4096
    (ours, settings), (theirs, _) = case.arguments(side), case.arguments(side)
    function = module[case.name]
    rivals = (
        lambda: case.kernel.launch(*ours, *case.constants, **settings),
        lambda: function.launch(*theirs, **settings),
    )
    for run in rivals:
        run()
    assert_same(ours, theirs)
    graphs = [px.Graph() for _ in rivals]  # or the host's part would count
    for graph, run in zip(graphs, rivals, strict=True):
        with graph:
            for _ in range(10):
                run()
    mine, other = timing.on_gpu(*(graph.launch for graph in graphs), rounds=5)
    print(f"{case.name:20} {mine * 1e5:8.1f} us, C++ {other * 1e5:8.1f} us: {other / mine:.3f}x")
    return other / mine


def main() -> None:
    ratios = []
    for path in FILES:
        module = px.load_module(path, names=[x.name for x in cases(path) if "<" in x.name])
        ratios += [compare(case, module) for case in cases(path)]
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}x, worst {min(ratios):.3f}x")
