"""What a function did while it was traced for a derivative, and how to do that again elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyptx.abi.elements import has_floats
from pyptx.errors import Error
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.trace import Call, Checkpoint, Event, Step, steps_of
from pyptx.runtime.ops.traced import Role, Storage, Traced
from pyptx.runtime.ops.tracer import Tracer

Names = Mapping[Storage, Storage]  # what stands for a storage, such as a copy of its old contents


def carries(array: Traced) -> bool:
    """Whether a derivative can flow through it."""
    return has_floats(array.layout.element) and not array.is_stopped


def arrays_in(value: Any) -> list[Traced]:
    return [x for x in trees.flatten(value)[0] if isinstance(x, Traced)]


def inputs_of(event: Step | Call) -> list[Traced]:
    if isinstance(event, Call):
        return arrays_in((event.args, event.keywords))
    return [x for x in event.leaves if isinstance(x, Traced) and x.storage in event.reads]


def reads(event: Event) -> set[Storage]:
    """Or that going back through it may read."""
    if isinstance(event, Step):
        return set(event.reads)
    own = [x.storage for x in inputs_of(event)] if isinstance(event, Call) else []
    return set(own).union(*map(reads, event.events))


def writes(event: Event) -> set[Storage]:
    if isinstance(event, Step):
        return set(event.writes)
    own = [x.storage for x in arrays_in(event.result)] if isinstance(event, Call) else []
    return set(own).union(*map(writes, event.events))


def renamed_array(leaf: Any, names: Names) -> Any:
    if isinstance(leaf, Traced) and leaf.storage in names:
        return leaf.in_storage(names[leaf.storage])
    return leaf


def renamed_arrays(value: Any, names: Names) -> Any:
    return trees.mapped(value, lambda x: renamed_array(x, names))


def renamed(event: Event, names: Names) -> Event:
    if not names:
        return event
    if isinstance(event, Step):
        return event._replace(
            leaves=[renamed_array(x, names) for x in event.leaves],
            reads=frozenset(names.get(x, x) for x in event.reads),
            writes=frozenset(names.get(x, x) for x in event.writes),
        )
    events = [renamed(x, names) for x in event.events]
    if isinstance(event, Checkpoint):
        return Checkpoint(events)
    args, keywords, result = renamed_arrays((event.args, event.keywords, event.result), names)
    return Call(event.op, args, keywords, result, events)


def record(
    tracer: Tracer, run: Callable[[list[Any]], Any], leaves: Sequence[Any], wanted: Sequence[int]
) -> tuple[list[Event], Any, list[Any]]:
    """Trace `run(leaves)`, and take its events back out. Gives those, its result and its inputs.

    An input is copied if it is written, or if a derivative is `wanted` and needs it to be apart.
    """
    storages = [x.storage for x in leaves if isinstance(x, Traced)]

    def is_apart(x: Traced) -> bool:
        return x.is_whole and x.is_contiguous and storages.count(x.storage) == 1

    inputs = [x.copy() if i in wanted and not is_apart(x) else x for i, x in enumerate(leaves)]
    events, result, outer_writes = _attempt(tracer, run, inputs)
    if outer_writes:
        inputs = [x.copy() if getattr(x, "storage", None) in outer_writes else x for x in inputs]
        events, result, outer_writes = _attempt(tracer, run, inputs)
    own = {x.storage for x, leaf in zip(inputs, leaves, strict=True) if x is not leaf}
    for storage in outer_writes.keys() - own:
        problem = "a gradient runs this function again, so it cannot write a captured array"
        raise Error(problem, "pass that array as an argument", outer_writes[storage].site)
    return events, result, inputs


def _attempt(
    tracer: Tracer, run: Callable[[list[Any]], Any], inputs: list[Any]
) -> tuple[list[Event], Any, dict[Storage, Step]]:
    """Also gives the arrays from outside that it writes, each with a launch that does."""
    first_event, first_storage = len(tracer.events), len(tracer.storages)
    was_differentiating, tracer.is_differentiating = tracer.is_differentiating, True
    result = run([x.writable() if isinstance(x, Traced) else x for x in inputs])
    tracer.is_differentiating = was_differentiating
    events = tracer.events[first_event:]
    del tracer.events[first_event:]
    outer_writes = {
        storage: step
        for step in steps_of(events)
        for storage in step.writes
        if storage.number < first_storage or storage.role is not Role.FRESH
    }
    return events, result, outer_writes
