"""Ops under JAX's transformations: a rule for gradients, around one for vmap, around XLA's call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from pyptx.abi.layout import dense
from pyptx.errors import Error
from pyptx.runtime.devices.device import Device
from pyptx.runtime.launch.autograd import has_gradient
from pyptx.runtime.memory.buffers import Buffer, element_of
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.jax import handling
from pyptx.runtime.ops.libraries import require_jax_type
from pyptx.runtime.ops.sites import Callee, Site, refuse_outside_writes, site_of
from pyptx.runtime.ops.trace import Match, Output
from pyptx.runtime.ops.traced import input_address
from pyptx.runtime.ops.trees import Structure


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array)


def _described(leaves: Sequence[Any]) -> list[Any]:
    """XLA passes contiguous arrays."""
    return [
        Buffer(input_address(place), dense(element_of(x.dtype), _shape_of(x)), None, False, None)
        if _is_array(x)
        else x
        for place, x in enumerate(leaves)
    ]


def _shape_of(array: Any) -> tuple[int, ...]:
    if not all(isinstance(n, int) for n in array.shape):
        raise Error("ops lack JAX's symbolic shapes", "export with fixed shapes")
    return tuple(array.shape)


def _device() -> Device:
    """Where it will most likely run. The call is traced again if it runs elsewhere."""
    chosen = jax.config.jax_default_device or jax.default_backend()
    platform = chosen if isinstance(chosen, str) else chosen.platform
    return Device("cpu" if platform == "cpu" else "cuda")


def _find(op: Callee, structure: Structure, leaves: Sequence[Any]) -> tuple[Site, Match]:
    inputs = _described(leaves)
    match = op.traces.find(structure, inputs, _device())
    return site_of(op, structure, inputs, match.trace), match


def _with_arrays(leaves: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    given = map(jax.numpy.asarray, arrays)  # JAX may hand a rule a plain number
    return [next(given) if x is _ARRAY else x for x in leaves]


_ARRAY = object()  # in place of a tracer, which a rule must not hold on to


def _split(leaves: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The leaves without their arrays, and the arrays."""
    return [_ARRAY if _is_array(x) else x for x in leaves], [*filter(_is_array, leaves)]


def _result(site: Site, match: Match, arrays: Sequence[Any]) -> Any:
    outputs = [x if isinstance(x, Output) else match.value(x) for x in match.trace.outputs]
    return site.assembled(arrays, outputs)


def _require_returned(site: Site) -> None:
    if len(site.results) > len(site.returned):
        problem = f"`{site.op.__name__}` writes an argument that it does not return"
        raise Error(problem, "JAX's arrays cannot change, so return it, and use that result")


def on_copies(site: Site, match: Match, leaves: Sequence[Any]) -> Any:
    """An eager call that writes some of its arguments."""
    _require_returned(site)
    return _result(site, match, site.functional.entry(*leaves))


def traced(op: Callee, structure: Structure, given: Sequence[Any]) -> Any:
    is_foreign = [trees.is_any_array(x) and not _is_array(x) for x in given]
    pairs = zip(given, is_foreign, strict=True)
    leaves = [_constant(x) if must_convert else x for x, must_convert in pairs]
    site, match = _find(op, structure, leaves)
    _require_returned(site)
    refuse_outside_writes(match.trace, [not x for x in is_foreign])
    for result in site.results:
        require_jax_type(result.element)
    arrays = _differentiable(site, _varying_alike(leaves))
    for i, result in enumerate(site.results):
        if result.is_stopped:
            arrays[i] = jax.lax.stop_gradient(arrays[i])
    return _result(site, match, arrays)


def _constant(array: Any) -> Any:
    return jax.numpy.asarray(np.asarray(array))


# shard_map


def _varying_axes(arrays: Sequence[Any]) -> frozenset[Any]:
    """The mesh's axes along which any of them differs from device to device."""
    types = [jax.typeof(x) for x in arrays]
    sets = [x.manual_axis_type.varying if hasattr(x, "manual_axis_type") else x.vma for x in types]
    return frozenset().union(*sets)


def _varying(array: Any, axes: frozenset[Any]) -> Any:
    missing = tuple(axes - _varying_axes([array]))
    return jax.lax.pcast(array, missing, to="varying") if missing else array


def _varying_alike(leaves: Sequence[Any]) -> list[Any]:
    """Going back through this, JAX sums the gradients of an array that all devices share."""
    axes = _varying_axes([*filter(_is_array, leaves)])
    return [_varying(x, axes) if _is_array(x) else x for x in leaves]


# Gradients


def _differentiable(site: Site, leaves: Sequence[Any]) -> list[Any]:
    others, given = _split(leaves)
    places = [place for place, x in enumerate(others) if x is _ARRAY]

    def forward(*primals: Any) -> tuple[list[Any], Any]:
        values = _with_arrays(others, [x.value for x in primals])
        wanted = tuple(
            place
            for place, x in zip(places, primals, strict=True)
            if x.perturbed and has_gradient(element_of(values[place].dtype))
        )
        results = _differentiable(site, values)  # which may be differentiated in its turn
        things = [*results, *values]
        saved, _ = site.saved(wanted, _described(things), _device(), general=False)
        rest, arrays = _split(
            [x.shape if _is_array(x) and i not in saved else x for i, x in enumerate(things)]
        )
        return results, jax.tree_util.Partial(
            functools.partial(_pull_back, site, site.backward(wanted), wanted, rest), arrays
        )

    def backward(pull_back: Any, slopes: Sequence[Any]) -> tuple[Any, ...]:
        found = pull_back(slopes)
        return tuple(found.get(place) for place in places)

    function = jax.custom_vjp(lambda *arrays: _batchable(site, _with_arrays(others, arrays)))
    function.defvjp(forward, backward, symbolic_zeros=True)
    if jax.sharding.get_abstract_mesh().manual_axes:  # an eager shard_map lacks symbolic zeros
        function = jax.jit(function)
    return list(function(*given))


def _pull_back(
    site: Site,
    backward: Callee,
    wanted: tuple[int, ...],
    rest: list[Any],
    arrays: list[Any],
    slopes: Sequence[Any],
) -> dict[int, Any]:
    given = [slopes[i] if _is_array(slopes[i]) else None for i in site.differentiable]
    if not wanted or all(x is None for x in given):
        return {}
    gradients = backward.entry(*given, *_with_arrays(rest, arrays))
    return dict(zip(wanted, gradients, strict=True))


# vmap


def _batchable(site: Site, leaves: Sequence[Any]) -> list[Any]:
    others, given = _split(leaves)
    if given and not needs_xla(given):
        return list(site.functional.entry(*leaves))

    def batched(size: int, are_batched: list[bool], *arrays: Any) -> tuple[list[Any], list[bool]]:
        flags = iter(are_batched)
        op = site.batched(tuple([x is _ARRAY and next(flags) for x in others]))
        values = [size, *_with_arrays(others, arrays)]
        results = _batchable(_find(op, trees.flat_structure(_described(values)), values)[0], values)
        return results, [True] * len(results)

    function = jax.custom_batching.custom_vmap(lambda *x: _call(site, _with_arrays(others, x)))
    function.def_vmap(batched)
    return list(function(*given))


def needs_xla(leaves: Sequence[Any]) -> bool:
    """Unless each array is real, and on one device."""
    arrays = filter(_is_array, leaves)
    return any(isinstance(x, jax.core.Tracer) or len(x.sharding.device_set) > 1 for x in arrays)


# XLA


def _call(site: Site, leaves: Sequence[Any]) -> list[Any]:
    """Its results are the new arrays, the written inputs, and room for the scratch arrays."""
    inputs = _described(leaves)
    match = site.mutating.traces.find(trees.flat_structure(inputs), inputs, _device())
    made = match.trace.results
    layouts = [match.result_layout(x) for x in made]
    _, scratch_bytes = match.arena()
    places = [place for place, x in enumerate(leaves) if _is_array(x)]
    outputs = [(x.shape, x.element.dtype) for x in layouts]  # type: ignore[union-attr]
    outputs += [(leaves[place].shape, leaves[place].dtype) for place in site.written]
    outputs += [((scratch_bytes,), np.uint8)] if scratch_bytes or not outputs else []
    call = jax.ffi.ffi_call(
        handling.target(),
        [jax.ShapeDtypeStruct(*x) for x in outputs],
        output_layouts=[x.order for x in made] + [None] * (len(outputs) - len(made)),
        input_output_aliases={places.index(x): len(made) + i for i, x in enumerate(site.written)},
        has_side_effect=not site.results,
    )
    number = handling.number_for(site, inputs, layouts, scratch_bytes)
    arrays = [leaves[place] for place in places]
    results = [_varying(x, _varying_axes(arrays)) for x in call(*arrays, number=np.int64(number))]
    fresh, written = iter(results), dict(zip(site.written, results[len(made) :], strict=False))
    return [
        next(fresh) if x.source is None else written.get(x.source, leaves[x.source])
        for x in site.results
    ]
