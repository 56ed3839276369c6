"""`grouped_linear`: each run of rows has a weight of its own, as experts do."""

from __future__ import annotations

from typing import NamedTuple

import pyptx as px
from pyptx import tile
from pyptx.nn import machine
from pyptx.nn.support import FACTORS, INTEGERS, Checks, Tensor, ceil_div, with_vectors

_MOST_THREADS = 256


class Plan(NamedTuple):
    rows: int
    columns: int
    depth: int
    threads: int


def _plan_for(x: px.Array, rows: int) -> Plan:
    """For products that have about that many rows each."""
    if not machine.current().has_tensor_cores_for(x):
        return Plan(32, 32, 32, 128)
    return (
        Plan(128, 256 if machine.current().has_wgmma else 128, 64, 256)
        if rows > 96
        else Plan(64, 128, 64, 128)
    )


@px.kernel
def _find_starts(counts: px.Array, total: int, rows: int, starts: px.Array) -> None:
    """Each group's first row, and first tile of `rows`. What is left over is one more group."""
    row, tiles, is_valid = 0, 0, True
    for group in range(len(counts) + 1):
        starts[group] = row, tiles
        count = int(counts[group]) if group < len(counts) else total - row
        kept = min(max(count, 0), total - row)  # so that later launches stay inside the arrays
        row, tiles, is_valid = row + kept, tiles + ceil_div(kept, rows), is_valid and kept == count
    starts[-1] = row, tiles
    assert is_valid, f"grouped_linear: a count is negative, or their sum is above {total}"


def _group_of(starts: px.Array, number: int) -> int:
    """The last one whose first tile is not after that tile."""
    low, high = 0, len(starts) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if starts[middle, 1] <= number else (low, middle)
    return low


@px.kernel(max_threads=_MOST_THREADS)
def _multiply(
    x: px.Array, weights: px.Array, starts: px.Array, y: px.Array, plan: px.Const[Plan]
) -> None:
    """A block computes one tile of `y`, within one group. The host allows for the most tiles."""
    m, n, depth, _ = plan
    number, column = divmod(px.block_idx.x, ceil_div(y.shape[1], n))
    if number < starts[-1, 1]:
        group = _group_of(starts, number)
        top = starts[group, 0] + (number - starts[group, 1]) * m
        total = tile.full((m, n), 0, px.f32)
        for k in range(0, x.shape[1] if group < len(weights) else 0, depth):
            right = tile.load(weights[group], (column * n, k), (n, depth))
            total += tile.load(x, (top, k), (m, depth)) @ right.T
        tile.store(y[: starts[group + 1, 0]], (top, column * n), total)


@px.kernel(max_threads=_MOST_THREADS)
def _weight_gradients(
    dy: px.Array, x: px.Array, starts: px.Array, dweights: px.Array, plan: px.Const[Plan]
) -> None:
    """A block sums one tile of one weight's gradient over the rows of its group."""
    m, n, depth, _ = plan
    rest, column = divmod(px.block_idx.x, ceil_div(x.shape[1], n))
    group, row = divmod(rest, ceil_div(dy.shape[1], m))
    end, total = starts[group + 1, 0], tile.full((m, n), 0, px.f32)
    for k in range(starts[group, 0], end, depth):
        left = tile.load(dy[:end], (k, row * m), (depth, m))
        total += left.T @ tile.load(x[:end], (k, column * n), (depth, n))
    tile.store(dweights[group], (row * m, column * n), total)


def _product(x: px.Array, weights: px.Array, counts: px.Array) -> tuple[px.Array, px.Array]:
    """Also gives the table of `_find_starts`."""
    rows, (groups, outputs, _) = x.shape[0], weights.shape
    plan = _plan_for(x, rows // max(groups, 1))
    starts, y = px.empty((groups + 2, 2), px.i32), px.empty((rows, outputs), x.dtype)
    _find_starts[1, 1](counts, rows, plan.rows, starts)
    grid = (rows // plan.rows + groups + 1) * ceil_div(outputs, plan.columns)
    _multiply[grid, plan.threads](with_vectors(x), weights, starts, y, plan)
    return y, starts


@px.op(autocast=True)
def _grouped_linear(x: px.Array, weights: px.Array, counts: px.Array) -> px.Array:
    check = Checks("grouped_linear")
    check.same_type(FACTORS, input=x, weights=weights)
    check.types(INTEGERS, counts=counts)
    fits = x.ndim == 2 and weights.ndim == 3 and x.shape[1] == weights.shape[2]
    problem = "the shapes must be (rows, in), (groups, out, in) and (groups,)"
    fits = fits and counts.shape == weights.shape[:1]
    check.require(fits, problem, "give a count for each weight", x, weights, counts)
    check.require(x.shape[0] < 1 << 30, "there are too many rows", "split them", x)
    return _product(x, weights, counts)[0]


@_grouped_linear.backward
def _(dy: px.Array, y: px.Array, x: px.Array, weights: px.Array, counts: px.Array) -> Tensor:
    dy, (groups, outputs, inputs) = with_vectors(dy), weights.shape
    dx, starts = _product(dy, weights.transpose(0, 2, 1), counts)
    dweights, plan = px.empty_like(weights), _plan_for(x, outputs)
    grid = groups * ceil_div(outputs, plan.rows) * ceil_div(inputs, plan.columns)
    _weight_gradients[grid, plan.threads](dy, with_vectors(x), starts, dweights, plan)
    return dx, dweights, None


def grouped_linear(input: Tensor, weights: Tensor, counts: Tensor) -> Tensor:
    """The first `counts[0]` rows times `weights[0].T`, the next times `weights[1].T`, and so on.

    The counts are read on the device. Rows beyond their sum give zeros.
    """
    return _grouped_linear(input, weights, counts)
