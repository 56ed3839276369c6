"""`px.stop_gradient`."""

from __future__ import annotations

import sys
from typing import Any, TypeVar, cast

from pyptx.runtime.memory.buffers import is_tensor
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.traced import Traced

T = TypeVar("T")


def stop_gradient(value: T) -> T:
    """The same array, or arrays, through which no gradient flows.

    An op returns its statistics like this: they get no gradient, and its backward can read them.
    """
    return cast(T, trees.mapped(value, _stopped))


def _stopped(leaf: Any) -> Any:
    if isinstance(leaf, Traced):
        view = leaf.view_of(leaf.layout)
        view.is_stopped = True
        return view
    if is_tensor(leaf):
        return leaf.detach()
    jax = sys.modules.get("jax")
    return jax.lax.stop_gradient(leaf) if jax and isinstance(leaf, jax.Array) else leaf
