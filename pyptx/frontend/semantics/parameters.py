"""Turns a signature into the entry function's parameters, and the values that the kernel sees."""

from __future__ import annotations

import itertools
from dataclasses import replace

from pyptx.abi import questions, slots
from pyptx.abi.questions import Question
from pyptx.abi.signature import VECTOR_BYTES, Argument, ArrayArg, GroupArg, NumberArg
from pyptx.abi.slots import Role, Slot
from pyptx.abi.types import ir_type
from pyptx.frontend.core import captures
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import Box, Complex, Contents, Number, Tuple, Value, View
from pyptx.frontend.semantics import binding, coordinates, structs, views
from pyptx.ir import nodes as ir
from pyptx.ir.analysis.intervals import trailing_zeros
from pyptx.ir.builder import constant
from pyptx.ir.types import I32, I64, PTR
from pyptx.lang.array_list import ArrayList


class ParameterList:
    def __init__(self, cx: Context) -> None:
        self._cx = cx
        self._constants = iter(cx.dependencies.roots[1:])
        self.arrays: list[ir.Value] = []
        self.views: list[View] = []  # of those arrays
        self.has_list = False  # of arrays, any of which may be another argument too

    def bind(self) -> dict[str, Value]:
        """Give the open function the kernel's parameters. The result has each of the user's."""
        cx = self._cx
        code = cx.dependencies.read("attribute", cx.dependencies.roots[0], "__code__")
        declared = binding.parameters_of(code)
        names = (*declared.names, declared.rest) if declared.rest else tuple(declared.names)
        arguments = iter(cx.signature.args)
        bound = {name: self.add(x, name) for name, x in zip(names, arguments, strict=False)}
        if cx.signature.rays:
            launch = self.add(next(arguments), "<launch>")
            assert isinstance(launch, Tuple)
            own = Box(None, names, Contents(tuple(bound.values()), structs.ARGUMENT))
            cx.function.arguments = Tuple((own, *launch.items))
        for order, shadows in enumerate(arguments, 1):
            self.add(shadows, f"<derivatives {order}>")
        cx.function.own_parameters = tuple(cx.function.code.body.params)
        return bound

    def add(self, argument: Argument, name: str) -> Value:
        if isinstance(argument, NumberArg):
            return self._number(argument, name)
        if isinstance(argument, ArrayArg):
            return self._array(argument, name)
        if isinstance(argument, GroupArg):
            labels = [f".{x}" for x in argument.names] or map("[{}]".format, itertools.count())
            items = tuple(
                self.add(x, name + y) for x, y in zip(argument.items, labels, strict=False)
            )
            self.has_list |= argument.cls is ArrayList
            if argument.cls:
                self._cx.instances.extra_attributes.update(
                    (argument.cls, x) for x in argument.extras
                )
            if argument.cls and issubclass(argument.cls, tuple):
                return Tuple(items, argument.cls)
            if argument.cls is None:  # a NumPy record, whose tuples were arrays
                items = tuple(self._record_field(x) for x in items)
            return Box(argument.cls, argument.names, Contents(items, structs.ARGUMENT))
        return captures.capture(self._cx, next(self._constants))

    def _record_field(self, field: Value) -> Value:
        is_array = isinstance(field, Tuple)
        return structs.as_array_field(self._cx, field, structs.ARGUMENT) if is_array else field

    def _parameter(self, name: str, slot: Slot, fact: ir.Fact | None = None) -> ir.Value:
        entry, value = self._cx.function.code, ir.Value(slot.type)
        entry.body.params.append(value)
        entry.names[value] = name + slot.suffix
        if fact:
            entry.facts[value] = fact
        return value

    def _integer(self, name: str, slot: Slot, zeros: int = 0) -> ir.Value:
        """As an i64. One that travels in 32 bits is small, and so not negative."""
        low = 0 if slot.type is I32 or slot.role is Role.LENGTH else I64.min
        fact = ir.Fact(low, slot.type.max, zeros) if zeros or low == 0 else None
        return self._cx.b.convert(self._parameter(name, slot, fact), I64)

    def _length(self, name: str, slot: Slot, axis: int) -> ir.Value:
        length = self._integer(name, slot)
        question = Question(questions.EXTENT, len(self.arrays), axis)
        known = dict(self._cx.signature.answers).get(question)
        if known is None:
            self._cx.kernel.extents[length] = question
        return length if known in (None, questions.TOO_LONG) else constant(known or 0)

    def _number(self, argument: NumberArg, name: str) -> Value:
        parts: list[Number] = []
        for slot in slots.of_number(argument):
            if slot.role is Role.SINGLE:
                parts[-1].single = self._parameter(name, slot)
            elif argument.weak and slot.type.is_int:
                parts.append(Number(self._integer(name, slot), weak=True))
            else:
                value = self._parameter(name, slot, ir.Fact(0, I32.max) if argument.small else None)
                parts.append(
                    Number(self._cx.b.convert(value, ir_type(argument.type)), argument.weak)
                )
        return Complex(*parts) if len(parts) == 2 else parts[0]

    def _array(self, array: ArrayArg, name: str) -> View:
        address, *integers = slots.of_array(array.ndim, array.small)
        address_zeros = trailing_zeros(VECTOR_BYTES if array.vector_aligned else array.align)
        stride_zeros = max(0, address_zeros - trailing_zeros(array.unit))
        base = self._parameter(name, address, ir.Fact(0, PTR.max, address_zeros))
        shape = [self._length(name, slot, axis) for axis, slot in enumerate(integers[: array.ndim])]
        strides = [
            self._integer(name, slot, 0 if axis == array.unit_axis else stride_zeros)
            for axis, slot in enumerate(integers[array.ndim :])
        ]
        if array.unit_axis >= 0:
            strides[array.unit_axis] = constant(array.element.itemsize // array.unit)
        for axis in range(array.ndim - 1 if array.contiguous else 0):
            inner = shape[axis + 1 :]
            if all(isinstance(n, ir.Constant) and n.value for n in inner):
                strides[axis] = views.product(
                    self._cx, [constant(array.element.itemsize // array.unit), *inner]
                )
        view = View(
            base,
            constant(0),
            tuple(shape),
            tuple(strides),
            array.element,
            array.unit,
            array.align,
            "global",
            array.small,
            array.contiguous,
        )
        if len(self.arrays) in self._cx.signature.batched:
            example = coordinates.hardware_register(self._cx, "block_idx.z")
            view = views.advanced(self._cx, view, example, view.strides[0])
            view = replace(view, shape=view.shape[1:], strides=view.strides[1:])
        else:
            self._cx.kernel.array_parameters[base] = len(self.arrays), view
        self.arrays.append(base)
        self.views.append(view)
        return view
