"""Derived gradients, against the forward alone and against gradients written by hand."""

import statistics
from collections.abc import Callable
from typing import Any

import torch

import pyptx as px
from benchmarks import gradient_cases as cases
from benchmarks import gradients_by_hand
from benchmarks.timing import check, on_gpu

SIZES = {"stencil": 8192, "n_body": 1 << 16, "mpm": 128, "rasterise": 2048, "layer_norm": 1 << 15}


def as_tuple(results: Any) -> tuple[torch.Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)


def problem(name: str, size: int) -> tuple[list[Any], list[torch.Tensor]]:
    """An op's inputs, and gradients for its results."""
    with torch.device(str(px.Device())):
        inputs = list(getattr(cases, f"{name}_inputs")(size))
    return inputs, [torch.randn_like(x) for x in as_tuple(getattr(cases, name)(*inputs))]


def both_ways(op: Any, inputs: list[Any], weights: list[torch.Tensor]) -> Callable[[], Any]:
    """The forward and then the gradient by every array of floats, through PyTorch's autograd."""
    is_float = [torch.is_tensor(x) and x.is_floating_point() for x in inputs]
    given = [x.detach().requires_grad_() if y else x for x, y in zip(inputs, is_float, strict=True)]
    wanted = [x for x, y in zip(given, is_float, strict=True) if y]
    return lambda: torch.autograd.grad(op(*given), wanted, weights)


def measure(name: str) -> float:
    op, (inputs, weights) = getattr(cases, name), problem(name, SIZES[name])
    rivals = [lambda: op(*inputs), both_ways(op, inputs, weights)]
    if by_hand := getattr(gradients_by_hand, name, None):
        rivals.append(both_ways(by_hand, inputs, weights))
        for derived, written in zip(rivals[1](), rivals[2](), strict=True):
            check(derived, written, 1e-3)
    forward, both, *others = on_gpu(*rivals, rounds=5)
    line = f"{name}: forward {forward * 1e3:.3f} ms; with its gradient {both / forward:.2f}x that"
    print(line + "".join(f", and {both / x:.2f}x by hand" for x in others), flush=True)
    return both / forward


def main() -> None:
    print(f"geometric mean: {statistics.geometric_mean(map(measure, SIZES)):.2f}x")


if __name__ == "__main__":
    main()
