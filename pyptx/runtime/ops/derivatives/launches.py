"""Launches a kernel's derivative, which the compiler makes, for one of the kernel's launches."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any, cast
from weakref import WeakKeyDictionary

from pyptx.abi.signature import Derivation
from pyptx.errors import Error, locate
from pyptx.ir.gradients.shadows import with_shadow
from pyptx.runtime.devices.device import target_of
from pyptx.runtime.launch.autograd import has_gradient
from pyptx.runtime.launch.kernel import Kernel, derived
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.derivatives.events import Names, renamed, renamed_array
from pyptx.runtime.ops.derivatives.shadows import Copies, Shadows
from pyptx.runtime.ops.trace import Event, Step
from pyptx.runtime.ops.traced import Passing, Role, Storage, Traced
from pyptx.runtime.ops.tracer import Tracer
from pyptx.runtime.support.geometry import Geometry, geometry
from pyptx.runtime.support.tracing import Shape
from pyptx.runtime.symbolic.symbols import pinned

OWN_BACKWARD = "launch it from a @px.op that has a backward, or use px.stop_gradient"
_MANY_BLOCKS = 4096
_FEW_ELEMENTS = 1 << 14
_derived: WeakKeyDictionary[Kernel, dict[Derivation, Kernel]] = WeakKeyDictionary()


def launch_derivative(
    tracer: Tracer,
    step: Step,
    names: Names,
    shadows: Shadows,
    needs_shadow: Callable[[Traced], bool],
    is_reverse: bool,
    first_writes: Collection[Storage] = (),
) -> None:
    """The arrays are those that `names` gives, and the shadows those of the step's own."""
    try:
        with tracer.launching():
            _launch(tracer, step, names, shadows, needs_shadow, is_reverse, first_writes)
    except Error as error:
        locate(error, step.site)
        raise


def _launch(
    tracer: Tracer,
    step: Step,
    names: Names,
    shadows: Shadows,
    needs_shadow: Callable[[Traced], bool],
    is_reverse: bool,
    first_writes: Collection[Storage],
) -> None:
    if not (isinstance(step.kernel, Kernel) and step.shape):
        raise Error(
            f"there is no gradient of `{step.kernel.__name__}`, which is not Python", OWN_BACKWARD
        )
    if step.lists_written:
        raise Error("there is no gradient of a kernel that takes a list of arrays", OWN_BACKWARD)
    for array in step.arrays:
        if (
            array is not None
            and array.is_stopped
            and array.storage in step.writes
            and array.storage in shadows
        ):
            raise Error("an array cannot be written through px.stop_gradient", "stop the result")
    arrays = {n: x for n, x in enumerate(step.arrays) if x is not None and needs_shadow(x)}
    model = step.shape.make(*step.shape.settings)
    only_read = {n: x for n, x in arrays.items() if is_reverse and x.storage not in step.writes}
    copies = {n: Copies(tracer, x) for n, x in only_read.items() if _is_contended(x, model)}
    derivation = Derivation(
        is_reverse,
        tuple(arrays),
        tuple(n for n, x in arrays.items() if x.storage in first_writes),
        tuple(n for n, x in arrays.items() if _is_broadcast(x)),
        _coordinates(model),
        tuple(map(pinned, model.block)),
        tuple(n for n, x in only_read.items() if x.storage not in shadows),
        tuple(copies),
    )
    kernel = _kernel_for(step.kernel, derivation)
    settings = model.grid, model.block, with_shadow(model.shared), model.cluster, model.cooperative
    shape = Shape(geometry, settings)
    values = trees.unflatten(step.structure, [renamed_array(x, names) for x in step.leaves])

    def twins() -> tuple[Traced, ...]:
        return tuple(
            copies[n].array if n in copies else shadows.of(x, to_write=False)
            for n, x in arrays.items()
        )

    if any(shadows.is_borrowed(x.storage) for x in arrays.values()):
        request = tracer.rehearse(kernel, shape, (*values, twins()))
        for number, array in enumerate(arrays.values(), len(step.arrays)):
            shadows.of(array, to_write=number in request.written)
    tracer.launch_bound(kernel, shape, (*values, twins()), site=step.site)
    if target_of(tracer.device).has_raw_addresses:
        tracer.events.append(_without_idle_arrays(tracer, cast(Step, tracer.events.pop())))
    for n, each in copies.items():
        each.add_to(shadows.of(arrays[n], to_write=True))


def _is_contended(array: Traced, shape: Geometry) -> bool:
    """Whether so many blocks read it, as with weights, that their additions would queue up."""
    if not (shape.blocks >= _MANY_BLOCKS and has_gradient(array.layout.element)):
        return False
    is_small = array.size <= _FEW_ELEMENTS and 2 * array.size <= shape.blocks
    return bool(is_small and array.is_contiguous and array.passing is Passing.ARRAY)


def _without_idle_arrays(tracer: Tracer, step: Step) -> Event:
    """Of many arrays, a gradient needs only the shapes. Their memory need not wait for it."""
    idle = {x.storage for x in step.arrays if x is not None} - step.reads - step.writes
    hollow = {
        x: tracer.empty(x.layout, role=Role.HOLLOW).storage for x in idle if x.role is Role.FRESH
    }
    return renamed(step, hollow)


def _kernel_for(kernel: Kernel, derivation: Derivation) -> Kernel:
    known = _derived.setdefault(kernel, {})
    if derivation not in known:
        known[derivation] = derived(kernel, derivation, math.prod(derivation.block))
    return known[derivation]


def _is_broadcast(array: Traced) -> bool:
    return any(stride == 0 and n > 1 for n, stride in zip(array.shape, array.strides, strict=True))


def _coordinates(shape: Geometry) -> tuple[str, ...]:
    """Lengths along x are not looked at, so that one kernel serves them all."""
    kinds: dict[str, Any] = {"block_idx": shape.grid, "thread_idx": shape.block}
    return tuple(
        f"{kind}.{axis}"
        for kind, extent in kinds.items()
        for axis, length in zip("xyz", extent, strict=True)
        if axis == "x" or length != 1
    )
