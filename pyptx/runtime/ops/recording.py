"""Makes the trace of one call: runs the body, settles its results, and finds what it depends on."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from types import ModuleType
from typing import Any, NamedTuple

from pyptx.abi.layout import Layout
from pyptx.capture.dependencies import Dependencies
from pyptx.capture.descriptions import is_atom
from pyptx.capture.origins import module_of
from pyptx.capture.runs import Runs
from pyptx.capture.survey import Survey
from pyptx.errors import Error
from pyptx.runtime.devices.device import Device
from pyptx.runtime.memory.buffers import Buffer
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.trace import Body, Output, Step, Trace, steps_of
from pyptx.runtime.ops.traced import Role, Storage, Traced
from pyptx.runtime.ops.tracer import Tracer
from pyptx.runtime.ops.trees import Structure
from pyptx.runtime.support.tracing import current_tracer
from pyptx.runtime.symbolic.formulas import address_error
from pyptx.runtime.symbolic.symbols import example, is_symbol


class Sources(NamedTuple):
    """Where the search for a trace's guards starts, and which of the code that it finds has run."""

    roots: list[Any]
    runs: Runs
    repeated: Body | None


def record(
    op: Body, structure: Structure, inputs: Sequence[Any], device: Device, is_symbolic: bool
) -> tuple[Trace, Sources]:
    """`inputs` has a Buffer or a number for each leaf."""
    tracer = Tracer(device, is_symbolic)
    token = current_tracer.set(tracer)
    try:
        with device, nullcontext() if op.is_library else tracer.runs.watching():
            leaves = [
                tracer.input(place, x) if isinstance(x, Buffer) else tracer.number(x)
                for place, x in enumerate(inputs)
            ]
            tracer.depend_on(structure, op)
            args, keywords = trees.unflatten(structure, leaves)
            results, result_structure = trees.flatten(tracer.call(op, args, keywords))
            with tracer.launching():
                outputs = _outputs(tracer, results)
    finally:
        current_tracer.reset(token)
        tracer.formulas.is_open = False
    _refuse_changed_captures(tracer)
    steps = list(steps_of(tracer.events))
    if op.is_backward or tracer.has_unwanted_steps:
        steps = _live(steps, outputs)
    trace = Trace(
        device,
        tracer.formulas,
        tracer.storages,
        steps,
        outputs,
        result_structure,
        tracer.shaping_pins(),
    )
    trace.is_reusable &= tracer.is_reusable
    trace.guards = list({id(x): x for x in tracer.guards}.values())
    if any(x.role is Role.HOLLOW for x in trace.used):
        raise Error(
            "this backward reads an array that it did not read for a contiguous gradient, "
            "so that was not saved",
            "read the same arrays whatever the gradient's strides are",
            steps[-1].site if steps else None,
        )
    return trace, Sources([op.function, *tracer.roots], tracer.runs, tracer.repeated)


def _outputs(tracer: Tracer, results: list[Any]) -> list[Any]:
    """Each array is an argument as it came, or all of a new array. Any other is copied."""
    outputs, taken = [], set[Storage]()
    for result in results:
        if not trees.is_any_array(result):
            if is_symbol(result) and tracer.formulas.is_from_address(result.place):
                raise address_error()
            outputs.append(result)
            continue
        array = tracer.own(result)
        order = None if array.storage in taken else _order_of(array)
        if order is None:
            copy = tracer.own(array.copy())
            copy.is_stopped = array.is_stopped
            array, order = copy, tuple(range(copy.ndim))
        taken.add(array.storage)
        outputs.append(Output(array, order))
    return outputs


def _order_of(array: Traced) -> tuple[int, ...] | None:
    """The order in which its axes fill its storage, if they do."""
    storage, natural = array.storage, tuple(range(array.ndim))
    if array.is_whole and storage.role in (Role.INPUT, Role.FRESH):
        return natural
    if storage.role is not Role.FRESH or array.nbytes != storage.layout.nbytes:
        return None
    if array.is_contiguous:
        return natural
    order = tuple(sorted(natural, key=lambda axis: -example(array.strides[axis])))
    shape, strides = (tuple(part[axis] for axis in order) for part in (array.shape, array.strides))
    return order if Layout(array.layout.element, shape, strides).is_contiguous else None


def _live(steps: list[Step], outputs: list[Any]) -> list[Step]:
    """Without those that only compute what nobody wants."""
    needed, live = {x.array.storage for x in outputs if isinstance(x, Output)}, []
    for step in reversed(steps):
        if not step.writes or any(x in needed or x.role is not Role.FRESH for x in step.writes):
            needed |= step.reads
            live.append(step)
    return live[::-1]


def _refuse_changed_captures(tracer: Tracer) -> None:
    """The launches are made after the body has ended, and would see only the last value."""
    for site, guards in tracer.launch_guards:
        if not all(guard.holds() for guard in guards):
            raise Error(
                "this launch compiles in a value that the op changes afterwards",
                "pass it to the kernel as an argument",
                site,
            )


def _is_settled(thing: object) -> bool:
    """So is all of pyptx: a launch has its own guards, and no value is read from an array."""
    if type(thing).__name__ == "dtype":  # PyTorch's, which never changes
        return True
    owner = thing if isinstance(thing, (type, ModuleType)) or callable(thing) else type(thing)
    return any(module_of(x).partition(".")[0] == "pyptx" for x in (owner, type(thing)))


def add_guards(trace: Trace, sources: Sources) -> object | None:
    """Guard all that the user's Python could have read. If that cannot be known, gives why."""
    all_roots = sources.roots
    roots = list({id(x): x for x in all_roots if not (is_atom(x) or _is_settled(x))}.values())
    if not roots:
        return None
    survey = Survey(is_captured=lambda _: True, runs=sources.runs)
    survey.explore(roots, skip=_is_settled)
    if not survey.is_complete:
        return survey.obstacles[0] if survey.obstacles else roots[0]
    dependencies = Dependencies([all_roots[0], *roots])
    for read in survey.reads:
        dependencies.read(*read)
    trace.guards += dependencies.guards
    return None
