"""Checks arguments against one variant of a bundled kernel, and lays them out for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from pyptx.abi import questions, slots
from pyptx.abi.elements import alignment
from pyptx.abi.layout import facts
from pyptx.abi.signature import SMALL, VECTOR_BYTES, ConstArg, GroupArg, NumberArg
from pyptx.abi.types import BY_NAME
from pyptx.errors import LaunchError
from pyptx.ir.types import PTR
from pyptx.runtime.bundles.format import Spec, constant_text, element_spec
from pyptx.runtime.jit.reflection import Leaf, Operand, checked
from pyptx.runtime.memory.buffers import Buffer, buffer_of

_WEAK = {"i64": int, "f64": float, "c128": complex}
HINT = "convert the argument, or list such a signature when the bundle is built"


def describe(spec: Spec) -> str:
    if "number" in spec:
        return _WEAK[spec["number"]].__name__ if spec["weak"] else f"px.{spec['number']}"
    if "array" in spec:
        element = f"px.{spec['array']}" if isinstance(spec["array"], str) else "a struct"
        return f"px.Array[{element}, {spec['ndim']}]"
    return f"({', '.join(map(describe, spec['group']))})" if "group" in spec else spec["constant"]


def number_of(spec: Spec) -> NumberArg:
    return NumberArg(BY_NAME[spec["number"]], spec["weak"], spec["small"])


def _require(condition: object, name: str, problem: str) -> None:
    if not condition:
        raise LaunchError(f"argument `{name}`: {problem}", HINT)


class Packing:
    def __init__(self) -> None:
        self.data = slots.Parameters()
        self.arrays: list[Operand] = []
        self.leaves: list[Leaf] = []

    def add(self, spec: Spec, value: Any, name: str) -> None:
        if "number" in spec:
            self._number(spec, value, name)
        elif "array" in spec:
            self._array(spec, value, name)
        elif "group" in spec:
            is_struct = dataclasses.is_dataclass(value) and not isinstance(value, type)
            names = tuple(x.name for x in dataclasses.fields(value)) if is_struct else ()
            items = [getattr(value, field) for field in names] if is_struct else value
            is_named = (
                list(names or getattr(value, "_fields", None) or spec["names"]) == spec["names"]
            )
            fits = (is_struct or isinstance(value, tuple)) and len(items) == len(spec["group"])
            _require(fits and is_named, name, f"expected {spec['names'] or ''}{describe(spec)}")
            self.leaves.append(Leaf(value, GroupArg(type(value), names, ()), 0))
            for i, (inner, item) in enumerate(zip(spec["group"], items, strict=True)):
                self.add(inner, item, f"{name}[{i}]")
        else:
            _require(constant_text(value) == spec["constant"], name, f"expected {spec['constant']}")
            self.leaves.append(Leaf(value, ConstArg(spec["constant"]), 0))

    def _number(self, spec: Spec, value: Any, name: str) -> None:
        scalar = BY_NAME[spec["number"]]
        try:
            number = checked(value, scalar)
        except LaunchError as error:
            raise LaunchError(f"argument `{name}`: {error.message}", HINT) from None
        _require(not spec["small"] or 0 <= number < SMALL, name, "it is too large, or negative")
        offset = self.data.add_number(number_of(spec), number.item() if spec["weak"] else number)
        self.leaves.append(Leaf(value, number_of(spec), offset))

    def _array(self, spec: Spec, value: Any, name: str) -> None:
        if (buffer := value if isinstance(value, Buffer) else buffer_of(value)) is None:
            raise LaunchError(f"argument `{name}`: expected {describe(spec)}", HINT)
        element, shape, _ = buffer.layout
        is_typed = (element_spec(element), len(shape)) == (spec["array"], spec["ndim"])
        _require(
            is_typed, name, f"expected {describe(spec)}, not px.Array[{element!r}, {len(shape)}]"
        )
        found = facts(buffer.layout, buffer.address % VECTOR_BYTES)
        seen = found.argument
        is_natural = seen.unit == element.itemsize and seen.align == alignment(element)
        _require(is_natural, name, "its elements are misaligned")
        is_ordered = (
            spec["unit_axis"] in (-1, seen.unit_axis) and seen.contiguous >= spec["contiguous"]
        )
        _require(is_ordered, name, "this kernel needs it to be contiguous")
        is_allowed = seen.vector_aligned >= spec["aligned"] and seen.small >= spec["small"]
        _require(is_allowed, name, "it is too large, or not aligned to 16 bytes")
        # The variant may want wider integers than this array needs.
        address = buffer.address.to_bytes(PTR.size, "little")
        fields = slots.array_format(len(shape), seen.small).unpack(address + found.packed)
        offset = self.data.add(slots.array_format(len(shape), spec["small"]).pack(*fields))
        self.arrays.append(Operand(buffer, found, offset, name))
        self.leaves.append(Leaf(value, seen._replace(small=spec["small"]), offset))

    def require_answers(self, answers: list[Any], block: Sequence[int]) -> None:
        layouts = [array.buffer.layout for array in self.arrays]
        for *fields, built in answers:
            kind, number, axis = question = questions.Question(*fields)
            given = questions.answer(question, layouts, block)
            if given == built or (kind in questions.OPTIMISATIONS and given):
                continue
            if kind == questions.BLOCK:
                raise LaunchError(f"it was built for {built} threads along {'xyz'[axis]}", HINT)
            is_extent = kind == questions.EXTENT
            problem = f"it was built for a length of {built} along axis {axis}"
            _require(False, self.arrays[number].name, problem if is_extent else "it is ragged")

    def has_overlap(self, written: list[int]) -> bool:
        """Whether an array that is written shares memory with another."""
        extents = [array.extent for array in self.arrays]
        return any(
            i != j and max(extents[i][0], low) < min(extents[i][1], high)
            for i in written
            for j, (low, high) in enumerate(extents)
        )
