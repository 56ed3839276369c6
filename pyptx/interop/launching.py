"""How an operation's kernel is launched, whichever framework calls it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import pyptx as px

Configure = Callable[..., tuple[Any, Any]]  # from the inputs to (grid, block)


def launch(
    kernel: px.Kernel,
    args: Sequence[Any],
    configuration: tuple[Any, Any] | None,
    shape: Sequence[int],
) -> None:
    """Without a configuration, threads cover `shape`: its last axis along x, and so on.

    With more than three axes, x covers the number of elements.
    """
    if configuration:
        kernel[tuple(configuration)](*args)
    else:
        kernel.over(tuple(shape)[::-1] if 0 < len(shape) <= 3 else math.prod(shape))(*args)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (tuple, list)) else [value]
