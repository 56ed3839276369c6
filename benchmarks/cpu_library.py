"""The library on one core: against NumPy and PyTorch, and its first calls with an empty cache."""

import operator
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import pyptx as px
from benchmarks import timing
from pyptx import kernels

COUNT = 100_000
random = np.random.default_rng(0)


def normal(*shape: int, dtype: type = px.f32) -> px.Array:
    return px.asarray(random.standard_normal(shape).astype(dtype.dtype))


def halves(*shape: int) -> px.Array:
    return normal(*shape, dtype=px.f16)


def rows() -> px.Array:
    return normal(64, 1000)


# For each function, a maker of its arguments.
ARGUMENTS: dict[str, Callable[[], tuple[object, ...]]] = {
    "add": lambda: (normal(COUNT), normal(COUNT)),
    "attention": lambda: (halves(4, 256, 64), halves(4, 256, 64), halves(4, 256, 64)),
    "avg_pool2d": lambda: (halves(2, 64, 32, 32), 2),
    "conv2d": lambda: (halves(2, 64, 32, 32), halves(64, 64, 3, 3)),
    "cumsum": lambda: (normal(COUNT),),
    "fill_integers": lambda: (px.empty(COUNT, px.i32), 1, 0, 10),
    "fill_normal": lambda: (normal(COUNT), 1),
    "fill_uniform": lambda: (normal(COUNT), 1),
    "histogram": lambda: (normal(COUNT), 64, (-3.0, 3.0)),
    "layer_norm": lambda: (rows(), normal(1000), normal(1000)),
    "layer_norm_backward": lambda: (rows(), rows(), normal(1000)),
    "matmul": lambda: (halves(256, 256), halves(256, 256)),
    "max_pool2d": lambda: (halves(2, 64, 32, 32), 2),
    "reduce": lambda: (operator.add, rows()),
    "rms_norm": lambda: (rows(), normal(1000)),
    "rms_norm_backward": lambda: (rows(), rows(), normal(1000)),
    "sgemm": lambda: (normal(256, 256), normal(256, 256)),
    "softmax": lambda: (rows(),),
    "softmax_backward": lambda: (rows(), rows()),
    "sort": lambda: (normal(COUNT),),
    "sum": lambda: (normal(COUNT),),
    "transpose": lambda: (rows(),),
}
KEYWORDS = {"reduce": {"initial": 0.0}}


def first_call(name: str) -> None:
    """It includes loading the compiler."""
    args, start = ARGUMENTS[name](), time.process_time()
    getattr(kernels, name)(*args, **KEYWORDS.get(name, {}))
    print(time.process_time() - start)


def against_numpy() -> None:
    array = normal(COUNT)
    values = array.numpy()
    for name in ("sum", "cumsum", "sort"):
        ours, theirs = partial(getattr(kernels, name), array), partial(getattr(np, name), values)
        np.testing.assert_allclose(ours().numpy(), theirs(), atol=0.01)
        mine, peers = timing.least_cpu_time(ours, theirs, count=20)
        print(
            f"{name}: {mine * 1e6:.0f} us; NumPy {peers * 1e6:.0f} us: {mine / peers:.2f}x its time"
        )


def against_pytorch() -> None:
    """The peer runs in f32 and in bf16, and its better speed counts."""
    import torch
    from torch.nn import functional

    def image(*shape: int) -> torch.Tensor:
        return torch.randn(shape).to(memory_format=torch.channels_last)

    square, heads = torch.randn(1024, 1024), torch.randn(1, 8, 1024, 64)
    cases = [
        (kernels.sgemm, torch.matmul, [square] * 2, 2 * 1024**3),
        (kernels.matmul, torch.matmul, [square] * 2, 2 * 1024**3),
        (kernels.attention, functional.scaled_dot_product_attention, [heads] * 3, 32 * 64 << 20),
        (
            kernels.conv2d,
            functional.conv2d,
            [image(8, 128, 34, 34), image(128, 128, 3, 3)],
            9 << 28,
        ),
    ]
    for ours, theirs, args, flops in cases:
        typed = args if ours is kernels.sgemm else [x.bfloat16() for x in args]
        own = partial(ours, *map(px.asarray, typed))
        timing.check(torch.from_dlpack(own()), theirs(*(x.double() for x in typed)), 1e-2)
        times = timing.least_cpu_time(
            own, partial(theirs, *args), partial(theirs, *typed), rounds=7
        )
        mine, single, narrow = (flops / seconds / 1e9 for seconds in times)
        peers = f"f32 {single:.0f}, own type {narrow:.0f}: {mine / max(single, narrow):.2f}x"
        print(f"{ours.__name__}: {mine:.0f} GFLOP/s; PyTorch in {peers}")


def main() -> None:
    print(timing.on_one_core(__name__), end="")
    seconds = {}
    for name in ARGUMENTS:
        with tempfile.TemporaryDirectory() as folder:
            seconds[name] = float(timing.on_one_core(__name__, name, PYPTX_CACHE_DIR=folder))
    slowest_first = sorted(seconds, key=lambda name: -seconds[name])
    print("first calls:", ", ".join(f"{name} {seconds[name]:.2f} s" for name in slowest_first))


if __name__ == "__main__" and sys.argv[1:]:
    first_call(sys.argv[1])
elif __name__ == "__main__":
    against_numpy()
    against_pytorch()
