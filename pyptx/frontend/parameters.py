"""Turns a signature into the entry function's parameters, and the values that the kernel sees."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pyptx.frontend import structs
from pyptx.frontend.context import Context
from pyptx.frontend.values import Box, Complex, Contents, Number, Tuple, Value, View
from pyptx.ir import nodes as ir
from pyptx.ir.builder import constant
from pyptx.ir.intervals import trailing_zeros
from pyptx.ir.types import BOOL, F32, I32, I64, PTR, U8, Type
from pyptx.lang.signature import VECTOR_BYTES, Argument, ArrayArg, GroupArg, NumberArg


class ParameterList:
    def __init__(self, cx: Context, constants: Iterator[Any]) -> None:
        self._cx = cx
        self._constants = constants
        self.arrays: list[ir.Value] = []

    def add(self, argument: Argument) -> Value:
        if isinstance(argument, NumberArg):
            parts = [self._number(argument) for _ in range(argument.type._parts)]
            return Complex(*parts) if len(parts) == 2 else parts[0]
        if isinstance(argument, ArrayArg):
            return self._array(argument)
        if isinstance(argument, GroupArg):
            items = tuple(map(self.add, argument.items))
            if argument.cls and issubclass(argument.cls, tuple):
                return Tuple(items, argument.cls)
            return Box(argument.cls, argument.names, Contents(items, structs.ARGUMENT))
        return structs.capture(self._cx, next(self._constants))

    def _parameter(self, type: Type, fact: ir.Fact | None = None) -> ir.Value:
        entry, value = self._cx.entry, ir.Value(type)
        entry.body.params.append(value)
        if fact:
            entry.facts[value] = fact
        return value

    def _integer(self, small: bool, low: int = I64.min, zeros: int = 0) -> ir.Value:
        if small:
            return self._cx.b.convert(self._parameter(I32, ir.Fact(0, I32.max, zeros)), I64)
        return self._parameter(I64, ir.Fact(low, I64.max, zeros) if zeros or not low else None)

    def _number(self, argument: NumberArg) -> Number:
        type = argument.type._ir
        if type is BOOL:
            return Number(self._cx.b.convert(self._parameter(U8), BOOL))
        if not argument.weak:
            return Number(self._parameter(type, ir.Fact(0, I32.max) if argument.small else None))
        if type.is_float:
            return Number(self._parameter(type), weak=True, single=self._parameter(F32))
        return Number(self._integer(argument.small), weak=True)

    def _array(self, array: ArrayArg) -> View:
        align = VECTOR_BYTES if array.vector_aligned else array.align
        self.arrays.append(self._parameter(PTR, ir.Fact(0, PTR.max, trailing_zeros(align))))
        shape = tuple(self._integer(array.small, low=0) for _ in range(array.ndim))
        zeros = max(0, trailing_zeros(align) - trailing_zeros(array.unit))
        strides = [
            self._integer(array.small, zeros=zeros * (axis != array.unit_axis))
            for axis in range(array.ndim)
        ]
        if array.unit_axis >= 0:
            strides[array.unit_axis] = constant(array.element.itemsize // array.unit)
        view = View(
            self.arrays[-1],
            constant(0),
            shape,
            tuple(strides),
            array.element,
            array.unit,
            array.align,
            "global",
            array.small,
            array.contiguous,
        )
        self._cx.array_parameters[view.base] = len(self.arrays) - 1, view
        return view
