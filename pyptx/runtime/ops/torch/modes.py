"""What PyTorch is doing around a call: autocast, forward mode, tracing and transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

from pyptx.capture.dependencies import ITEM_GUARD, Guard
from pyptx.errors import Error
from pyptx.runtime.launch import autograd
from pyptx.runtime.ops.libraries import torch_type
from pyptx.runtime.ops.sites import Callee

if TYPE_CHECKING:
    from pyptx.runtime.launch.native.assembler import Assembler, Held

_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__


def tensors_in(leaves: Sequence[Any]) -> list[torch.Tensor]:
    return [x for x in leaves if isinstance(x, torch.Tensor)]


def prepared(op: Callee, leaves: Sequence[Any]) -> list[Any] | None:
    """The leaves as the op needs them; None if they already are."""

    def converted(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if op.is_backward and (leaf.is_conj() or leaf.is_neg() or leaf._is_zerotensor()):
            return leaf.clone()  # autograd passes such lazy tensors to a backward
        if op.autocast is False or not leaf.is_floating_point():
            return leaf
        kind = leaf.device.type
        if leaf.dtype is torch.float64 or kind == "meta" or not torch.is_autocast_enabled(kind):
            return leaf
        return leaf.to(
            torch.get_autocast_dtype(kind) if op.autocast is True else torch_type(op.autocast)
        )

    found = [converted(x) for x in leaves]
    return found if any(a is not b for a, b in zip(found, leaves, strict=True)) else None


def forward_mode_error(name: str) -> Error:
    return Error(f"`{name}` has no forward-mode derivative", "use reverse mode")


def refuse_forward_mode(op: Callee, leaves: Sequence[Any]) -> None:
    """PyTorch would take the tangent for zero."""
    if forward_ad._current_level >= 0 and not is_transforming():
        if any(forward_ad.unpack_dual(x).tangent is not None for x in tensors_in(leaves)):
            raise forward_mode_error(op.__name__)


def is_transforming() -> bool:
    """Under `torch.func`."""
    return bool(torch._C._are_functorch_transforms_active())


def is_stand_in(tensor: torch.Tensor) -> bool:
    """Whether it has no memory of its own for a kernel to use."""
    return (
        type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH
        or tensor.is_meta
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        or torch._is_functional_tensor(tensor)
    )


def are_traced(leaves: Sequence[Any]) -> bool:
    """Whether the call must go through PyTorch's dispatcher, for someone who is watching there."""
    tensors = tensors_in(leaves)
    if any(map(torch._C._functorch.is_legacy_batchedtensor, tensors)):
        raise Error("ops lack `is_grads_batched` and `vectorize`", "use torch.func.vmap or jacrev")
    if torch._C._is_tracing():
        raise Error("ops cannot be traced by torch.jit", "use torch.export or torch.compile")
    is_watched = torch._C._len_torch_dispatch_stack() > 0 and not (
        torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)
    )
    return is_watched or any(map(is_stand_in, tensors))


def require_as_now(plan: Assembler, op: Callee, tensors: Sequence[Held]) -> None:
    """Hold a plan to calls around which PyTorch is doing what it is doing now."""
    from pyptx.runtime.launch.native.assembler import Unplannable

    if forward_ad._current_level >= 0:
        raise Unplannable
    level = Guard(ITEM_GUARD, vars(forward_ad), "_current_level", forward_ad._current_level)
    plan.require_guards([level])
    plan.require_answer(torch._C._len_torch_dispatch_stack)
    plan.require_answer(torch._C._is_tracing)
    if op.autocast is not False:
        kind = tensors[0].value.device.type
        if plan.require_answer(torch.is_autocast_enabled, kind):
            plan.require_answer(torch.get_autocast_dtype, kind)
    if not (op.is_library and autograd.has_warned(op)):
        autograd.require_as_now(plan, tensors)
