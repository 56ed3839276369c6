"""Cross-entropy. Of the probabilities, only each row's `log(sum(exp(logits)))` is kept."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import pyptx as px
from pyptx import cuda
from pyptx.nn import products
from pyptx.nn.support import (
    FACTORS,
    INTEGERS,
    Checks,
    Tensor,
    as_rows,
    autocast,
    autocast_type,
    converted,
    empty_with_vectors,
)

_MOST_THREADS = 512
_RUN, _RUNS = 8, 3  # logits in a load, and a thread's loads at a time
_REDUCTIONS = "mean", "sum", "none"
_MOST_LOGITS = 1 << 29  # that `linear_cross_entropy` holds at a time
_LOWEST = float(np.finfo(np.float32).min)

Norms = tuple[px.f32, px.f32, px.f32]  # a row's peak, the log of its sum, and its classes' weight


class Targets(NamedTuple):
    labels: px.Array  # one for each row
    ignored: int
    weights: px.Array | None  # one for each class
    smoothing: float | None

    def part(self, rows: slice) -> Targets:
        return self._replace(labels=self.labels[rows])

    def weight_of(self, row: int, classes: int) -> px.f32:
        """In a kernel: that of the row's class, or 0 if it is ignored."""
        label = int(self.labels[row])
        if label == self.ignored or not 0 <= label < classes:
            return px.f32(0)
        return px.f32(1 if self.weights is None else self.weights[label])

    def weights_from(self, start: int, classes: int) -> list[px.f32]:
        """Those of a run of classes."""
        if self.weights is None:
            return [px.f32(start + k < classes) for k in range(_RUN)]
        return [px.f32(x) for x in px.load(self.weights, start, _RUN, classes - start)]


class Slopes(NamedTuple):
    """Each row's loss has the gradient `given / divisor`. `out` may be the logits themselves."""

    given: px.Array | None
    divisor: px.Array | None
    out: px.Array

    def of_row(self, i: int) -> px.f32:
        slope = px.f32(
            1 if self.given is None else self.given[i] if self.given.ndim else self.given
        )
        return slope if self.divisor is None else px.f32(slope / self.divisor)


def _exp(x: float) -> px.f32:
    """In two instructions. `fastmath` would also regroup sums, and lose large logits' digits."""
    return px.f32(cuda.approx_exp2(x * px.f32(math.log2(math.e))))


def _threads_for(logits: px.Array) -> int:
    classes = logits.shape[1]
    return 32 if classes <= 1024 else 128 if classes <= 8192 else _MOST_THREADS


def _for_each_run(row: px.Array, take: Callable[[int, list[px.f32], int | None], None]) -> None:
    """`take(start, logits, count)` for this thread's runs. The count is None if one is whole."""
    threads, number, classes = px.i32(px.block_dim.x), px.i32(px.thread_idx.x), px.i32(len(row))
    while (number + (_RUNS - 1) * threads + 1) * _RUN <= classes:
        starts = [(number + k * threads) * _RUN for k in range(_RUNS)]
        runs = [px.load(row, start, _RUN) for start in starts]
        for start, run in zip(starts, runs, strict=True):
            take(start, [px.f32(x) for x in run], None)
        number = px.i32(number + _RUNS * threads)
    while (start := number * _RUN) < classes:
        run = px.load(row, start, _RUN, classes - start, -math.inf)
        take(start, [px.f32(x) for x in run], classes - start)
        number = px.i32(number + threads)


@dataclass
class _Totals:
    """Of a thread's logits. The sum of exponentials is rescaled whenever the peak grows."""

    peak: float
    total: float
    spread: float  # with smoothing: their weighted sum, and the sum of those weights
    mass: float


def _norms_and_loss(row: px.Array, i: int, targets: Targets) -> tuple[Norms, px.f32]:
    """A block reads row `i`, once. Only its first thread gets the loss."""
    label, classes = int(targets.labels[i]), len(row)
    own = _Totals(px.f32(_LOWEST), px.f32(0), px.f32(0), px.f32(0))

    def take(start: int, logits: list[px.f32], count: int | None) -> None:
        higher = functools.reduce(np.fmax, logits, own.peak)
        own.total = sum([_exp(x - higher) for x in logits], own.total * _exp(own.peak - higher))
        own.peak = higher
        if targets.smoothing is not None:
            for k, weight in px.unroll(enumerate(targets.weights_from(start, classes))):
                own.spread += weight * logits[k] if start + k < classes else 0
                own.mass += weight

    if label != targets.ignored:
        _for_each_run(row, take)
    peak = px.block.max(own.peak)
    log_total = px.f32(math.log(px.block.sum(own.total * _exp(own.peak - peak))))
    spread, mass = own.spread, own.mass
    if targets.smoothing is not None:
        spread, mass = px.block.sum(spread), px.block.sum(mass)
    loss = px.f32(0)
    if px.thread_idx.x == 0 and label != targets.ignored:
        assert 0 <= label < classes, f"cross_entropy: there is no class {label} among {classes}"
        loss = targets.weight_of(i, classes) * (peak - row[label] + log_total)
        if targets.smoothing is not None:
            uniform = (mass * (peak + log_total) - spread) / classes
            loss += targets.smoothing * (uniform - loss)
    return (peak, log_total, px.f32(mass)), loss


def _store_gradients(row: px.Array, i: int, targets: Targets, norms: Norms, slopes: Slopes) -> None:
    (peak, log_total, mass), label, classes = norms, int(targets.labels[i]), len(row)
    slope = slopes.of_row(i)
    smoothing = 0 if targets.smoothing is None else targets.smoothing
    own = px.f32(slope * (1 - smoothing) * targets.weight_of(i, classes))
    shared = px.f32(slope * smoothing / classes)
    factor = (own + shared * mass) * _exp(-log_total)

    def take(start: int, logits: list[px.f32], count: int | None) -> None:
        found = [factor * _exp(x - peak) for x in logits]
        if targets.smoothing is not None:
            pairs = zip(found, targets.weights_from(start, classes), strict=True)
            found = [x - shared * weight for x, weight in pairs]
        if (place := px.u32(label - start)) < _RUN:
            found = [x - own if k == place else x for k, x in px.unroll(enumerate(found))]
        px.store(slopes.out[i], start, tuple(found), count)

    if label == targets.ignored:
        slopes.out[i, px.thread_idx.x :: px.block_dim.x] = 0
    else:
        _for_each_run(row, take)


@px.kernel(max_threads=_MOST_THREADS, wraparound=False)
def _row_losses(
    logits: px.Array,
    targets: Targets,
    losses: px.Array,
    norms: px.Array | None,
    slopes: Slopes | None,
) -> None:
    """A block takes one row. It keeps what the gradients need in `norms`, or finds them at once."""
    i = px.block_idx.x
    found, loss = _norms_and_loss(logits[i], i, targets)
    if px.thread_idx.x == 0:
        losses[i] = loss
        if norms is not None:
            norms[i] = found
    if slopes is not None:
        px.sync_threads()  # the label's logit has been read
        _store_gradients(logits[i], i, targets, found, slopes)


@px.kernel(max_threads=_MOST_THREADS, wraparound=False)
def _row_gradients(logits: px.Array, targets: Targets, norms: px.Array, slopes: Slopes) -> None:
    i = px.block_idx.x
    _store_gradients(logits[i], i, targets, (norms[i, 0], norms[i, 1], norms[i, 2]), slopes)


@px.kernel(max_threads=_MOST_THREADS)
def _count_targets(targets: Targets, classes: int, count: px.Array) -> None:
    rows = range(px.thread_idx.x, len(targets.labels), px.block_dim.x)
    total = px.block.sum(sum((targets.weight_of(i, classes) for i in rows), px.f32(0)))
    if px.thread_idx.x == 0:
        count[()] = total


@px.kernel(max_threads=_MOST_THREADS)
def _add_losses(losses: px.Array, count: px.Array | None, loss: px.Array) -> None:
    total = px.block.sum(losses[px.thread_idx.x :: px.block_dim.x].sum())
    if px.thread_idx.x == 0:
        loss[()] = total if count is None else total / count


def _count(targets: Targets, classes: int, reduction: str) -> px.Array | None:
    """What a mean divides by."""
    if reduction != "mean":
        return None
    _count_targets[1, _MOST_THREADS](targets, classes, count := px.empty((), px.f32))
    return count


def _reduced(losses: px.Array, count: px.Array | None, reduction: str) -> px.Array:
    if reduction == "none":
        return losses
    _add_losses[1, _MOST_THREADS](_flat(losses), count, loss := px.empty((), px.f32))
    return loss


def _flat(array: px.Array) -> px.Array:
    return array if array.ndim == 1 else as_rows(array, array.ndim).reshape(-1)


def _flat_slopes(slopes: px.Array, reduction: str) -> px.Array:
    return _flat(slopes) if reduction == "none" else slopes


def _check_targets(
    check: Checks, targets: Targets, shape: tuple[int, ...], classes: int, reduction: str
) -> None:
    labels, _, weights, smoothing = targets
    is_soft = isinstance(labels, px.Array) and labels.dtype in FACTORS
    check.require(not is_soft, "probabilities as targets are not supported", "pass class numbers")
    check.require(classes < 1 << 30, "there are too many classes", "use fewer than 2**30")
    check.types(INTEGERS, target=labels)
    check.types(FACTORS, weight=weights)
    if labels.shape != shape:
        check.fail(f"the target must have shape {shape}", "give one class for each row", labels)
    fits = weights is None or weights.shape == (classes,)
    check.require(fits, "`weight` must have one number for each class", "check it", weights)
    check.require(reduction in _REDUCTIONS, "there is no such `reduction`", f"use {_REDUCTIONS}")
    is_share = smoothing is None or 0 <= smoothing <= 1
    check.require(is_share, "`label_smoothing` must be from 0 to 1", "check it")


def _classes_last(logits: px.Array) -> px.Array:
    return logits if logits.ndim <= 2 else logits.transpose(0, *range(2, logits.ndim), 1)


@px.op
def _cross_entropy(logits: px.Array, given: Targets, reduction: str) -> tuple[px.Array, ...]:
    check = Checks("cross_entropy")
    check.types(FACTORS, input=logits)
    check.require(logits.ndim, "the input needs an axis of classes", "reshape it", logits)
    *shape, classes = _classes_last(logits).shape
    _check_targets(check, given, tuple(shape), classes, reduction)
    targets, losses = given._replace(labels=_flat(given.labels)), px.empty(tuple(shape), px.f32)
    norms = px.empty((losses.size, 3), px.f32)
    rows = as_rows(_classes_last(logits))
    _row_losses[losses.size, _threads_for(rows)](rows, targets, _flat(losses), norms, None)
    loss = _reduced(losses, _count(targets, classes, reduction), reduction)
    return loss, px.stop_gradient(norms)


@_cross_entropy.backward
def _(
    gradients: tuple[px.Array, ...],
    results: tuple[px.Array, ...],
    logits: px.Array,
    given: Targets,
    reduction: str,
) -> Tensor:
    targets, ordered = given._replace(labels=_flat(given.labels)), _classes_last(logits)
    out, slopes = px.empty_like(ordered), _flat_slopes(gradients[0], reduction)
    count = _count(targets, ordered.shape[-1], reduction)
    rows, wanted = as_rows(ordered), Slopes(slopes, count, as_rows(out))
    _row_gradients[rows.shape[0], _threads_for(rows)](rows, targets, results[1], wanted)
    return out if out.ndim <= 2 else out.transpose(0, -1, *range(1, out.ndim - 1)), None, None


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits, with their classes on axis 1, for the classes in `target`. It is f32."""
    Checks("cross_entropy").lacks(size_average=size_average is not None, reduce=reduce is not None)
    targets = Targets(target, ignore_index, weight, label_smoothing or None)
    return _cross_entropy(input, targets, reduction)[0]


def _parts_of(x: px.Array, classes: int) -> Iterator[slice]:
    """At least one, and all of about one size."""
    count = max(-(-int(x.shape[0]) * int(classes) // _MOST_LOGITS), 1)
    size = -(-x.shape[0] // (128 * count)) * 128
    return (slice(i * size, (i + 1) * size) for i in range(count))


def _through_logits(
    x: px.Array,
    weight: px.Array,
    given: Targets,
    reduction: str,
    slopes: Tensor,
    wants_gradients: bool,
) -> tuple[px.Array, px.Array | None, px.Array | None]:
    """The loss; and its gradients times `slopes`, with the weight's in f32."""
    targets, classes = given._replace(labels=_flat(given.labels)), weight.shape[0]
    losses, count = px.empty(given.labels.shape, px.f32), _count(targets, classes, reduction)
    dx, dweight, matrix = px.empty_like(x) if wants_gradients else None, None, as_rows(x)
    for rows in _parts_of(matrix, classes):
        inputs, own = matrix[rows], targets.part(rows)
        logits = empty_with_vectors((inputs.shape[0], classes), x.dtype)
        products.multiply(inputs, weight.T, logits)
        own_slopes = slopes[rows] if slopes is not None and slopes.ndim else slopes
        in_place = None if dx is None else Slopes(own_slopes, count, logits)
        launch = _row_losses[logits.shape[0], _threads_for(logits)]
        launch(logits, own, _flat(losses)[rows], None, in_place)
        if dx is not None:
            products.multiply(logits, weight, as_rows(dx)[rows])
            dweight = products.multiply(logits.T, inputs, px.empty_like(weight, px.f32), dweight)
    return _reduced(losses, count, reduction), dx, dweight


@px.op
def _linear_cross_entropy(
    x: px.Array,
    weight: px.Array,
    given: Targets,
    reduction: str,
    is_training: bool,
    autocasts: bool,
) -> tuple[px.Array | None, ...]:
    """In training, the gradients are found at once, which saves computing the logits again."""
    check = Checks("linear_cross_entropy")
    weight = products.factor_for(check, x, weight, autocasts)
    products.check_factors(check, x, weight.shape, None)
    _check_targets(check, given, x.shape[:-1], weight.shape[0], reduction)
    # In f16 they would underflow, as the loss's scale is not known yet.
    is_early = is_training and reduction != "none" and x.dtype != px.f16
    loss, *gradients = _through_logits(x, weight, given, reduction, None, is_early)
    return loss, *(None if x is None else px.stop_gradient(x) for x in gradients)


@px.elementwise
def _scaled(x: float, scale: float) -> float:
    return px.f32(x) * scale


@_linear_cross_entropy.backward
def _(
    gradients: tuple[px.Array, ...],
    results: tuple[px.Array | None, ...],
    x: px.Array,
    weight: px.Array,
    given: Targets,
    reduction: str,
    is_training: bool,
    autocasts: bool,
) -> Tensor:
    slopes, (_, dx, dweight) = _flat_slopes(gradients[0], reduction), results
    if dx is None:
        _, dx, dweight = _through_logits(
            x, converted(weight, x.dtype), given, reduction, slopes, True
        )
        assert dweight is not None
        return dx, converted(dweight, weight.dtype), None, None, None, None
    dx = _scaled(dx, slopes, out=px.empty_like(x))
    return dx, _scaled(dweight, slopes, out=px.empty_like(weight)), None, None, None, None


def linear_cross_entropy(
    input: Tensor,
    weight: Tensor,
    target: Tensor,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The `cross_entropy` of `linear(input, weight)`, whose classes are on its last axis.

    It holds only some rows of the logits at a time, and keeps none.
    """
    targets = Targets(target, ignore_index, None, label_smoothing or None)
    is_training = getattr(input, "requires_grad", False)
    x, autocasts = autocast(input), autocast_type(input) is not None
    return _linear_cross_entropy(x, weight, targets, reduction, is_training, autocasts)[0]
