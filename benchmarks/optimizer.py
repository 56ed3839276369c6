"""A plain Adam step, one thread for each weight, against PyTorch's fused one."""

import math

import torch

import pyptx as px
from benchmarks.timing import check, compare

RATE, BETA1, BETA2, EPSILON = 1e-3, 0.9, 0.999, 1e-8
BLOCK = 256


@px.kernel
def adam(weights, gradients, means, squares, rate, beta1, beta2, epsilon, step):
    i = px.global_idx.x
    if i < len(weights):
        means[i] = beta1 * means[i] + (1 - beta1) * gradients[i]
        squares[i] = beta2 * squares[i] + (1 - beta2) * gradients[i] ** 2
        mean, square = means[i] / (1 - beta1**step), squares[i] / (1 - beta2**step)
        weights[i] -= rate * mean / (math.sqrt(square) + epsilon)


def measure(count: int, step: int) -> None:
    gradients = torch.randn(count, device="cuda")
    weights, means, squares, theirs = (torch.zeros_like(gradients) for _ in range(4))
    theirs.grad = gradients
    optimizer = torch.optim.Adam([theirs], RATE, (BETA1, BETA2), EPSILON, fused=True)

    def ours(step: int = step) -> None:
        settings = RATE, BETA1, BETA2, EPSILON, step
        adam[-(-count // BLOCK), BLOCK](weights, gradients, means, squares, *settings)

    for first_steps in (1, 2, 3):
        ours(first_steps)
        optimizer.step()
    check(weights, theirs, 1e-4)
    moved = 7 * gradients.nbytes  # four arrays are read, and three written
    compare(f"Adam, {count} weights, step {step}", moved / 1e9, "GB/s", ours, torch=optimizer.step)


def main() -> None:
    for count in (1 << 24, 1 << 27):
        measure(count, step=1000)


if __name__ == "__main__":
    main()
