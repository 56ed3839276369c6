"""`px.check_gradient`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyptx.abi.types import ScalarType, f32, f64, ir_type
from pyptx.errors import Error
from pyptx.lang.gradients import vjp
from pyptx.runtime.arrays.creation import asarray
from pyptx.runtime.ops import trees
from pyptx.runtime.support.callers import call_site

_TOLERANCES = {f64: 1e-6, f32: 1e-3}
_ROUNDINGS = 4  # units in the last place, by which a result may be off
_Floats = NDArray[np.float64]


class _Trial(NamedTuple):
    where: str
    derived: float
    measured: float
    noise: float  # how far rounding may have moved what was measured

    def error(self, scale: float) -> float:
        excess = abs(self.derived - self.measured) - self.noise
        return float(np.inf if np.isnan(excess) else max(excess, 0) / scale)


def check_gradient(
    function: Callable[..., Any],
    *args: Any,
    argnums: int | tuple[int, ...] | None = None,
    tolerance: float | None = None,
    samples: int = 32,
) -> float:
    """Compare the gradient of a host function or an op with central differences.

    For each array of floats, or those in `argnums`, it tries `samples` elements and then all at
    once. Several results count with random weights. It gives the worst error that rounding does not
    explain, relative to that array's largest slope. If that is over `tolerance`, by default 1e-6
    in f64 and 1e-3 in f32, it raises an error that names the element.
    """
    check = _Check(function, args, samples)
    limit = _TOLERANCES[check.narrowest] if tolerance is None else tolerance
    places = range(len(args)) if argnums is None else np.arange(len(args))[np.ravel(argnums)]
    errors: dict[_Trial, float] = {}
    for trials in (x for place in places for x in check.trials_of(place)):
        scale = float(np.nanmax([0, *(abs(x) for t in trials for x in (t.derived, t.measured))]))
        if 0 < scale < trials[0].noise:
            problem = f"differences are too coarse for the slope by {trials[0].where}"
            raise Error(problem, "check it in f64, or at another point", call_site())
        errors |= {x: x.error(scale or 1.0) for x in trials}
    if not errors:
        raise Error("there is nothing to check", "pass and return arrays of floats", call_site())
    if misses := [x for x, error in errors.items() if error > limit]:
        where, derived, measured, _ = max(misses, key=lambda x: ("[" in x.where, errors[x]))
        problem = f"the gradient by {where} is {derived:.6g}, but differences give {measured:.6g}"
        hint = "it is wrong, unless the function has a kink or a jump there; f64 tells best"
        raise Error(problem, hint, call_site())
    return max(errors.values())


class _Check:
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], samples: int) -> None:
        self._function, self._args, self._samples = function, args, samples
        self._random = np.random.default_rng(0)
        result, pull_back = vjp(function, *args)
        types = {asarray(x).dtype for x in trees.flatten((args, result))[0] if _has_floats(x)}
        if not types <= _TOLERANCES.keys():
            problem = "differences can check only arrays of f32 and f64"
            raise Error(problem, "check the same code with those", call_site())
        self.narrowest = f32 if f32 in types else f64
        self._epsilon = float(np.finfo(self.narrowest.dtype).eps)
        self._is_single = trees.children(result) is None
        weights = trees.mapped(result, self._weights_for)
        self._weights, self._gradients = _joined(weights), pull_back(weights)

    def _weights_for(self, leaf: Any) -> Any:
        if not _has_floats(leaf):
            return None
        weights = self._random.uniform(0.5, 1.5, asarray(leaf).shape)
        if self._is_single and weights.size <= 1:
            weights = np.ones_like(weights)
        return _like(leaf, weights)

    def trials_of(self, place: int) -> Iterator[list[_Trial]]:
        """For each array in an argument."""
        named = _pairs(self._args[place], self._gradients[place], f"argument {place}")
        for name, leaf, gradient in named:
            slopes, trials = _values(gradient), []
            if not slopes.size:
                continue
            chosen = self._random.choice(slopes.size, min(self._samples, slopes.size), False)
            for number in dict.fromkeys([np.abs(slopes).argmax(), *chosen]):
                direction = np.zeros(slopes.shape)
                direction.flat[number] = 1
                index = [int(i) for i in np.unravel_index(number, slopes.shape)]
                where = f"{name} at {index}" if index else name
                trials.append(
                    _Trial(where, slopes.flat[number], *self._slope(place, leaf, direction))
                )
            direction = self._random.choice([-1, 1], slopes.shape) / np.sqrt(slopes.size)
            where, derived = f"{name} in a random direction", float(np.vdot(slopes, direction))
            yield [*trials, _Trial(where, derived, *self._slope(place, leaf, direction))]

    def _slope(self, place: int, leaf: Any, direction: _Floats) -> tuple[float, float]:
        """And its noise."""
        values = _values(leaf)
        size = float(np.sqrt(np.mean(values**2))) or 1.0
        step = self._epsilon ** (1 / 3) * size / np.abs(direction).max()
        above, below = (self._terms(place, leaf, values + x * direction) for x in (step, -step))
        changed = above[above != below]
        noise = _ROUNDINGS * self._epsilon * np.linalg.norm(changed if changed.size else above[:1])
        return (above - below).sum() / (2 * step), float(noise / step)

    def _terms(self, place: int, leaf: Any, values: _Floats) -> _Floats:
        new = float(values) if isinstance(leaf, float) else _like(leaf, values)
        args = list(self._args)
        args[place] = trees.mapped(args[place], lambda x: new if x is leaf else x)
        return _joined(vjp(self._function, *args)[0]) * self._weights


def _has_floats(leaf: Any) -> bool:
    dtype = asarray(leaf).dtype if trees.is_any_array(leaf) else None
    return isinstance(dtype, ScalarType) and ir_type(dtype).is_float


def _values(leaf: Any) -> _Floats:
    return np.array(leaf if isinstance(leaf, float) else asarray(leaf).numpy(), np.float64)


def _joined(value: Any) -> _Floats:
    return np.concatenate(
        [[], *(_values(x).ravel() for x in trees.flatten(value)[0] if _has_floats(x))]
    )


def _like(array: Any, values: _Floats) -> Any:
    model = asarray(array)
    return asarray(values, model.dtype, model.device)


def _pairs(value: Any, gradient: Any, name: str) -> Iterator[tuple[str, Any, Any]]:
    """Each leaf that has a gradient, with its name and that."""
    items = trees.children(value)
    if items is None and (isinstance(value, float) or _has_floats(value)):
        yield name, value, gradient
    keys = list(value) if isinstance(value, dict) else range(len(items or ()))
    for key, item, part in zip(keys, items or (), trees.children(gradient) or (), strict=False):
        yield from _pairs(item, part, f"item {key!r} of {name}")
