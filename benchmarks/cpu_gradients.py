"""Forward and gradient on one core, against NVIDIA's Warp, which uses no more."""

import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch
import warp as wp

from benchmarks import gradient_cases, warp_twins
from benchmarks.gradients import both_ways, problem
from benchmarks.timing import check, least_cpu_time, on_one_core

SIZES = {"stencil": 1024, "n_body": 2048, "mpm": 32, "layer_norm": 512}


def with_warp(name: str, inputs: list[Any], weights: list[torch.Tensor]) -> Callable[[], Any]:
    tensors = [x for x in inputs if torch.is_tensor(x)]
    types = warp_twins.ELEMENTS.get(name, [wp.float32] * len(tensors))
    arrays = [
        wp.array(x.numpy(), y, requires_grad=True) for x, y in zip(tensors, types, strict=True)
    ]

    def run() -> list[torch.Tensor]:
        for array in arrays:
            array.grad.zero_()
        with wp.Tape() as tape:
            results = getattr(warp_twins, name)(*arrays, *inputs[len(arrays) :])
        pairs = zip(results, weights, strict=True)
        tape.backward(grads={x: wp.from_torch(y, x.dtype) for x, y in pairs})
        return [wp.to_torch(x.grad) for x in arrays]

    return run


def measure(name: str) -> float:
    inputs, weights = problem(name, SIZES[name])
    rivals = (
        both_ways(getattr(gradient_cases, name), inputs, weights),
        with_warp(name, inputs, weights),
    )
    for found, expected in zip(*(x() for x in rivals), strict=True):
        check(found, expected, 1e-3)
    ours, theirs = least_cpu_time(*rivals, rounds=7)
    print(f"{name}: {ours * 1e3:.1f} ms; Warp {theirs * 1e3:.1f} ({theirs / ours:.2f}x)")
    return theirs / ours


def main() -> None:
    print(on_one_core("benchmarks.cpu_gradients", "measure"), end="")


if __name__ == "__main__" and sys.argv[1:] == ["measure"]:
    wp.config.quiet = True
    wp.set_device("cpu")
    print(f"geometric mean: {statistics.geometric_mean(map(measure, SIZES)):.2f}x")
