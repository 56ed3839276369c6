"""One kernel as a function that `jax.jit` can call. For anything more, write a `px.op`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import pyptx as px
from pyptx.runtime.ops import filling, trees
from pyptx.runtime.ops.jax import calls
from pyptx.runtime.ops.op import operation_of

__all__ = ["function"]


def function(
    kernel: px.Kernel,
    outputs: Callable[..., Any],
    *,
    configure: Callable[..., tuple[Any, Any]] | None = None,
) -> Callable[..., Any]:
    """`kernel(*inputs, *outputs)` as a function of its inputs, on a GPU or the CPU.

    `outputs(*inputs)` gives something with a shape and a dtype, or a tuple of those. Inputs that
    are not JAX's arrays are fixed when it is traced. Results that it reads start as zeros.
    `configure(*inputs)` gives `(grid, block)`; by default, threads cover the first result, with
    its last axis along x.
    """

    def run(inputs: Any, models: Any, configuration: filling.Configuration) -> list[px.Array]:
        results = [px.empty(shape, dtype) for shape, dtype in models]
        filling.fill(kernel, inputs, results, configuration, results[0].shape)
        filling.zero_first_what_was_read(results)
        return results

    run.__name__ = kernel.__name__
    operation = operation_of(px.op(run))

    def call(*inputs: Any) -> Any:
        given = outputs(*inputs)
        is_several = isinstance(given, (tuple, list))
        models = [(tuple(x.shape), np.dtype(x.dtype)) for x in (given if is_several else [given])]
        leaves, structure = trees.flatten(((inputs, models, configure and configure(*inputs)), {}))
        results = calls.traced(operation, structure, leaves)
        return tuple(results) if is_several else results[0]

    return call
