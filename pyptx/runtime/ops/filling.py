"""One kernel that fills its results, as an op. `custom_op` and JAX's `function` are built on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

from pyptx.runtime.launch.launchable import Launchable
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.trace import Step
from pyptx.runtime.ops.traced import Traced
from pyptx.runtime.ops.tracer import Tracer
from pyptx.runtime.support.tracing import current_tracer

Configuration = tuple[Any, Any] | None  # the grid and the block


def fill(
    kernel: Any,
    inputs: Sequence[Any],
    results: Sequence[Any],
    configuration: Configuration,
    shape: Sequence[int],
) -> None:
    """Inside an op, launch `kernel(*inputs, *results)`. It may write only the results.

    Without a configuration, threads cover `shape`: its last axis along x, and so on. With more
    than three axes, x covers the number of elements.
    """
    guarded = trees.mapped(tuple(inputs), lambda x: x.read_only() if isinstance(x, Traced) else x)
    if not isinstance(kernel, Launchable):  # a tuned one has its own settings
        launch = kernel
    elif configuration:
        launch = kernel[tuple(configuration)]
    else:
        launch = kernel.over(tuple(shape)[::-1] if 0 < len(shape) <= 3 else math.prod(shape))
    launch(*guarded, *results)


def zero_first_what_was_read(arrays: Sequence[Any]) -> None:
    """Of new arrays, which the last launch has been given."""
    tracer = cast(Tracer, current_tracer.get())
    last = tracer.events.pop()
    assert isinstance(last, Step)
    for array in arrays:
        if array.storage in last.reads:
            tracer.clear(array)
    tracer.events.append(last)
