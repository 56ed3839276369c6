"""Appends ops to a region, folding constants on the way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyptx.errors import Span
from pyptx.ir import ops
from pyptx.ir.fold import fold
from pyptx.ir.nodes import Constant, Op, Region, Value
from pyptx.ir.types import BOOL, I64, PTR, Type, convert_number

Operand = Value | int | float


def constant(value: float, type: Type = I64) -> Constant:
    return Constant(type, convert_number(value, type))


class Builder:
    def __init__(self, region: Region) -> None:
        self.region = region
        self.span: Span | None = None

    def emit(
        self, spec: ops.OpSpec, args: Sequence[Value] = (), types: Sequence[Type] = (), **attrs: Any
    ) -> Op:
        op = Op(spec, args, [Value(type) for type in types], attrs, self.span)
        self.region.ops.append(op)
        return op

    def value(self, spec: ops.OpSpec, args: Sequence[Value], type: Type, **attrs: Any) -> Value:
        """The result of an op that has exactly one."""
        return fold(spec, args, type) or self.emit(spec, args, (type,), **attrs).result

    def apply(self, spec: ops.OpSpec, *operands: Operand, **attrs: Any) -> Value:
        """An arithmetic op or a comparison. Python numbers take the type of the other operand."""
        type = next(x.type for x in operands if isinstance(x, Value))
        args = [x if isinstance(x, Value) else constant(x, type) for x in operands]
        return self.value(spec, args, BOOL if spec in ops.COMPARISONS else type, **attrs)

    def select(self, condition: Value, a: Operand, b: Operand) -> Value:
        type = next((x.type for x in (a, b) if isinstance(x, Value)), I64)
        args = [x if isinstance(x, Value) else constant(x, type) for x in (a, b)]
        return self.value(ops.SELECT, [condition, *args], type)

    def negate(self, condition: Value) -> Value:
        return self.apply(ops.XOR, condition, True)

    def convert(self, value: Value, type: Type) -> Value:
        return value if value.type is type else self.value(ops.CONVERT, [value], type)

    def bitcast(self, value: Value, type: Type) -> Value:
        if value.type is type or (value.type.is_int and type.is_int):
            return self.convert(value, type)
        return self.value(ops.BITCAST, [value], type)

    def offset(self, pointer: Value, index: Value | int, scale: int, small: bool = False) -> Value:
        index = index if isinstance(index, Value) else constant(index)
        return self.value(ops.OFFSET, [pointer, index], PTR, scale=scale, small=small)

    def alias(self, result: Value, value: Value, **attrs: Any) -> None:
        """Define the existing `result` as `value`, converted. Passes replace ops this way."""
        self.region.ops.append(Op(ops.CONVERT, [value], [result], attrs, self.span))
