"""How a value differs among the lanes of a gang, and what each op makes of that."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from pyptx.ir import ops
from pyptx.ir.fold import fold
from pyptx.ir.nodes import Constant, Op
from pyptx.ir.types import I32, I64, SIGNED, Type

ALL_BITS = 64
WARP_BITS = 5
_NEAR = (1 << 31) - ops.SMALL_SPAN  # so far from an index into a small array, an i32 does not wrap
_BITWISE = frozenset({ops.AND, ops.OR, ops.XOR})
_BY_POWERS_OF_TWO = frozenset({ops.SHR, ops.FLOORDIV, ops.MOD})


class Shape(NamedTuple):
    """Lane `i` has lane 0's value plus `offsets[i]`, wrapped. No offsets mean that all are zero.

    The lowest `known` bits of lane 0's value are those of `low`.
    """

    offsets: tuple[int, ...] = ()
    known: int = 0
    low: int = 0
    is_sure: bool = True  # else only a vector can hold it, and the offsets are a guess
    # Rows are whole warps, or there is only one. So a "row" number times the "width" is aligned.
    role: str = ""

    @property
    def is_uniform(self) -> bool:
        return self.is_sure and not self.offsets

    @property
    def is_fixed(self) -> bool:
        """Whether each lane's value is known."""
        return self.known == ALL_BITS

    @property
    def zeros(self) -> int:
        return _trailing_zeros(self.low) if self.low else self.known

    @property
    def has_no_carry(self) -> bool:
        """Whether the lanes differ in their known bits alone."""
        values = (self.low + offset for offset in self.offsets)
        return self.is_sure and (self.is_fixed or all(0 <= x < 1 << self.known for x in values))


UNIFORM = Shape()
VARYING = Shape(is_sure=False)


def _trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1


def make(type: Type, offsets: Sequence[int], known: int, low: int) -> Shape:
    known = ALL_BITS if known >= type.bits else max(known, 0)
    wrapped = tuple(map(SIGNED[type.bits].wrap, offsets)) if any(offsets) else ()
    low = type.wrap(low) if known == ALL_BITS else low % (1 << known)
    return Shape(wrapped if any(wrapped) else (), known, low)


def of_constant(value: Constant) -> Shape:
    return Shape((), ALL_BITS, value.value) if value.type.is_int else UNIFORM


def join(a: Shape, b: Shape) -> Shape:
    """The shape of a value that is either, in all lanes alike."""
    if a == b:
        return a
    if a.offsets != b.offsets:
        return VARYING
    if not (a.is_sure and b.is_sure):
        return Shape(a.offsets, is_sure=False)
    known = min(a.known, b.known, _trailing_zeros(a.low ^ b.low) if a.low != b.low else ALL_BITS)
    return Shape(a.offsets, known, a.low % (1 << known))


def of_address(pointer: Shape, index: Shape, index_type: Type, scale: int, is_small: bool) -> Shape:
    """`is_small` says that no array is so large that a 32-bit index could be about to wrap."""
    if pointer.is_uniform and index.is_uniform:
        return UNIFORM
    if VARYING in (pointer, index):
        return VARYING
    fits = all(I32.min <= index.low + offset <= I32.max for offset in (0, *index.offsets))
    is_exact = index_type.bits == 64 or (index.has_no_carry and fits)
    is_exact = is_exact or (is_small and max(map(abs, index.offsets), default=0) < _NEAR)
    steps = [x + scale * y for x, y in _pairs(pointer, index)]
    offsets = make(I64, steps, 0, 0).offsets
    return Shape(offsets, is_sure=pointer.is_sure and index.is_sure and is_exact)


def of_result(op: Op, shapes: Sequence[Shape]) -> Shape:
    """For a pure op. If the result is sure, the op on lane 0's operands gives lane 0's result."""
    source, type = op.args[0].type, op.result.type
    if op.spec is ops.CONVERT and source is type:
        return shapes[0]
    if op.spec is ops.SELECT and shapes[0].is_uniform:
        return join(shapes[1], shapes[2])
    if op.spec in (ops.ADDRESS, ops.POINTER, ops.SHARED_ADDRESS):
        return Shape(shapes[0].offsets, is_sure=shapes[0].is_sure)
    if source.is_int and VARYING not in shapes:
        if type.is_int and (found := _of_integers(op.spec, source, type, tuple(shapes))):
            return found
        if op.spec in (ops.LT, ops.LE) and _compares_alike(op.spec, *shapes):
            return UNIFORM
    return UNIFORM if all(shape.is_uniform for shape in shapes) else VARYING


def _pairs(a: Shape, b: Shape) -> list[tuple[int, int]]:
    zeros = (0,) * len(a.offsets or b.offsets)
    return list(zip(a.offsets or zeros, b.offsets or zeros, strict=True))


def _compares_alike(spec: ops.OpSpec, a: Shape, b: Shape) -> bool:
    """As in `thread_idx.x < 32`: the bound lies between two gangs, never within one."""
    lanes, bound = (a, b) if b.is_uniform else (b, a)
    if not (bound.is_uniform and lanes.offsets and lanes.has_no_carry) or lanes.is_fixed:
        return False
    is_inclusive = (spec is ops.LE) == (lanes is a)
    return bound.known >= lanes.known and (bound.low + is_inclusive) % (1 << lanes.known) == 0


@lru_cache(4096)
def _of_integers(
    spec: ops.OpSpec, source: Type, type: Type, shapes: tuple[Shape, ...]
) -> Shape | None:
    a, b = shapes[0], shapes[-1]
    if all(shape.is_fixed for shape in shapes):
        return _evaluated(spec, source, type, shapes, ALL_BITS)
    if spec is ops.CONVERT:
        if type.bits > source.bits and not a.has_no_carry:
            return Shape(a.offsets, is_sure=False)
        return _keeping_doubt(make(type, a.offsets, a.known, a.low), a)._replace(role=a.role)
    if spec in (ops.ADD, ops.SUB):
        sign = 1 if spec is ops.ADD else -1
        offsets = [x + sign * y for x, y in _pairs(a, b)]
        total = make(type, offsets, min(a.known, b.known), a.low + sign * b.low)
        return _keeping_doubt(total, a, b)._replace(role="row" * (a.role == b.role == "row"))
    if spec is ops.SHL and b.is_fixed and b.is_uniform and 0 <= b.low < type.bits:
        return _product(type, a, Shape((), ALL_BITS, 1 << b.low))
    if spec is ops.MUL:
        return _product(type, a, b)
    if spec in (ops.WRAP, ops.ADD_SATURATING) and a.offsets and b.is_uniform:
        return Shape(a.offsets, is_sure=False)
    if a.has_no_carry and b.has_no_carry and (known := _known_bits(spec, type, a, b)) is not None:
        return _evaluated(spec, source, type, shapes, known)
    return None


def _keeping_doubt(result: Shape, *operands: Shape) -> Shape:
    return result if all(x.is_sure for x in operands) else Shape(result.offsets, is_sure=False)


def _product(type: Type, a: Shape, b: Shape) -> Shape | None:
    if a.is_fixed and a.is_uniform:
        a, b = b, a
    if b.is_fixed and b.is_uniform:
        offsets = [offset * b.low for offset in a.offsets]
        product = _keeping_doubt(make(type, offsets, a.known + b.zeros, a.low * b.low), a)
    elif not (a.is_uniform and b.is_uniform):
        return None
    elif {a.role, b.role} == {"row", "width"}:
        product = make(type, (), WARP_BITS, 0)
    else:
        product = make(type, (), a.zeros + b.zeros, 0)
    return product._replace(role="row" * ("row" in (a.role, b.role)))


def _known_bits(spec: ops.OpSpec, type: Type, a: Shape, b: Shape) -> int | None:
    """Of the result, if the op treats the known bits apart from the others."""
    is_constant = b.is_fixed and b.is_uniform
    if spec in _BITWISE:
        known = min(a.known, b.known)
        if spec is ops.AND and is_constant and 0 <= b.low < 1 << known:
            return ALL_BITS
        firsts = [x.low >> known for x in (a, b)]
        highs = [((a.low + x) >> known, (b.low + y) >> known) for x, y in _pairs(a, b)]
        return known if all(list(pair) == firsts for pair in highs) else None
    if spec not in _BY_POWERS_OF_TWO or not is_constant or b.low < 0:
        return None
    if spec is ops.SHR:
        return a.known - b.low if b.low < type.bits else None
    if b.low.bit_count() != 1:
        return None
    if spec is ops.FLOORDIV:
        return a.known - b.zeros
    return ALL_BITS if b.zeros <= a.known else a.known


def _evaluated(
    spec: ops.OpSpec, source: Type, type: Type, shapes: tuple[Shape, ...], known: int
) -> Shape | None:
    """The op in each lane, with zeros for the bits that are not known."""
    values = []
    for offsets in _pairs(shapes[0], shapes[-1]) or [(0, 0)]:
        numbers = [source.wrap(x.low + offset) for x, offset in zip(shapes, offsets, strict=False)]
        value = fold(spec, [Constant(source, number) for number in numbers], type)
        if not isinstance(value, Constant):
            return None
        values.append(value.value)
    return make(type, [value - values[0] for value in values], known, values[0])
