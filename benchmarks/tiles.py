"""Ten kernels on tiles against their twins in Triton, each in its best configuration."""

import inspect
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import triton

import pyptx as px
from benchmarks import tile_cases, timing

_TOO_LARGE = px.CompileError, triton.OutOfResources


def compile_all(name: str, side: int) -> dict[str, float]:
    """Seconds for the first launch of each configuration that fits."""
    warm_up = tile_cases.add(4096)[side]  # the first kernel also loads the compiler
    next(iter(warm_up.values()))()
    seconds = {}
    for configuration, launch in getattr(tile_cases, name)()[side].items():
        torch.cuda.synchronize()
        start = time.perf_counter()
        try:
            launch()
        except _TOO_LARGE:
            continue
        seconds[configuration] = time.perf_counter() - start
    return seconds


def fastest(case: tile_cases.Case, side: int, usable: dict[str, float]) -> Callable[[], object]:
    exact, times = case.exact(), {}
    for configuration in usable:
        launch = case[side][configuration]
        case.result.fill_(torch.nan)
        launch()
        timing.check(case.result, exact, 8e-3)
        (times[configuration],) = timing.on_gpu(launch, rounds=2, seconds=0.003)
    best = min(times, key=times.__getitem__)
    print(f"  {('pyptx', 'Triton')[side]}: {best}", flush=True)
    return case[side][best]


def lines(kernels: list[Any]) -> int:
    functions = [getattr(x, "fn", None) or x.__wrapped__ for x in kernels]
    return sum(len(inspect.getsourcelines(x)[0]) for x in functions)


def compile_seconds(seconds: dict[str, float]) -> float:
    """For a configuration that had anything to compile."""
    return statistics.median(x for x in seconds.values() if x > 0.02)


def main(*names: str) -> None:
    names = names or tuple(x.__name__ for x in tile_cases.ALL)
    jobs = [(name, side) for name in names[::-1] for side in (1, 0)]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            {x: f"{folder}/{x}" for x in ("PYPTX_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")}
        )
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(min(12, os.cpu_count() or 1), context) as pool:
            firsts = dict(zip(jobs, pool.map(compile_all, *zip(*jobs, strict=True)), strict=True))
        speeds, compiles = [], []
        for name in names:
            case = getattr(tile_cases, name)()
            rivals = [fastest(case, side, firsts[name, side]) for side in (0, 1)]
            ours, theirs = timing.on_gpu(*rivals)
            mine, twin = (compile_seconds(firsts[name, side]) for side in (0, 1))
            speeds.append(theirs / ours)
            compiles.append(mine / twin)
            print(
                f"{name:14} {ours * 1e6:7.1f} us, Triton {theirs * 1e6:7.1f}: {speeds[-1]:.3f}x; "
                f"compiled in {mine:.2f} s, Triton {twin:.2f}; "
                f"{lines(case.sources[0])} lines, Triton {min(map(lines, case.sources[1]))}",
                flush=True,
            )
            if name == "gemm":
                a, b, c = tile_cases.normal(3, *case.result.shape)
                ours, cublas = timing.on_gpu(rivals[0], lambda: torch.matmul(a, b, out=c))  # noqa: B023
                print(f"  against cuBLAS: {cublas / ours:.3f}x")
    print(
        f"speed: geometric mean {statistics.geometric_mean(speeds):.3f}x, worst {min(speeds):.3f}x"
    )
    print(f"compile time: geometric mean {statistics.geometric_mean(compiles):.2f}x")
