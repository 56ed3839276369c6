"""Tells PyTorch's users when a launch loses their gradients."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from pyptx.abi.elements import Element
from pyptx.abi.types import ScalarType, ir_type
from pyptx.runtime.launch.requests import Request
from pyptx.runtime.memory.buffers import is_tensor
from pyptx.runtime.support.callers import call_site

if TYPE_CHECKING:
    from pyptx.runtime.launch.native.assembler import Assembler, Held

_warned: WeakSet[Any] = WeakSet()


def has_gradient(element: Element) -> bool:
    return isinstance(element, ScalarType) and ir_type(element).is_float


def is_recording(things: Iterable[object]) -> bool:
    """Whether PyTorch would give a `grad_fn` to what it computed from these."""
    torch = sys.modules.get("torch")
    if not torch or not torch.is_grad_enabled():
        return False
    return any(is_tensor(x) and x.requires_grad for x in things)  # type: ignore[attr-defined]


def has_warned(culprit: object) -> bool:
    return culprit in _warned


def could_warn(request: Request) -> bool:
    writes_floats = any(has_gradient(x.layout.element) for x in request.written_buffers)
    return writes_floats and not has_warned(request.kernel)


def check(request: Request) -> None:
    if is_recording(x.buffer.owner for x in request.arrays) and could_warn(request):
        warn(request.kernel, "launch it from a function marked @px.op")


def warn(culprit: Any, remedy: str) -> None:
    if has_warned(culprit):
        return
    _warned.add(culprit)
    message = (
        f"`{culprit.__name__}` got a tensor that requires a gradient, and none will flow through "
        f"it. To get one, {remedy}. If none is wanted, use torch.no_grad() or .detach()."
    )
    at = call_site()
    warnings.warn_explicit(message, RuntimeWarning, at.file, at.line)


def require_as_now(plan: Assembler, tensors: Sequence[Held]) -> None:
    """Hold a plan to calls that autograd would treat as it does the example."""
    if tensors and plan.require_answer(sys.modules["torch"].is_grad_enabled):
        for tensor in tensors:
            plan.require_same(plan.attribute(tensor, "requires_grad"))
