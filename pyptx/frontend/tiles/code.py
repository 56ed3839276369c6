"""Short ways to write a thread's code."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from pyptx.abi.signature import MAX_THREADS
from pyptx.frontend.core import promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import Const, Number
from pyptx.frontend.tiles.building import Body
from pyptx.frontend.tiles.layouts import WARP, Digit, Layout, Slot
from pyptx.frontend.tiles.pairing import Pairing, joined
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import Operand, constant
from pyptx.ir.copying import clone
from pyptx.ir.types import BF16, BOOL, F16, I32, U8, U32, UNSIGNED, Type
from pyptx.lang import warp

Values = list[ir.Value]
TRUE = constant(True, BOOL)
WORD_BYTES = 4
_ALL_LANES = 0xFFFFFFFF


def stored_type(element: Type) -> Type:
    return U8 if element is BOOL else element


class Code:
    def __init__(self, cx: Context, threads: int) -> None:
        self.cx, self.b, self.threads = cx, cx.b, threads
        self._thread = self.b.value(
            ops.REGISTER, [], I32, name="thread_idx.x", low=0, high=threads - 1
        )
        self._uniform_thread = self._thread

    def prepare_uniform_digits(self) -> None:
        if self.cx.target.has_ptx:
            (first,) = self.shuffled(warp.shuffle, [self._thread], 0)
            self._uniform_thread = self.b.apply(ops.AND, first, MAX_THREADS - 1)

    # Integers

    def add(self, a: ir.Value, b: Operand) -> ir.Value:
        return self.b.apply(ops.ADD, a, b)

    def scaled(self, a: ir.Value, factor: Operand) -> ir.Value:
        return self.b.apply(ops.MUL, a, factor)

    def both(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.b.apply(ops.AND, a, b)

    def digit(self, digit: Digit, thread: ir.Value | None = None) -> ir.Value:
        value = self.b.apply(ops.FLOORDIV, thread or self._thread, digit.thread)
        is_highest = digit.thread * digit.base >= self.threads
        return value if is_highest else self.b.apply(ops.MOD, value, digit.base)

    def uniform_digit(self, digit: Digit) -> ir.Value:
        """One that whole warps share. ptxas keeps it in a uniform register, if it can tell."""
        if digit.base == 1:
            return constant(0, I32)
        return self.digit(digit, self._uniform_thread)

    def is_in_first_warp(self) -> ir.Value:
        return self.b.apply(ops.LT, self._uniform_thread, WARP)

    def origin(self, layout: Layout) -> Values:
        """The index of this thread's first element."""
        origin: Values = [constant(0, I32)] * len(layout.shape)
        for x in layout.digits:
            if x.thread:
                origin[x.axis] = self.add(origin[x.axis], self.scaled(self.digit(x), x.step))
        return origin

    def is_first_copy(self, layout: Layout) -> ir.Value:
        """Of the threads that hold the same elements, one is."""
        digits = [x for x in layout.digits if x.thread]
        if math.prod(x.base for x in digits) == self.threads:
            return TRUE
        number: ir.Value = constant(0, I32)
        for x in digits:
            number = self.add(number, self.scaled(self.digit(x), x.thread))
        return self.b.apply(ops.EQ, number, self._thread)

    def inside(self, layout: Layout) -> Callable[[Slot], ir.Value]:
        """A test of whether a slot is no padding. It must be used in the current region."""
        origin, known = self.origin(layout), dict[tuple[int, int], ir.Value]()
        for axis, length in enumerate(layout.shape):
            for offset in layout.offsets(axis):
                if offset + layout.reach(axis) >= length:
                    known[axis, offset] = self.b.apply(ops.LT, origin[axis], length - offset)

        def test(slot: Slot) -> ir.Value:
            result: ir.Value = TRUE
            for place in enumerate(slot):
                result = self.both(result, known.get(place, TRUE))
            return result

        return test

    # Control

    def branch(
        self, condition: ir.Value, then: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> Values:
        if isinstance(condition, ir.Constant):
            return then() if condition.value else otherwise()
        outer, op = self.b.region, self.b.emit(ops.IF, [condition])
        op.regions = ir.Region(), ir.Region()
        for region, body in zip(op.regions, (then, otherwise), strict=True):
            self.b.region = region
            values = body()
            self.b.emit(ops.EXIT, values, target=op)
        self.b.region, op.results = outer, [ir.Value(x.type) for x in values]
        return list(op.results)

    def when(self, condition: ir.Value, then: Callable[[], object]) -> None:
        def without_values() -> Values:
            then()
            return []

        self.branch(condition, without_values, list)

    def repeat(
        self, count: int, body: Callable[[ir.Value, Values], Values], first: Values, unroll: int
    ) -> Values:
        """`body(i, values)` gives the next values. It runs at least once."""
        if count == 1:
            return body(constant(0, I32), first)
        outer, block = self.b.region, self.b.emit(ops.BLOCK)
        block.regions = (ir.Region(),)
        self.b.region = block.regions[0]
        loop = self.b.emit(
            ops.LOOP, [constant(0, I32), *first], turns=count, unroll=unroll, copies=unroll
        )
        self.b.emit(ops.UNREACHABLE)
        i, *values = params = [ir.Value(x.type) for x in loop.args]
        loop.regions = (ir.Region(params),)
        self.b.region = loop.regions[0]
        test = self.b.emit(ops.IF, [self.b.apply(ops.LT, i, count)])
        test.regions = ir.Region(), ir.Region()
        test.regions[0].ops.append(ir.Op(ops.EXIT, attrs={"target": test}))
        test.regions[1].ops.append(ir.Op(ops.EXIT, attrs={"target": block}))
        following = body(i, values)
        self.b.emit(ops.REPEAT, [self.add(i, 1), *following], target=loop)
        self.b.region = outer
        return values

    # Elements

    def apply(self, body: Body, args: Sequence[ir.Value]) -> Values:
        values = dict(zip(body.region.params, args, strict=True))
        for op in body.region.ops:
            self.b.region.ops.append(copy := clone(op, values, {}))
            self.b.definitions.update(dict.fromkeys(copy.results, copy))  # for `Pairing`
        return [values.get(x.ir, x.ir) for x in body.results]

    def converted(self, value: ir.Value, type: Type) -> ir.Value:
        return promotion.to_ir(self.cx, Number(value), type)

    def shuffled(self, function: object, values: Values, n: int) -> Values:
        mask = Number(constant(_ALL_LANES, U32))
        results = [self.cx.call_function(function, Number(x), Const(n), mask) for x in values]
        return [x.ir for x in results if isinstance(x, Number)]

    def exchanged(self, values: Values, lanes: int) -> Values:
        return self.shuffled(warp.shuffle_xor, values, lanes)

    def carriers(self, element: Type, count: int) -> list[Type]:
        """What `count` adjacent elements move as. Whole words need no work until they are used."""
        size = stored_type(element).size
        is_packed = size < WORD_BYTES <= size * count and self.cx.target.has_ptx
        return [U32] * (size * count // WORD_BYTES) if is_packed else [stored_type(element)] * count

    def packed(self, elements: Sequence[ir.Value], as_words: bool = False) -> Values:
        b, type = self.b, stored_type(elements[0].type)
        stored = [b.convert(x, type) for x in elements]
        if type.size >= WORD_BYTES or not (as_words or self.carriers(type, len(stored))[0] is U32):
            return stored
        each = WORD_BYTES // type.size
        return [self._word(stored[i : i + each]) for i in range(0, len(stored), each)]

    def _word(self, parts: Values) -> ir.Value:
        if parts[0].type in (F16, BF16) and self.cx.target.has_ptx:
            return Pairing(self.b, self.cx.target, parts[0].type).word(*parts)
        return joined(self.b, parts)

    def unpacked(self, carriers: Values, element: Type) -> Values:
        b, type = self.b, stored_type(element)
        if carriers[0].type is not type:
            parts = [
                b.apply(ops.SHR, x, n) for x in carriers for n in range(0, U32.bits, type.bits)
            ]
            carriers = [b.bitcast(b.convert(x, UNSIGNED[type.bits]), type) for x in parts]
        return [b.convert(x, element) for x in carriers]


def vectors(layout: Layout, axis: int, width: int) -> list[list[Slot]]:
    """A thread's slots, in groups of `width` that are adjacent along `axis`."""
    return [
        [(*slot[:axis], slot[axis] + i, *slot[axis + 1 :]) for i in range(width)]
        for slot in layout.slots
        if slot[axis] % width == 0
    ]
