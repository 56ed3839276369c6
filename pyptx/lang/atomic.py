"""Atomic operations on `array[index]`. All but `store` return the old value.

`order` is "relaxed", "acquire", "release", "acq_rel" or "seq_cst". `scope` says which threads the
operation is atomic for: "block", "cluster", "device" or "system".
"""

from __future__ import annotations

from typing import Any

from pyptx.lang.primitive import primitive

__all__ = ["add", "and_", "cas", "exchange", "load", "max", "min", "or_", "store", "sub", "xor"]


@primitive
def add(
    array: Any, index: Any, value: Any, *, order: str = "relaxed", scope: str = "device"
) -> Any:
    """Add `value`."""


@primitive
def sub(
    array: Any, index: Any, value: Any, *, order: str = "relaxed", scope: str = "device"
) -> Any:
    """Subtract `value`."""


@primitive
def min(
    array: Any, index: Any, value: Any, *, order: str = "relaxed", scope: str = "device"
) -> Any:
    """Keep the smaller value. A NaN loses to a number."""


@primitive
def max(
    array: Any, index: Any, value: Any, *, order: str = "relaxed", scope: str = "device"
) -> Any:
    """Keep the larger value. A NaN loses to a number."""


@primitive
def and_(
    array: Any, index: Any, value: Any, *, order: str = "relaxed", scope: str = "device"
) -> Any:
    """Bitwise and."""


@primitive
def or_(
    array: Any, index: Any, value: Any, *, order: str = "relaxed", scope: str = "device"
) -> Any:
    """Bitwise or."""


@primitive
def xor(
    array: Any, index: Any, value: Any, *, order: str = "relaxed", scope: str = "device"
) -> Any:
    """Bitwise exclusive or."""


@primitive
def exchange(
    array: Any, index: Any, value: Any, *, order: str = "relaxed", scope: str = "device"
) -> Any:
    """Replace the element with `value`."""


@primitive
def cas(
    array: Any,
    index: Any,
    expected: Any,
    value: Any,
    *,
    order: str = "relaxed",
    scope: str = "device",
) -> Any:
    """Replace the element with `value` if it has the same bits as `expected`."""


@primitive
def load(array: Any, index: Any, *, order: str = "relaxed", scope: str = "device") -> Any:
    """Read the element. A loop that does this sees other threads' writes."""


@primitive
def store(
    array: Any, index: Any, value: Any, *, order: str = "relaxed", scope: str = "device"
) -> None:
    """Write the element."""
