"""Runs an op's body on arrays that have no values, and notes down what it does."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from pyptx.abi.elements import Element
from pyptx.abi.layout import Layout, dense
from pyptx.abi.signature import KernelBase
from pyptx.abi.types import ScalarType, ir_type, u8
from pyptx.capture.dependencies import Guard
from pyptx.capture.runs import Runs
from pyptx.errors import Error, LaunchError, Span
from pyptx.runtime.arrays import creation, transfer
from pyptx.runtime.devices.device import Device
from pyptx.runtime.launch import autograd, launchable
from pyptx.runtime.launch.kernel import jit_of
from pyptx.runtime.launch.requests import Request
from pyptx.runtime.memory.buffers import Buffer, buffer_of, is_array
from pyptx.runtime.ops import converting, lists, moving, trees
from pyptx.runtime.ops.arguments import refuse_hidden_stand_ins, settled
from pyptx.runtime.ops.trace import Body, Call, Event, Step
from pyptx.runtime.ops.traced import (
    WORD_BIAS,
    Passing,
    Role,
    Storage,
    Traced,
    example_of,
    inner_address,
    is_ours,
)
from pyptx.runtime.support.callers import call_site, reraise
from pyptx.runtime.support.pytorch import NeedsOpError
from pyptx.runtime.support.tracing import Shape, current_tracer
from pyptx.runtime.symbolic.following import follow
from pyptx.runtime.symbolic.formulas import Formulas, address_error
from pyptx.runtime.symbolic.symbols import example, is_symbol, maximum, minimum, pinned


class Tracer:
    def __init__(self, device: Device, is_symbolic: bool) -> None:
        self.device, self.is_symbolic = device, is_symbolic
        self.formulas = Formulas()
        self.storages: list[Storage] = []
        self.events: list[Event] = []
        self.guards: list[Guard] = []
        self.launch_guards: list[tuple[Span, Sequence[Guard]]] = []
        self.roots: list[Any] = []  # the user's functions that have run, and their constants
        self.runs = Runs()
        self.is_differentiating = False
        self.has_unwanted_steps = False  # such as copies that no gradient has turned out to read
        self.is_reusable = True
        self.repeated: Body | None = None  # an op whose body a gradient has run a second time
        self._pins_of_launches: set[int] = set()  # which have no say in the results' shapes
        self._captured: dict[int, Storage] = {}

    @contextmanager
    def _outside_the_trace(self) -> Iterator[None]:
        token = current_tracer.set(None)
        try:
            with self.runs.paused():
                yield
        finally:
            current_tracer.reset(token)

    # Arrays

    def _add_storage(self, role: Role, address: Any, layout: Layout, source: Any) -> Storage:
        storage = Storage(role, len(self.storages), address, layout, source)
        storage.pins_before = len(self.formulas.pins)
        self.storages.append(storage)
        return storage

    def number(self, value: Any) -> Any:
        symbol = self.formulas.input(value)
        return symbol if self.is_symbolic else pinned(symbol)

    def input(self, place: int, buffer: Buffer) -> Traced:
        address = self.formulas.address(buffer.address, is_input=True)
        element, *numbers = buffer.layout
        shape, strides = (tuple([self.number(n) for n in part]) for part in numbers)
        storage = self._add_storage(Role.INPUT, address, Layout(element, shape, strides), place)
        return Traced.of(storage, 0, storage.layout, self.device, buffer.readonly)

    def empty(self, layout: Layout, device: Any = None, role: Role = Role.FRESH) -> Traced:
        self._require_own(device)
        address = self.formulas.address(inner_address(len(self.storages)), is_input=False)
        return Traced.of(
            self._add_storage(role, address, layout, None), 0, layout, self.device, False
        )

    def _require_own(self, device: Any) -> None:
        if (wanted := Device(device)) is not self.device:
            problem = f"this op runs on {self.device}, so it cannot use {wanted}"
            raise Error(problem, "an op stays on the device of its arguments")

    def own(self, array: Any) -> Traced:
        """A real array that the body has captured becomes part of the trace."""
        buffer = buffer_of(array)
        assert buffer is not None
        if isinstance(array, Traced):
            return array
        source, whole = array, buffer
        if is_ours(array):  # a view may have symbols, so the storage is all of its memory
            assert buffer.memory and buffer.device
            source = creation.array_at(buffer.memory, dense(u8, (0,)), buffer.device)
            whole = Buffer(buffer.memory.address, dense(u8, (0,)), None, False, buffer.memory)
        elif autograd.is_recording([array]):
            problem = "this op uses a tensor that requires a gradient, and is not its argument"
            raise Error(problem, "pass it as an argument, or .detach() it")
        if id(whole.owner) not in self._captured or not is_ours(array):
            address = self.formulas.address(whole.address, is_input=False)
            storage = self._add_storage(Role.CAPTURED, address, whole.layout, source)
            self._captured[id(whole.owner)] = storage
        storage, device = self._captured[id(whole.owner)], buffer.device or self.device
        return Traced.of(
            storage, buffer.address - whole.address, buffer.layout, device, buffer.readonly
        )

    def clear(self, array: Traced) -> None:
        with self.launching():
            moving.clear(array)

    def assign(self, target: Any, value: Any) -> None:
        target = self.own(target)
        element = target.layout.element
        with self.launching():
            if isinstance(element, ScalarType) and isinstance(value, (int, float, np.number)):
                self._fill(target, value)
                return
            source = (
                self.own(value) if transfer.is_device_array(value) else self._upload(value, element)
            )
            if _may_overlap(target, source):
                source = source.copy()  # type: ignore[assignment]
            moving.copy(target, source)

    def _fill(self, target: Traced, number: Any) -> None:
        """NumPy refuses a number that an integer type cannot hold, as it does outside an op."""
        type_ = ir_type(target.layout.element)  # type: ignore[arg-type]
        if not type_.is_float and not (
            isinstance(number, int) and type_.min <= number <= type_.max
        ):
            number = transfer.host_array(pinned(number), target.layout.element)[0][()]
        moving.fill(target, number)

    def _upload(self, data: Any, element: Element | None) -> Traced:
        """It becomes a constant of the trace."""
        # Reading an array of the trace raises the error that says so.
        data = trees.mapped(data, lambda x: x.numpy() if isinstance(x, Traced) else pinned(x))
        with self._outside_the_trace():
            array = creation.asarray(data, element, self.device)
        return self.own(array)

    def asarray(self, data: Any, element: Element | None, device: Any) -> Any:
        if device is not None:
            self._require_own(device)
        is_there = transfer.is_device_array(data)
        source = self.own(data) if is_there else self._upload(data, element)
        if is_there and element in (None, source.layout.element):
            return source
        return self.converted(source, element or source.layout.element)  # the body may write it

    def converted(self, array: Traced, element: Element) -> Traced:
        return cast(Traced, self.call(converting.CONVERTED, (array, trees.Fixed(element)), {}))

    # Launches

    @contextmanager
    def launching(self) -> Iterator[None]:
        """What is pinned here only chooses among ways of computing the same results."""
        start = len(self.formulas.pins)
        yield
        self._pins_of_launches.update(range(start, len(self.formulas.pins)))

    def shaping_pins(self) -> list[int]:
        return [x for i, x in enumerate(self.formulas.pins) if i not in self._pins_of_launches]

    def launch(self, kernel: Any, shape: Shape, /, *args: Any, **keywords: Any) -> None:
        try:
            values, guards = launchable.bind(kernel, args, keywords)
            with self.launching():
                self.launch_bound(kernel, shape, values, guards)
        except Error as error:
            reraise(error)

    def launch_bound(
        self,
        kernel: Any,
        shape: Shape,
        values: tuple[Any, ...],
        guards: Sequence[Guard] = (),
        site: Span | None = None,
    ) -> None:
        values = tuple([lists.with_tables(self._with_own_lists(x), False) for x in values])
        try:
            request = self.rehearse(kernel, shape, values)
        except NeedsOpError:  # the parameters would be too large
            values = tuple([lists.with_tables(x, True) for x in trees.mapped(values, self._owned)])
            request = self.rehearse(kernel, shape, values)
        if request.geometry.assumed_threads:  # `over` now knows the best block size
            shape = Shape(shape.make, (shape.settings[0], request.geometry.assumed_threads))
        if request.recipe:
            leaves = iter(request.recipe.leaves)
            values = tuple([settled(x, leaves, self.guards) for x in values])
            guards = [*guards, *request.recipe.guards]
        site = site or call_site()
        self.launch_guards.append((site, [x for x in guards if x.holds()]))
        self.guards += guards
        self.add_step(kernel, shape, values, request, site)

    def _with_own_lists(self, value: Any) -> Any:
        return (
            [self.own(x) if transfer.is_device_array(x) else x for x in value]
            if type(value) is list and value and transfer.is_device_array(value[0])
            else value
        )

    def _owned(self, leaf: Any) -> Any:
        return self.own(leaf) if is_array(leaf) and not isinstance(leaf, type) else leaf

    def examples(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """A launch's arguments, with the values that everything has this time."""

        def shown(leaf: Any) -> Any:
            if isinstance(leaf, Traced) and leaf.passing is Passing.ADDRESS:
                return example(leaf.address) + WORD_BIAS
            if is_ours(leaf):
                return _example_buffer(self.own(leaf))
            refuse_hidden_stand_ins(leaf)
            return example(leaf)

        return cast(tuple[Any, ...], trees.mapped(values, shown))

    def rehearse(self, kernel: Any, shape: Shape, values: tuple[Any, ...]) -> Request:
        """Compile and check a launch, without making it."""
        if isinstance(kernel, KernelBase):
            refuse_hidden_stand_ins(jit_of(kernel).function)  # type: ignore[arg-type]
        geometry = shape.make(*trees.mapped(shape.settings, example))
        examples = self.examples(values)
        with self._outside_the_trace():
            request = launchable.prepare(kernel, geometry, examples)
        if request.device is not self.device:
            self._require_own(request.device)
        return request

    def add_step(
        self, kernel: Any, shape: Shape | None, values: Any, request: Request, site: Span
    ) -> None:
        leaves, structure = trees.flatten(values)
        leaves = [*map(self._owned, leaves)]
        for number in (*leaves, *trees.flatten(shape and shape.settings)[0]):
            if is_symbol(number) and self.formulas.is_from_address(number.place):
                raise address_error()
        owners = [x.buffer.owner for x in request.arrays]
        reads = (request.recipe and request.recipe.binary.reads) or [True] * len(owners)
        written = [owners[number] for number in request.written]
        read = [x for x, is_read in zip(owners, reads, strict=True) if is_read]
        found = list(lists.lists_in(values))
        lists_written = [x.table.storage in _storages(written) for x in found]
        for each, is_written in zip(found, lists_written, strict=True):
            read += each.members
            written += each.members if is_written else ()
        if request.recipe and any(
            _example_buffer(x).readonly for x in written if isinstance(x, Traced)
        ):
            raise LaunchError("the kernel writes a list that has a read-only array", "pass copies")
        others = [x for x in written if not isinstance(x, Traced)] or request.resources
        places = {id(x): place for place, x in enumerate(leaves)}
        self.events.append(
            Step(
                kernel,
                shape,
                leaves,
                structure,
                _storages(read),
                _storages(written) | ({OUTSIDE} if others else set()),
                site,
                tuple(lists_written),
                tuple(places.get(id(x)) for x in owners),
            )
        )

    # Calls of other ops

    def run(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """Call a function of the user's, on which the trace then depends."""
        self.roots.append(function)
        return (follow(function) if self.is_symbolic else function)(*args, **keywords)

    def call(self, op: Body, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self.guards += op.guards()
        args, keywords = trees.mapped((args, keywords), self._owned)
        first, pins, storages = len(self.events), len(self.formulas.pins), len(self.storages)
        result = self.run(op.function, *args, **keywords)
        if op.is_library:  # it settles its results' shapes first, and only then how to launch
            made = [
                x.storage.pins_before for x in trees.flatten(result)[0] if isinstance(x, Traced)
            ]
            self._pins_of_launches.update(range(max([pins, *made]), len(self.formulas.pins)))
        if op.rule and self.is_differentiating:
            result = trees.mapped(result, functools.partial(self._separate, storages, set()))
            self.events[first:] = [Call(op, args, keywords, result, self.events[first:])]
        return result

    def _separate(self, first_new: int, taken: set[Storage], leaf: Any) -> Any:
        """A result's gradient is kept by storage, so it needs one of its own."""
        if not isinstance(leaf, Traced):
            return leaf
        if leaf.storage.number < first_new or leaf.storage in taken:
            copy = self.converted(leaf, leaf.layout.element)
            copy.is_stopped, leaf = leaf.is_stopped, copy
        taken.add(leaf.storage)
        return leaf

    def depend_on(self, structure: trees.Structure, op: Body) -> None:
        """Of a call's arguments. The library gives functions only to kernels, which guard them."""
        constants = trees.constants_in(structure)
        self.roots += [x for x in constants if not (op.is_library and callable(x))]


# What a step writes if it writes a texture, or an array of a method's `self`.
OUTSIDE = Storage(Role.CAPTURED, -1, 0, dense(u8, (0,)), None)


def _example_buffer(array: Traced) -> Buffer:
    buffer = buffer_of(array)
    assert buffer is not None
    return example_of(buffer)


def _storages(owners: Sequence[Any]) -> frozenset[Storage]:
    return frozenset(x.storage for x in owners if isinstance(x, Traced))


def _may_overlap(a: Traced, b: Traced) -> bool:
    """Two arguments may share memory too."""
    if a.storage is not b.storage and Role.FRESH in (a.storage.role, b.storage.role):
        return False
    (a_low, a_high), (b_low, b_high) = _extent(a), _extent(b)
    return bool(maximum(a_low, b_low) < minimum(a_high, b_high))


def _extent(array: Traced) -> tuple[Any, Any]:
    low, high = array.address, array.address + array.itemsize
    for length, stride in zip(array.shape, array.strides, strict=True):
        reach = stride * (length - 1)
        low, high = low + minimum(reach, 0), high + maximum(reach, 0)
    return low, high
