"""Ops in PyTorch's dispatcher, for torch.compile, torch.export and torch.func.

A few operators serve for all ops. `pyptx::call` leaves its inputs alone. `pyptx::write_N` writes
some, and has N results, as PyTorch cannot functionalise one that gives a list.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from pyptx.errors import Error
from pyptx.runtime.launch.autograd import has_gradient, is_recording
from pyptx.runtime.memory.buffers import Buffer
from pyptx.runtime.ops.libraries import torch_type
from pyptx.runtime.ops.sites import Callee, Site, changed_error, refuse_outside_writes, site_of
from pyptx.runtime.ops.torch import forms, modes
from pyptx.runtime.ops.torch.forms import Form
from pyptx.runtime.ops.torch.recording import wanted_leaves
from pyptx.runtime.ops.torch.stand_ins import StandIns, device_of
from pyptx.runtime.ops.trace import Match, Output
from pyptx.runtime.ops.traces import numbers_of
from pyptx.runtime.ops.trees import Structure, flat_structure

_MAX_RESULTS_OF_WRITE = 8
_PARAMETERS = "Tensor[] tensors, SymInt[] integers, float[] floats, SymInt[] sizes"


def _shaped(op: Callee, structure: Structure, stand_ins: StandIns) -> Match:
    inputs = stand_ins.inputs
    trace = op.traces.find_for_symbols(structure, inputs, stand_ins.device, stand_ins.has_symbols)
    match = trace.match(numbers_of(inputs), trace.for_shapes)
    assert match is not None
    return match


def site_for(op: Callee, structure: Structure, leaves: Sequence[Any]) -> Site:
    stand_ins = StandIns(leaves)
    return site_of(op, structure, stand_ins.inputs, _shaped(op, structure, stand_ins).trace)


def traced(op: Callee, structure: Structure, leaves: list[Any]) -> Any:
    """Any call that autograd cannot simply be told of afterwards."""
    stand_ins = StandIns(leaves)
    match = _shaped(op, structure, stand_ins)
    site = site_of(op, structure, stand_ins.inputs, match.trace)
    if modes.are_traced(leaves):
        refuse_outside_writes(match.trace, [isinstance(x, torch.Tensor) for x in leaves])
    if wanted_leaves(site, leaves) or modes.is_transforming():
        # The backward gets the old values of what is written.
        inputs = [x.clone() if place in site.written else x for place, x in enumerate(leaves)]
        arrays = _written_back(site, leaves, _Differentiable.apply(site, *inputs))
    else:
        inputs = [x.detach() if is_recording([x]) else x for x in leaves]
        if sum(x.source is None for x in site.results) > _MAX_RESULTS_OF_WRITE and site.written:
            arrays = _written_back(site, leaves, dispatch(site, inputs, is_mutating=False))
        else:
            fresh = iter(dispatch(site, inputs, is_mutating=not site.is_plain))
            arrays = [next(fresh) if x.source is None else leaves[x.source] for x in site.returned]
    outputs = [
        x if isinstance(x, Output) else stand_ins.theirs(match.value(x))
        for x in match.trace.outputs
    ]
    return site.assembled(arrays, outputs)


def _written_back(site: Site, leaves: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    pairs = zip(site.results, arrays, strict=True)
    return [
        leaves[x.source].copy_(array) if x.source in site.written else array for x, array in pairs
    ]


def operator_call(
    site: Site, leaves: Sequence[Any], is_mutating: bool
) -> tuple[Any, tuple[Any, ...]]:
    """An operator, and its arguments."""
    stand_ins, op = StandIns(leaves), site.mutating if is_mutating else site.functional
    match = _shaped(op, flat_structure(stand_ins.inputs), stand_ins)
    made = match.trace.results
    results = tuple([(torch_type(x.array.layout.element), x.order) for x in made])
    sizes = [stand_ins.theirs(n) for x in made for n in match.value(x.array.shape)]
    written = site.written if is_mutating else ()
    sources = tuple([forms.source_of(x, place in written) for place, x in enumerate(leaves)])
    lists = [
        [x for x, source in zip(leaves, sources, strict=True) if source == kind]
        for kind in range(4)
    ]
    lists[forms.FLOAT] = [float(x) for x in lists[forms.FLOAT]]
    text = forms.text_of(Form(site, is_mutating, sources, results))
    if written:
        return getattr(torch.ops.pyptx, f"write_{len(results)}").default, (text, *lists, sizes)
    return torch.ops.pyptx.call.default, (text, *lists[forms.TENSOR :], sizes)


def dispatch(site: Site, leaves: Sequence[Any], is_mutating: bool) -> list[Any]:
    if not modes.are_traced(leaves):
        return list((site.mutating if is_mutating else site.functional).entry(*leaves))
    operator, args = operator_call(site, leaves, is_mutating)
    results = operator(*args)
    return [results] if isinstance(results, torch.Tensor) else list(results or ())


# Gradients


def _remember(
    ctx: Any, site: Site, leaves: Sequence[Any], results: Sequence[Any], needed: Sequence[bool]
) -> None:
    elements = site.outline.elements
    wanted = tuple(i for i, x in enumerate(elements) if x and has_gradient(x) and needed[i])
    things = [*results, *leaves]
    found = StandIns(things)
    saved, _ = site.saved(wanted, found.inputs, found.device, found.has_symbols)
    ctx.site, ctx.wanted, ctx.backward_op = site, wanted, site.backward(wanted)
    ctx.places = [place for place in saved if isinstance(things[place], torch.Tensor)]
    ctx.residuals = [
        tuple(x.shape) if type(described) is Buffer and (i in ctx.places or i not in saved) else x
        for i, (x, described) in enumerate(zip(things, found.inputs, strict=True))
    ]
    ctx.save_for_backward(*[things[place] for place in ctx.places])
    ctx.mark_non_differentiable(*[x for i, x in enumerate(results) if i not in site.differentiable])


def _gradients(ctx: Any, slopes: Sequence[Any]) -> list[Any]:
    """One for each leaf."""
    site, residuals = ctx.site, list(ctx.residuals)
    for place, tensor in zip(ctx.places, ctx.saved_tensors, strict=True):
        residuals[place] = tensor
    found = ctx.backward_op.entry(*[slopes[i] for i in site.differentiable], *residuals)
    by_leaf = dict(zip(ctx.wanted, found, strict=True))
    return [by_leaf.get(place) for place in range(len(site.outline.elements))]


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    """torch.func cannot use the formula that is registered for an operator."""

    generate_vmap_rule = True

    @staticmethod
    def forward(site: Site, *leaves: Any) -> tuple[Any, ...]:
        return tuple(dispatch(site, leaves, is_mutating=False))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.op_name = inputs[0].op.__name__
        _remember(
            ctx, inputs[0], inputs[1:], output, ctx.needs_input_grad[1:] or [False] * len(inputs)
        )

    @staticmethod
    def backward(ctx: Any, *slopes: Any) -> tuple[Any, ...]:
        return None, *_gradients(ctx, slopes)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> None:
        raise modes.forward_mode_error(ctx.op_name)


def _remember_call(ctx: Any, inputs: tuple[Any, ...], output: list[Any]) -> None:
    text, *lists, _ = inputs
    ctx.form = form = forms.form_of(text)
    if form.is_mutating:
        raise Error(f"`{form.site.op.__name__}` was traced without gradients", "trace it with them")
    leaves = form.leaves((), *lists)
    ctx.numbers = [None if x else [] for x in inputs[2:]]  # an empty list passes for one of tensors
    _remember(ctx, form.site, leaves, output, [getattr(x, "requires_grad", False) for x in leaves])


def _differentiate_call(ctx: Any, slopes: list[Any]) -> tuple[Any, ...]:
    pairs = zip(_gradients(ctx, slopes), ctx.form.sources, strict=True)
    return None, [x for x, source in pairs if source == forms.TENSOR], *ctx.numbers


def _batch_call(
    info: Any, axes: Sequence[Any], text: str, tensors: list[Any], *numbers: Any
) -> Any:
    form, (integers, floats, _) = forms.form_of(text), numbers
    moved = [
        x if axis is None else x.movedim(axis, 0) for x, axis in zip(tensors, axes[1], strict=True)
    ]
    flags = iter([axis is not None for axis in axes[1]])
    is_batched = tuple([source == forms.TENSOR and next(flags) for source in form.sources])
    op, leaves = (
        form.site.batched(is_batched),
        [info.batch_size, *form.leaves((), moved, integers, floats)],
    )
    site = site_for(op, flat_structure(StandIns(leaves).inputs), leaves)
    results = dispatch(site, leaves, is_mutating=False)
    return results, [0] * len(results)


# The operators


def _empty(shape: Sequence[Any], dtype: torch.dtype, order: Sequence[int], device: Any) -> Any:
    return torch.empty_permuted(shape, order, dtype=dtype, device=device)


def _run(text: str, *lists: Any) -> list[Any]:
    form = forms.form_of(text)
    with torch.no_grad():
        results = list(form.op.entry(*form.leaves(*lists[:-1])))
    for i, (shape, (dtype, order)) in enumerate(
        zip(form.shapes(lists[-1]), form.results, strict=True)
    ):
        result = results[i]
        if result.shape != shape or result.dtype is not dtype:
            raise changed_error(form.site.op)
        if not (result if len(order) < 2 else result.permute(order)).is_contiguous():
            results[i] = _empty(shape, dtype, order, result.device).copy_(result)
    return results


def _pretend(text: str, *lists: Any) -> list[Any]:
    form, device = forms.form_of(text), device_of([*lists[forms.WRITTEN], *lists[forms.TENSOR]])
    pairs = zip(form.shapes(lists[-1]), form.results, strict=True)
    return [_empty(shape, *result, device) for shape, result in pairs]


def _unlisted(results: list[Any]) -> Any:
    return tuple(results) if len(results) > 1 else next(iter(results), None)


def _define(name: str, schema: str, run: Any, pretend: Any) -> None:
    _library.define(f"{name}(str site, {schema}", tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pyptx::{name}", pretend, lib=_library)


def _define_all() -> None:
    _define(
        "call",
        f"{_PARAMETERS}) -> Tensor[]",
        lambda text, *lists: _run(text, (), *lists),
        lambda text, *lists: _pretend(text, (), *lists),
    )
    torch.library.register_autograd(
        "pyptx::call", _differentiate_call, setup_context=_remember_call, lib=_library
    )
    torch.library.register_vmap("pyptx::call", _batch_call, lib=_library)
    for count in range(_MAX_RESULTS_OF_WRITE + 1):
        _define(
            f"write_{count}",
            f"Tensor(a!)[] written, {_PARAMETERS}) -> ({', '.join(['Tensor'] * count)})",
            lambda *args: _unlisted(_run(*args)),
            lambda *args: _unlisted(_pretend(*args)),
        )


_library = torch.library.Library("pyptx", "DEF")
_define_all()
