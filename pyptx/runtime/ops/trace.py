"""What a run of an op's body did: the arrays that it made, its launches, and its results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from pyptx.abi.layout import Layout
from pyptx.capture.dependencies import Guard
from pyptx.runtime.devices.device import Device
from pyptx.runtime.memory.buffers import Buffer
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.traced import WORD_BIAS, Passing, Role, Storage, Traced, inner_address
from pyptx.runtime.ops.trees import Structure
from pyptx.runtime.support.tracing import Shape
from pyptx.runtime.symbolic.formulas import Formulas, Selection
from pyptx.runtime.symbolic.symbols import Symbol, example, maximum

SLOT_ALIGN = 256


class Step(NamedTuple):
    """A launch; or without a `shape`, a call of a tuned kernel that has no winner yet."""

    kernel: Any
    shape: Shape | None
    leaves: list[Any]  # of its arguments, and so arrays of the trace and numbers
    structure: Structure
    reads: frozenset[Storage]
    writes: frozenset[Storage]
    site: Any  # the line that launched it
    lists_written: tuple[bool, ...]  # for each list of arrays among its arguments
    operands: tuple[int | None, ...]  # for each of the kernel's arrays, its place among the leaves

    @property
    def arrays(self) -> list[Traced | None]:
        return [None if place is None else self.leaves[place] for place in self.operands]


class Body(Protocol):
    """An op, as its tracer sees it."""

    @property
    def function(self) -> Any:
        """A plain function, which mypy would take for a method."""

    @property
    def rule(self) -> Any:
        """Its backward, or None."""

    @property
    def is_library(self) -> bool: ...

    @property
    def is_backward(self) -> bool:
        """If so, launches whose results nobody wants are dropped."""

    def guards(self) -> list[Guard]: ...


class Call(NamedTuple):
    """Of an op with a backward, which stands for the gradients of all its events."""

    op: Body
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any
    events: list[Event]


class Checkpoint(NamedTuple):
    events: list[Event]


Event = Step | Call | Checkpoint  # the last two only while a derivative is being taken


def steps_of(events: Sequence[Event]) -> Iterator[Step]:
    for event in events:
        yield from [event] if isinstance(event, Step) else steps_of(event.events)


class Output(NamedTuple):
    """An array among the results: an input, or else all of a fresh storage."""

    array: Traced
    order: tuple[int, ...]  # its axes, from the one with the longest stride


class Trace:
    def __init__(
        self,
        device: Device,
        formulas: Formulas,
        storages: list[Storage],
        steps: list[Step],
        outputs: list[Any],
        structure: Structure,
        shaping_pins: list[int],
    ) -> None:
        self.device, self.formulas, self.storages, self.steps = device, formulas, storages, steps
        self.outputs = outputs  # each an Output or a number
        self.structure = structure  # of the result
        self.guards: list[Guard] = []
        self.is_reusable = all(step.shape for step in steps)
        self.is_general = False  # whether it keeps the inputs' symbols, as far as it can
        self._shaping_pins = shaping_pins

        self.arrays_out = [x for x in outputs if isinstance(x, Output)]
        self.results = [x for x in self.arrays_out if x.array.storage.role is Role.FRESH]
        written = {x for step in steps for x in step.writes}
        self.used = {x for step in steps for x in step.reads} | written
        self.used |= {x.array.storage for x in self.arrays_out}
        self.written_inputs = sorted(x.source for x in written if x.role is Role.INPUT)

    @cached_property
    def slots(self) -> list[list[Storage]]:
        """The scratch arrays. Those that share a slot are never needed at the same time."""
        results = {x.array.storage for x in self.results}
        first, last = dict[Storage, int](), dict[Storage, int]()
        for number, step in enumerate(self.steps):
            for storage in (x.storage for x in step.leaves if isinstance(x, Traced)):
                if storage.role is Role.FRESH and storage not in results:
                    first.setdefault(storage, number)
                    last[storage] = number
        slots: list[list[Storage]] = []
        for storage in first:
            size = _example_bytes(storage)
            free = [slot for slot in slots if last[slot[-1]] < first[storage]]
            if free:
                min(free, key=lambda slot: abs(_example_bytes(slot[0]) - size)).append(storage)
            else:
                slots.append([storage])
        return slots

    @cached_property
    def for_running(self) -> Selection:
        results = [(x.array.storage.layout, _numbers_in(x.array)) for x in self.results]
        wanted = [x.layout for slot in self.slots for x in slot], results, self._output_numbers()
        settings = [step.shape.settings for step in self.steps if step.shape]
        arguments = [_numbers_in(x) for step in self.steps for x in step.leaves]
        return self.formulas.select(self._places((wanted, settings, arguments)), self.formulas.pins)

    @cached_property
    def for_shapes(self) -> Selection:
        """Only what the results' shapes depend on."""
        return self.formulas.select(self._places(self._output_numbers()), self._shaping_pins)

    def _output_numbers(self) -> list[Any]:
        return [x.array.shape if isinstance(x, Output) else x for x in self.outputs]

    def _places(self, value: Any) -> Iterator[int]:
        if type(value) is Symbol and value.notes is self.formulas:
            yield value.place
        elif isinstance(value, (tuple, list)):
            for item in value:
                yield from self._places(item)

    def match(self, inputs: Sequence[Any], selection: Selection) -> Match | None:
        values = self.formulas.evaluate(selection, inputs)
        return None if values is None else Match(self, values)


def _numbers_in(leaf: Any) -> Any:
    return (leaf.offset, leaf.layout[1:]) if isinstance(leaf, Traced) else leaf


def _example_bytes(storage: Storage) -> int:
    return int(example(storage.layout.nbytes))


class Match(NamedTuple):
    """A trace, and its formulas' values for one call. Those may be symbols of other notes."""

    trace: Trace
    values: dict[int, Any]

    def value(self, number: Any) -> Any:
        if type(number) is Symbol and number.notes is self.trace.formulas:
            return self.values[number.place]
        if type(number) in (tuple, list):
            return tuple([self.value(x) for x in number])
        return example(number)

    def layout(self, layout: Layout) -> Layout:
        return Layout(layout.element, self.value(layout.shape), self.value(layout.strides))

    def result_layout(self, output: Output) -> Layout:
        shape, itemsize = self.value(output.array.shape), output.array.itemsize
        strides, stride = [0] * len(shape), itemsize
        for axis in reversed(output.order):
            strides[axis], stride = stride, stride * shape[axis]
        return Layout(output.array.layout.element, shape, tuple(strides))

    def slot_bytes(self) -> list[Any]:
        sizes = []
        for slot in self.trace.slots:
            size = self.layout(slot[0].layout).nbytes
            for storage in slot[1:]:
                size = maximum(size, self.layout(storage.layout).nbytes)
            sizes.append(size)
        return sizes

    def arena(self) -> tuple[list[Any], Any]:
        """Where each slot starts, if all are in one allocation, and the size of that."""
        starts, end = [], 0
        for size in self.slot_bytes():
            starts.append((end + SLOT_ALIGN - 1) // SLOT_ALIGN * SLOT_ALIGN)
            end = starts[-1] + size
        return starts, end

    def buffers(
        self, inputs: dict[int, Buffer], results: Sequence[Buffer], slots: Sequence[Buffer]
    ) -> dict[Storage, Buffer]:
        """Where each storage is, other than the captured ones. `inputs` go by their leaves."""
        trace, found = self.trace, {}
        for storage in trace.storages:
            if storage.role is Role.INPUT:
                found[storage] = inputs[storage.source]
            elif storage.role is Role.HOLLOW:
                address = inner_address(storage.number)
                found[storage] = Buffer(address, storage.layout, trace.device, False, None)
        found |= {x.array.storage: at for x, at in zip(trace.results, results, strict=True)}
        return found | {x: at for slot, at in zip(trace.slots, slots, strict=True) for x in slot}

    def arguments(self, step: Step, buffers: dict[Storage, Buffer], wrap: Any = None) -> Any:
        """With a Buffer for each array, or what `wrap` makes of that."""

        def concrete(leaf: Any) -> Any:
            if not isinstance(leaf, Traced):
                return self.value(leaf)
            whole = buffers[leaf.storage]
            address = whole.address + self.value(leaf.offset)
            if leaf.passing is Passing.ADDRESS:
                return address + WORD_BIAS
            layout, is_batched = self.layout(leaf.layout), leaf.passing is Passing.ROW
            view = whole._replace(address=address, layout=layout, is_batched=is_batched)
            return wrap(view) if wrap else view

        return trees.unflatten(step.structure, map(concrete, step.leaves))

    def outputs(self, leaves: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """The leaves of the result, given the call's own, and its fresh arrays."""
        fresh = iter(results)

        def leaf(output: Any) -> Any:
            if not isinstance(output, Output):
                return self.value(output)
            storage = output.array.storage
            return leaves[storage.source] if storage.role is Role.INPUT else next(fresh)

        return [leaf(x) for x in self.trace.outputs]
