"""The same algorithm in Python and in CUDA C++, compiled by NVRTC."""

import statistics

import cupy
import numpy as np

import pyptx as px
from benchmarks import timing
from benchmarks.algorithms import CUDA, Case, cases


def compare(case: Case, module: cupy.cuda.Module) -> float:
    name = case.kernel.__name__
    arrays = [cupy.asarray(x) for x in (*case.inputs, case.out)]
    views, function = [px.asarray(x) for x in arrays], module.get_function(name)
    rivals = (
        lambda: case.kernel[case.grid, case.block](*views, case.n),
        lambda: function(case.grid, case.block, (*arrays, np.int32(case.n))),
    )
    results = []
    for run in rivals:
        arrays[-1].fill(0)
        run()
        results.append(arrays[-1].astype(float))
    error = float(cupy.linalg.norm(results[0] - results[1]) / cupy.linalg.norm(results[1]))
    assert error < (0.01 if name == "mandelbrot" else 1e-5), (
        name,
        error,
    )  # chaos magnifies rounding
    ours, theirs = timing.on_gpu(*rivals)
    print(
        f"{name:14} pyptx {ours * 1e6:8.1f} us   C++ {theirs * 1e6:8.1f} us   speed "
        f"{theirs / ours:.3f}x"
    )
    return theirs / ours


def main() -> None:
    # CuPy adds -ftz=true to what it compiles itself, which is not what C++ means by default.
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(CUDA, "algorithms.cu", [], [])
    nvrtc.compileProgram(program, [f"-arch={px.Device().arch}"])
    module = cupy.cuda.Module()
    module.load(nvrtc.getCUBIN(program))
    ratios = [compare(make(), module) for make in cases()]
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}x, worst {min(ratios):.3f}x")
