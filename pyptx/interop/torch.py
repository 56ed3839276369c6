"""One kernel as a named operator of PyTorch's, and a check of how PyTorch sees a `px.op`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

import pyptx as px
from pyptx.runtime.launch.autograd import has_gradient, is_recording
from pyptx.runtime.ops import filling, trees
from pyptx.runtime.ops.filling import Configuration
from pyptx.runtime.ops.op import operation_of
from pyptx.runtime.ops.torch import operators

__all__ = ["custom_op", "opcheck"]

Configure = Callable[..., tuple[Any, Any]]  # from the inputs to (grid, block)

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


class _Operator(torch.library.CustomOpDef):  # type: ignore[misc]
    """torch.func cannot use the formula that is registered for an operator, so it gets the op."""

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if not torch._C._are_functorch_transforms_active():
            return self._opoverload(*args, **keywords)
        return self._transformed(*args, *[keywords[x] for x in self._input_names[len(args) :]])


def _launchers(kernel: Any, backward: Any) -> tuple[px.Op[..., Any], px.Op[..., Any]]:
    """Two ops that fill their second argument, and return it."""

    def run(inputs: Any, results: Any, configuration: Configuration, _: Configuration) -> Any:
        filling.fill(kernel, inputs, results, configuration, results[0].shape)
        return results

    def run_backward(args: Any, gradients: Any, configuration: Configuration, size: int) -> Any:
        filling.fill(backward, args, gradients, configuration, args[size].shape)
        return gradients

    def differentiate(slopes: Any, _: Any, inputs: Any, *rest: Any) -> Any:
        are_floats = [isinstance(x, px.Array) and has_gradient(x.dtype) for x in inputs]
        gradients = [
            px.zeros_like(x) if is_float else None
            for x, is_float in zip(inputs, are_floats, strict=True)
        ]
        run_backward(
            [*inputs, *slopes], [x for x in gradients if x is not None], rest[-1], len(inputs)
        )
        return gradients, None, None, None

    run.__name__ = kernel.__name__
    launch = px.op(run)
    if backward is not None:
        launch.backward(differentiate)
    return launch, px.op(run_backward)


def opcheck(op: px.Op[..., Any], /, *args: Any, **keywords: Any) -> dict[str, str]:
    """Run `torch.library.opcheck` on the operator that stands for this call in compiled code."""
    leaves, structure = trees.flatten((args, keywords))
    site = operators.site_for(operation_of(op), structure, leaves)
    is_mutating = not (site.is_plain or is_recording(leaves))
    return dict(torch.library.opcheck(*operators.operator_call(site, leaves, is_mutating)))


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
    launch, launch_backward = _launchers(kernel, backward)

    def allocate(*args: Any) -> list[torch.Tensor]:
        made = outputs(*args)
        results = list(made) if isinstance(made, (tuple, list)) else [made]
        if len(results) != count:
            problem = f"`outputs` gave {len(results)} tensors, but `count` is {count}"
            raise px.Error(problem, "set `count=`")
        return results

    def configurations(args: Sequence[Any]) -> tuple[Configuration, Configuration]:
        forward = configure(*args) if configure else None
        return forward, configure_backward(*args) if configure_backward else forward

    def forward(*args: Any) -> Any:
        results = launch(_resolved(args), allocate(*args), *configurations(args))
        return results[0] if count == 1 else tuple(results)

    def transformed(*args: Any) -> Any:
        results = launch(args, [x.detach() for x in allocate(*args)], *configurations(args))
        return results[0] if count == 1 else tuple(results)

    schema = f"({inputs}) -> ({', '.join(['Tensor'] * count)})"
    if earlier := _libraries.pop(name, None):  # it is being defined again
        earlier._destroy()
    operator = torch.library.custom_op(
        name, torch.no_grad()(forward), mutates_args=(), schema=schema
    )
    operator.register_fake(outputs)
    operator.__class__, operator._transformed, operator._input_names = (
        _Operator,
        transformed,
        list(types),
    )
    _refuse_forward_mode(name)
    if backward is None:
        return operator

    def zeroed(*args: Any) -> list[torch.Tensor]:
        return [torch.zeros_like(x) for x in args[:size] if _has_gradient(x)]

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def run_backward(*args: Any) -> list[torch.Tensor]:
        return launch_backward(_resolved(args), zeroed(*args), configurations(args[:size])[1], size)  # type: ignore[no-any-return]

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


def _resolved(args: Sequence[Any]) -> list[Any]:
    return [x.resolve_conj().resolve_neg() if isinstance(x, torch.Tensor) else x for x in args]


def _has_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())
