"""Computes two adjacent 16-bit floats as one word, where a GPU has an instruction for the pair.

Lowering writes each element's arithmetic by itself. When two elements are about to be packed, this
follows both back for as long as they were made alike, and does those steps again on words. The
steps for single elements are then dead code, unless something else uses them.
"""

from __future__ import annotations

from pyptx.abi.target import Target
from pyptx.frontend.core.context import RecordingBuilder
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import BF16, F16, F32, I8, U8, U32, UNSIGNED, Type, encode_float

_BOTH = 0x10001  # times a half's bits, gives them in each half of a word
_BYTE, _SIGN = 0xFF, 0x80
_HAS_ARITHMETIC = {F16: 75, BF16: 90}  # from this compute capability on
_HAS_CONVERSION = 80


def joined(b: RecordingBuilder, parts: list[ir.Value]) -> ir.Value:
    """The bits of these numbers, spread evenly over a word."""
    word: ir.Value = constant(0, U32)
    for i, part in enumerate(parts):
        wide = b.convert(b.bitcast(part, UNSIGNED[part.type.bits]), U32)
        word = b.apply(ops.OR, word, b.apply(ops.SHL, wide, U32.bits // len(parts) * i))
    return word


class Pairing:
    """For one type, and one place in the code."""

    def __init__(self, b: RecordingBuilder, target: Target, type: Type) -> None:
        self._b, self._target, self._type = b, target, type
        self._words: dict[tuple[ir.Value, ir.Value], ir.Value] = {}

    def word(self, low: ir.Value, high: ir.Value) -> ir.Value:
        if (low, high) not in self._words:
            self._words[low, high] = self._computed(low, high) or joined(self._b, [low, high])
        return self._words[low, high]

    def _makers(self, low: ir.Value, high: ir.Value) -> tuple[ir.Op, ir.Op] | None:
        """The two ops that made them, if those are of one kind."""
        x, y = self._b.definitions.get(low), self._b.definitions.get(high)
        if x and y and x.spec is y.spec and [a.type for a in x.args] == [a.type for a in y.args]:
            return x, y
        return None

    def _instruction(self, text: str, *args: ir.Value) -> ir.Value:
        return self._b.emit(ops.PURE_ASM, args, [U32], text=text, tied={}).result

    def _computed(self, low: ir.Value, high: ir.Value) -> ir.Value | None:
        if not (makers := self._makers(low, high)):
            return None
        if makers[0].spec is not ops.CONVERT:
            return self._arithmetic(*makers)
        low, high = (op.args[0] for op in makers)
        if low.type is not F32:
            return None
        makers = self._makers(low, high)  # an integer gets here by way of f32
        if makers and makers[0].spec is ops.CONVERT and makers[0].args[0].type in (U8, I8):
            if word := self._of_bytes(*(op.args[0] for op in makers)):
                return word
        if self._target.allows(_HAS_CONVERSION):
            return self._instruction(f"cvt.rn.{self._type}x2.f32 $0, $2, $1;", low, high)
        return None

    def _arithmetic(self, x: ir.Op, y: ir.Op) -> ir.Value | None:
        if x.spec not in ops.RING or not self._target.allows(_HAS_ARITHMETIC[self._type]):
            return None
        words = map(self.word, x.args, y.args)
        return self._instruction(f"{x.spec.name}.rn.{self._type}x2 $0, $1, $2;", *words)

    def _of_bytes(self, low: ir.Value, high: ir.Value) -> ir.Value | None:
        """Converting an integer is slow. So its bits go into the fraction of a float whose last
        place is worth one, and that float is subtracted."""
        b, type, base = self._b, self._type, 1 << self._type.mantissa
        word, most = self._bytes(low, high)
        if most >= base or not self._target.allows(_HAS_ARITHMETIC[type]):
            return None
        shift = _SIGN if low.type is I8 else 0  # which makes every byte positive
        bits = constant(encode_float(base + shift, type) * _BOTH, U32)
        return self._instruction(f"sub.rn.{type}x2 $0, $1, $2;", b.apply(ops.XOR, word, bits), bits)

    def _bytes(self, low: ir.Value, high: ir.Value) -> tuple[ir.Value, int]:
        """Each at the bottom of its half of a word; and the bits that either may have."""
        b, makers = self._b, self._makers(low, high)
        if makers and low.type is U8 and makers[0].spec in (ops.AND, ops.SHR):
            (low_source, n), (high_source, other) = (op.args for op in makers)
            if isinstance(n, ir.Constant) and ir.same(n, other):
                word, most = self._bytes(low_source, high_source)
                if makers[0].spec is ops.SHR:
                    word, most = b.apply(ops.SHR, word, n.value), most >> n.value
                else:
                    most &= n.value
                return b.apply(ops.AND, word, most * _BOTH), most
        (first, at), (second, other_at) = self._place_of(low), self._place_of(high)
        choice = at | (4 + other_at) << 8  # a digit for each byte of the result, among the eight
        word = self._instruction(f"prmt.b32 $0, $1, $2, {choice};", first, second)
        return b.apply(ops.AND, word, _BYTE * _BOTH), _BYTE

    def _place_of(self, byte: ir.Value) -> tuple[ir.Value, int]:
        """A word that has this byte, and where."""
        made = self._b.definitions
        while (op := made.get(byte)) and op.spec is ops.CONVERT and op.args[0].type in (U8, U32):
            byte = op.args[0]
        if byte.type is U32 and (op := made.get(byte)) and op.spec is ops.SHR:
            word, count = op.args
            if isinstance(count, ir.Constant) and count.value in (8, 16, 24):
                return word, count.value // 8
        return self._b.convert(byte, U32), 0
