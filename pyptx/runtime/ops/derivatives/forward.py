"""Forward mode for host code: each launch is replaced by one that computes tangents as well."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyptx.capture.origins import is_in_runtime
from pyptx.errors import Error
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.derivatives import launches
from pyptx.runtime.ops.derivatives.events import carries, inputs_of, record
from pyptx.runtime.ops.derivatives.shadows import Shadows, zeros_like
from pyptx.runtime.ops.trace import Call, Event, Step
from pyptx.runtime.ops.traced import Traced
from pyptx.runtime.ops.tracer import Tracer
from pyptx.runtime.support.callers import definition_site


def push_forward(
    tracer: Tracer,
    run: Callable[[list[Any]], Any],
    leaves: Sequence[Any],
    tangents: Mapping[int, Traced],
) -> tuple[Any, Any]:
    """The result of `run(leaves)`, and its tangent. `tangents` go by the places of their leaves."""
    events, result, inputs = record(tracer, run, leaves, list(tangents))
    shadows = Shadows(tracer)
    for place, tangent in tangents.items():
        shadows.add(inputs[place], tangent)
    _go_through(tracer, events, shadows)

    def tangent_of(leaf: Any) -> Any:
        if not isinstance(leaf, Traced):
            return type(leaf)() if isinstance(leaf, (int, float)) else leaf
        return shadows.value_or_zeros(leaf) if carries(leaf) else zeros_like(tracer, leaf)

    return result, trees.mapped(result, tangent_of)


def _go_through(tracer: Tracer, events: Sequence[Event], shadows: Shadows) -> None:
    def is_active(array: Traced) -> bool:
        return carries(array) and array.storage in shadows

    for event in events:
        if isinstance(event, Step):
            _launch(tracer, event, shadows)
            continue
        if isinstance(event, Call) and not is_in_runtime(event.op.function):
            if any(map(is_active, inputs_of(event))):
                name = event.op.function.__name__
                problem = f"px.jvp cannot use the backward of `{name}`, nor pass over it"
                raise Error(problem, "use px.vjp", definition_site(event.op.function))
        _go_through(tracer, event.events, shadows)


def _launch(tracer: Tracer, step: Step, shadows: Shadows) -> None:
    def needs_shadow(array: Traced) -> bool:
        return carries(array) and (array.storage in shadows or array.storage in step.writes)

    arrays = [x for x in step.leaves if isinstance(x, Traced) and carries(x)]
    if any(x.storage in shadows for x in arrays) and any(x.storage in step.writes for x in arrays):
        launches.launch_derivative(tracer, step, {}, shadows, needs_shadow, is_reverse=False)
    else:
        tracer.events.append(step)
