"""Python's operations on whole sequences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pyptx.lang.internal import matches


def sum_(values: Any, /, start: Any = 0) -> Any:
    for value in values:
        start = start + value
    return start


def any_(values: Any, /) -> bool:
    for value in values:  # noqa: SIM110 (this is the definition of `any`)
        if value:
            return True
    return False


def all_(values: Any, /) -> bool:
    for value in values:  # noqa: SIM110
        if not value:
            return False
    return True


def enumerate_(values: Any, count: Any) -> Iterator[Any]:
    for value in values:
        yield count, value
        count += 1


def map_(function: Any, values: Any) -> Iterator[Any]:
    for value in values:
        yield function(value)


def product(*factors: Any) -> Iterator[Any]:
    for first in factors[0]:
        if len(factors) == 1:
            yield (first,)
        else:
            for rest in product(*factors[1:]):
                yield (first, *rest)


def contains(values: Any, item: Any) -> bool:
    return any(matches(value, item) for value in values)


def range_contains(values: Any, item: Any) -> Any:
    start, stop, step = values.start, values.stop, values.step
    inside = start <= item < stop if step > 0 else stop < item <= start
    return inside and (item - start) % step == 0


def equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(matches(x, y) for x, y in zip(a, b, strict=False))


def ordered(a: Any, b: Any, compare: Any) -> Any:
    for x, y in zip(a, b, strict=False):
        if not matches(x, y):
            return compare(x, y)
    return compare(len(a), len(b))


def extreme_by_key(values: Any, key: Any, beats: Any) -> Any:
    assert len(values) > 0, "min() or max() of an empty sequence"
    best = values[0]
    best_key = key(best)
    for value in values[1:]:
        value_key = key(value)
        if beats(value_key, best_key):
            best, best_key = value, value_key
    return best


def reduce(function: Any, values: Any, /, *initial: Any) -> Any:
    assert initial or len(values) > 0, "reduce() of an empty sequence needs an initial value"
    total = initial[0] if initial else values[0]
    for value in values if initial else values[1:]:
        total = function(total, value)
    return total
