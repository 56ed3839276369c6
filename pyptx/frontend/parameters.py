"""Turns a signature into the entry function's parameters, and the values that the kernel sees."""

from __future__ import annotations

import itertools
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

    def add(self, argument: Argument, name: str) -> Value:
        if isinstance(argument, NumberArg):
            if argument.type._parts == 2:
                return Complex(*(self._number(argument, f"{name}.{x}") for x in ("real", "imag")))
            return self._number(argument, name)
        if isinstance(argument, ArrayArg):
            return self._array(argument, name)
        if isinstance(argument, GroupArg):
            labels = [f".{x}" for x in argument.names] or map("[{}]".format, itertools.count())
            items = tuple(
                self.add(x, name + y) for x, y in zip(argument.items, labels, strict=False)
            )
            if argument.cls:
                self._cx.extra_attributes.update((argument.cls, x) for x in argument.extras)
            if argument.cls and issubclass(argument.cls, tuple):
                return Tuple(items, argument.cls)
            return Box(argument.cls, argument.names, Contents(items, structs.ARGUMENT))
        return structs.capture(self._cx, next(self._constants))

    def _parameter(self, name: str, type: Type, fact: ir.Fact | None = None) -> ir.Value:
        entry, value = self._cx.entry, ir.Value(type)
        entry.body.params.append(value)
        entry.names[value] = name
        if fact:
            entry.facts[value] = fact
        return value

    def _integer(self, name: str, small: bool, low: int = I64.min, zeros: int = 0) -> ir.Value:
        if small:
            return self._cx.b.convert(self._parameter(name, I32, ir.Fact(0, I32.max, zeros)), I64)
        fact = ir.Fact(low, I64.max, zeros) if zeros or not low else None
        return self._parameter(name, I64, fact)

    def _number(self, argument: NumberArg, name: str) -> Number:
        type = argument.type._ir
        if type is BOOL:
            return Number(self._cx.b.convert(self._parameter(name, U8), BOOL))
        if not argument.weak:
            fact = ir.Fact(0, I32.max) if argument.small else None
            return Number(self._parameter(name, type, fact))
        if type.is_float:
            return Number(self._parameter(name, type), weak=True, single=self._parameter(name, F32))
        return Number(self._integer(name, argument.small), weak=True)

    def _array(self, array: ArrayArg, name: str) -> View:
        align, axes = VECTOR_BYTES if array.vector_aligned else array.align, range(array.ndim)
        self.arrays.append(self._parameter(name, PTR, ir.Fact(0, PTR.max, trailing_zeros(align))))
        shape = tuple(self._integer(f"{name}.shape[{i}]", array.small, low=0) for i in axes)
        zeros = max(0, trailing_zeros(align) - trailing_zeros(array.unit))
        strides = [
            self._integer(f"{name}.strides[{i}]", array.small, zeros=zeros * (i != array.unit_axis))
            for i in axes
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
