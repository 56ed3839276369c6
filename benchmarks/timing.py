"""Timers. Rivals take turns, so that clock drift hits all of them alike; the median is reported."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

Work = Callable[[], object]


def on_gpu(*rivals: Work, rounds: int = 9, seconds: float = 0.02, warmups: int = 20) -> list[float]:
    """GPU seconds for one call of each, from events around a batch on the default stream."""
    import cupy

    def batch(work: Work, count: int) -> float:
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        work()  # the host runs ahead while this one occupies the GPU
        start.record()
        for _ in range(count):
            work()
        stop.record()
        stop.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, stop)) / 1e3 / count

    counts = [max(3, int(seconds / min(batch(work, warmups) for _ in range(2)))) for work in rivals]
    samples = [[batch(*pair) for pair in zip(rivals, counts, strict=True)] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def graph_of(work: Work) -> Work:
    """The same launches, replayed by PyTorch."""
    import torch

    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return graph.replay


def on_host(
    *rivals: Work, count: int = 1, rounds: int = 9, between: Work = lambda: None
) -> list[float]:
    """Seconds of wall time for one call of each."""

    def batch(work: Work) -> float:
        between()
        start = time.perf_counter()
        for _ in range(count):
            work()
        return (time.perf_counter() - start) / count

    samples = [[batch(work) for work in rivals] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def least_cpu_time(*rivals: Work, count: int = 1, rounds: int = 15) -> list[float]:
    """Seconds of this process's CPU time for one call of each, which other programs hardly move."""

    def batch(work: Work) -> float:
        start = time.process_time()
        for _ in range(count):
            work()
        return (time.process_time() - start) / count

    samples = [[batch(work) for work in rivals] for _ in range(rounds)]
    return [min(column) for column in zip(*samples, strict=True)]


def on_one_core(module: str, *args: str, **variables: str) -> str:
    """What a module prints, when it runs on the CPU and every library has one thread."""
    counts = (
        "PYPTX_CPU_THREADS",
        "POCL_CPU_MAX_CU_COUNT",
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
    )
    environment = os.environ | dict.fromkeys(counts, "1") | {"PYPTX_DEVICE": "cpu"} | variables
    return subprocess.check_output(
        [sys.executable, "-m", module, *args], env=environment, text=True
    )


def compare(name: str, amount: float, unit: str, ours: Work, **peers: Work) -> None:
    """Print the rate at which each does `amount` of work, and ours over theirs."""
    mine, *times = on_gpu(ours, *peers.values())
    columns = [
        f"{peer} {amount / time:.0f} ({time / mine:.3f}x)"
        for peer, time in zip(peers, times, strict=True)
    ]
    print(f"{name}: {amount / mine:.0f} {unit}; {', '.join(columns)}", flush=True)


def check(result: Any, exact: Any, tolerance: float) -> None:
    """For PyTorch tensors, by the norm of the difference."""
    error = float((result.double() - exact).norm() / exact.double().norm())
    assert error < tolerance, error
