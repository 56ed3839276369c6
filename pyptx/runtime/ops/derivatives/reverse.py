"""The gradient of host code: its launches are made, and then their gradients, in reverse.

Before a launch overwrites an array that a gradient will read, a copy of it is kept. Inside a
checkpoint none is: its launches are made again, from copies of the arrays that they started with.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pyptx.abi.elements import Element
from pyptx.abi.layout import dense
from pyptx.errors import Error
from pyptx.runtime.ops import moving, trees
from pyptx.runtime.ops.derivatives import launches, rules
from pyptx.runtime.ops.derivatives.events import (
    Names,
    arrays_in,
    carries,
    inputs_of,
    reads,
    record,
    renamed,
    renamed_array,
    renamed_arrays,
    writes,
)
from pyptx.runtime.ops.derivatives.shadows import Shadows
from pyptx.runtime.ops.trace import Call, Checkpoint, Event, Step
from pyptx.runtime.ops.traced import Storage, Traced
from pyptx.runtime.ops.tracer import Tracer
from pyptx.runtime.support.callers import definition_site

Seeds = Callable[[Any], Sequence[tuple[Traced, Traced]]]  # of a result: arrays, and their gradients


def pull_back(
    tracer: Tracer,
    run: Callable[[list[Any]], Any],
    leaves: Sequence[Any],
    wanted: Sequence[int],
    seeds: Seeds,
) -> tuple[Any, list[Traced]]:
    """The result of `run(leaves)`, and the gradients of the `wanted` leaves."""
    first_new = len(tracer.storages)
    events, result, inputs = record(tracer, run, leaves, wanted)
    tracer.has_unwanted_steps = True
    existing = {*tracer.storages[:first_new], *(x.storage for x in arrays_in(inputs))}
    program = _Program(tracer, {inputs[place].storage for place in wanted}, existing, events)
    kept = program.go_forward(events, {})
    for array, gradient in seeds(result):
        if program.is_active(array):
            program.shadows.add(array, gradient)
    program.go_back(events, kept)
    return result, [program.shadows.value_or_zeros(inputs[place]) for place in wanted]


class _Before(NamedTuple):
    """Of the storages that an event uses, as it begins."""

    active: set[Storage]  # those that depend on a wanted input
    filled: set[Storage]  # those that have any contents


class _Kept(NamedTuple):
    """Where an event's arrays are, for the way back."""

    before: Names
    after: Names


class _Program:
    def __init__(
        self, tracer: Tracer, wanted: set[Storage], existing: set[Storage], events: list[Event]
    ) -> None:
        self._tracer, self.shadows = tracer, Shadows(tracer)
        self._active, self._filled = wanted, existing
        self._before: dict[int, _Before] = {}  # by an event's identity
        self._elements: dict[Storage, Element] = {}  # as which each is used
        self._survey(events)

    def is_active(self, array: Traced) -> bool:
        return array.storage in self._active and carries(array)

    def _survey(self, events: Sequence[Event]) -> None:
        for event in events:
            written = writes(event)
            used = reads(event) | written
            self._before[id(event)] = _Before(used & self._active, used & self._filled)
            if isinstance(event, Checkpoint):
                self._survey(event.events)
                continue
            if any(map(self.is_active, inputs_of(event))):
                self._active |= written
            self._filled |= written
            for array in arrays_in(event.leaves if isinstance(event, Step) else event.result):
                self._elements.setdefault(array.storage, array.layout.element)

    def go_forward(self, events: Sequence[Event], names: Names) -> list[_Kept]:
        last_writes = {x: place for place, event in enumerate(events) for x in writes(event)}
        copies: dict[Storage, Storage] = {}  # of what each holds now

        def keep(storages: set[Storage], start: int, own: set[Storage]) -> dict[Storage, Storage]:
            """A gradient may write the arrays that its event writes, so it needs `own` copies."""
            found = {x: names[x] for x in storages if x in names}
            for storage in sorted(storages, key=lambda x: x.number):
                if last_writes.get(storage, -1) >= start:
                    if storage in own or storage not in copies:
                        copies[storage] = self._copy(storage, names.get(storage, storage))
                    found[storage] = copies[storage]
            return found

        kept = []
        for place, event in enumerate(events):
            state, written = self._before[id(event)], writes(event)
            before, after = {}, {}
            if state.active:
                # Going back must not disturb an array that the event fills and then reads.
                before = {x: self._twin(x) for x in written}
                before |= keep(reads(event) & state.filled, place, written)
            self._tracer.events.append(renamed(event, names))
            for storage in written:
                copies.pop(storage, None)
            if state.active and isinstance(event, Call):
                after = keep(written, place + 1, set())
            kept.append(_Kept(before, after))
        return kept

    def _copy(self, model: Storage, source: Storage) -> Storage:
        copy, element = self._twin(model), self._elements.get(model, model.layout.element)
        flat = dense(element, (model.layout.nbytes // element.itemsize,))
        target, origin = (Traced.of(x, 0, flat, self._tracer.device, False) for x in (copy, source))
        with self._tracer.launching():
            moving.copy(target, origin)
        return copy

    def _twin(self, model: Storage) -> Storage:
        return self._tracer.empty(model.layout).storage

    def go_back(self, events: Sequence[Event], kept: list[_Kept]) -> None:
        for event, names in zip(reversed(events), reversed(kept), strict=True):
            state, written = self._before[id(event)], writes(event)
            if state.active and any(x in self.shadows for x in written):
                if isinstance(event, Checkpoint):
                    self.go_back(event.events, self.go_forward(event.events, names.before))
                elif isinstance(event, Call):
                    self._by_rule(event, names, state)
                else:
                    self._by_kernel(event, names, state)
            for storage in written - state.active:
                self.shadows.drop(storage)

    def _by_kernel(self, step: Step, names: _Kept, state: _Before) -> None:
        def needs_shadow(array: Traced) -> bool:
            storage, is_read = array.storage, array.storage in step.reads
            if storage in step.writes:  # what it writes and then reads passes a gradient on too
                return carries(array) and (is_read or storage in self.shadows)
            return carries(array) and is_read and storage in state.active

        first_writes = step.writes - state.active
        launches.launch_derivative(
            self._tracer, step, names.before, self.shadows, needs_shadow, True, first_writes
        )

    def _by_rule(self, call: Call, names: _Kept, state: _Before) -> None:
        results, inputs = arrays_in(call.result), inputs_of(call)
        changed = writes(call)
        if any(x.storage in changed and x.storage in self.shadows for x in inputs):
            name = call.op.function.__name__
            problem = f"`{name}` writes an argument, and its backward gets no gradient of that"
            raise Error(problem, "return it, and use the result", definition_site(call.op.function))
        gradients = [self.shadows.value(x) if carries(x) else None for x in results]
        originals: dict[int, Traced] = {}

        def as_before(leaf: Any) -> Any:
            if isinstance(leaf, Traced):
                originals[id(old := renamed_array(leaf, names.before).read_only())] = leaf
                return old
            return leaf

        def is_wanted(old: Traced) -> bool:
            return carries(old) and originals[id(old)].storage in state.active

        args, keywords = trees.mapped((call.args, call.keywords), as_before)
        result = renamed_arrays(call.result, names.after)
        for old, gradient in rules.by_rule(
            self._tracer, Call(call.op, args, keywords, result, []), gradients, is_wanted
        ):
            self.shadows.add(originals[id(old)], gradient)
