"""Kernels as PyTorch operators."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

import pyptx as px
from pyptx.interop.launching import Configure, as_list, launch

__all__ = ["custom_op"]

_SCALARS = {int: "SymInt", float: "float", bool: "bool"}
_libraries: dict[str, Any] = {}


def _input_types(outputs: Callable[..., Any]) -> dict[str, str]:
    parameters = inspect.signature(outputs, eval_str=True).parameters
    if any(
        p.kind not in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) or p.default is not p.empty
        for p in parameters.values()
    ):
        raise px.Error(
            "`outputs` must have one plain parameter for each input",
            "remove defaults, `*` and `**`",
        )
    return {name: _SCALARS.get(p.annotation, "Tensor") for name, p in parameters.items()}


class _Input(torch.Tensor):  # type: ignore[misc]
    """A launch refuses to write it: PyTorch has been told that the operator changes no input."""

    _pyptx_read_only = True
    __torch_function__ = torch._C._disabled_torch_function_impl


def _as_input(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.resolve_conj().resolve_neg().as_subclass(_Input)


def _run(
    kernel: px.Kernel, inputs: Any, results: list[Any], configuration: Any, model: torch.Tensor
) -> None:
    with px.Device(str(model.device)):
        launch(kernel, [*map(_as_input, inputs), *results], configuration, model.shape)


def _refuse_forward_mode(name: str) -> None:
    """PyTorch would take the tangent for zero."""

    def guard(key: str) -> None:
        original = torch.library.get_kernel(name, key)

        def checked(keyset: Any, *args: Any) -> Any:
            tensors = (x for x in args if isinstance(x, torch.Tensor))
            if any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
                raise px.Error(f"{name} has no forward-mode derivative", "use reverse mode")
            return original.call_boxed(keyset, *args)

        library.impl(short_name, checked, key, with_keyset=True)

    namespace, short_name = name.split("::")
    library = _libraries[name] = torch.library.Library(namespace, "FRAGMENT")
    guard("AutogradCPU")
    guard("AutogradCUDA")


def custom_op(
    name: str,
    kernel: px.Kernel,
    outputs: Callable[..., Any],
    *,
    count: int = 1,
    configure: Configure | None = None,
    backward: px.Kernel | None = None,
    configure_backward: Configure | None = None,
) -> Any:
    """Register `kernel(*inputs, *outputs)` as the operator `name`, such as "mylib::scale".

    `outputs(*inputs)` allocates the `count` results. Its parameters are the operator's: tensors,
    unless they are annotated `int`, `float` or `bool`. The kernel must write only the results.
    `configure(*inputs)` gives `(grid, block)`; by default, threads cover the first result, with
    its last axis along x.

    `backward(*inputs, *result_gradients, *input_gradients)` gets a zeroed gradient for each
    floating-point tensor input. By default it is launched as the forward kernel is.
    """
    types = _input_types(outputs)
    inputs = ", ".join(f"{kind} {parameter}" for parameter, kind in types.items())
    size = len(types)

    def forward(*args: Any) -> Any:
        results = as_list(allocated := outputs(*args))
        if len(results) != count:
            raise px.Error(
                f"`outputs` gave {len(results)} tensors, but `count` is {count}", "set `count=`"
            )
        _run(kernel, args, results, configure and configure(*args), results[0])
        return allocated

    schema = f"({inputs}) -> ({', '.join(['Tensor'] * count)})"
    if earlier := _libraries.pop(name, None):  # it is being defined again
        earlier._destroy()
    operator = torch.library.custom_op(name, forward, mutates_args=(), schema=schema)
    operator.register_fake(outputs)
    _refuse_forward_mode(name)
    if backward is None:
        return operator

    def zeroed(*args: Any) -> list[torch.Tensor]:
        return [torch.zeros_like(x) for x in args[:size] if _has_gradient(x)]

    def run_backward(*args: Any) -> list[torch.Tensor]:
        gradients, choose = zeroed(*args), configure_backward or configure
        _run(backward, args, gradients, choose and choose(*args[:size]), args[size])
        return gradients

    schema = f"({inputs}{''.join(f', Tensor _gradient{i}' for i in range(count))}) -> Tensor[]"
    reverse = torch.library.custom_op(
        f"{name}_backward", run_backward, mutates_args=(), schema=schema
    )
    reverse.register_fake(zeroed)

    def remember(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*(x for x in inputs if isinstance(x, torch.Tensor)))
        ctx.scalars = [... if isinstance(x, torch.Tensor) else x for x in inputs]

    def differentiate(ctx: Any, *result_gradients: Any) -> tuple[Any, ...]:
        tensors = iter(ctx.saved_tensors)
        args = [next(tensors) if x is ... else x for x in ctx.scalars]
        gradients = iter(reverse(*args, *result_gradients))
        return tuple(next(gradients) if _has_gradient(x) else None for x in args)

    operator.register_autograd(differentiate, setup_context=remember)
    return operator


def _has_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())
