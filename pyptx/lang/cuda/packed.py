"""Narrow floats side by side in one register, and the special function unit's approximations."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyptx.abi.types import bf16, f8e4m3, f8e5m2, f16, f32, i32, u8, u16, u32
from pyptx.lang.bits import bitcast, fma
from pyptx.lang.compile_time import Const, target
from pyptx.lang.cuda.asm import asm
from pyptx.lang.internal import has_architecture, has_ptx, require
from pyptx.lang.primitive import evaluated

PTX_NAMES = {f16: "f16", bf16: "bf16", f8e4m3: "e4m3", f8e5m2: "e5m2"}
_LARGEST = {f8e4m3: 448.0, f8e5m2: 57344.0}
_SIGNS = 0x80008000
_ROUNDER = 1.5 * 2**23
_EXP2_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(8))


@dataclass(frozen=True)
class Packed:
    """Two f16 or bf16, or four fp8, with the first in the low `bits`.

    The 16-bit ones have `+`, `-`, `*`, `abs` and `fma`, each one instruction for both.
    """

    dtype: Const[Any]
    bits: u32

    def unpack(self) -> tuple[Any, ...]:
        """The numbers, as f32."""
        if self.dtype.itemsize == 1 and has_architecture(89):
            text = f"cvt.rn.f16x2.{PTX_NAMES[self.dtype]}x2 $0, $1;"
            halves = [asm(text, u16(self.bits >> i), returns=u32, pure=True) for i in (0, 16)]
            return tuple([x for half in halves for x in Packed(f16, half).unpack()])
        return tuple([f32(x) for x in self._items()])

    def fma(self, factor: Packed, addend: Packed) -> Packed:
        """`self * factor + addend`, rounded once."""
        return self._apply("fma", fma, factor, addend)

    def __add__(self, other: Packed) -> Packed:
        return self._apply("add", operator.add, other)

    def __sub__(self, other: Packed) -> Packed:
        return self._apply("sub", operator.sub, other)

    def __mul__(self, other: Packed) -> Packed:
        return self._apply("mul", operator.mul, other)

    def __neg__(self) -> Packed:
        self._require_alike()
        return Packed(self.dtype, u32(self.bits ^ _SIGNS))

    def __abs__(self) -> Packed:
        self._require_alike()
        return Packed(self.dtype, self.bits & ~u32(_SIGNS))

    def _items(self) -> tuple[Any, ...]:
        width = 8 * self.dtype.itemsize
        word = u8 if width == 8 else u16 if width == 16 else u32
        return tuple([bitcast(word(self.bits >> i), self.dtype) for i in range(0, 32, width)])

    def _require_alike(self, *others: Any) -> None:
        require(self.dtype.itemsize == 2, "fp8 has no packed arithmetic", "unpack it first")
        for other in others:
            is_alike = isinstance(other, Packed) and other.dtype == self.dtype
            require(is_alike, f"both sides must be packed {self.dtype}", "use px.cuda.pack")

    def _apply(self, name: Const[str], op: Callable[..., Any], *others: Packed) -> Packed:
        self._require_alike(*others)
        if has_architecture(75 if self.dtype == f16 else 80 if name == "fma" else 90):
            text = (
                f"{name}.rn.{PTX_NAMES[self.dtype]}x2 $0, $1, $2{', $3' if name == 'fma' else ''};"
            )
            words = [x.bits for x in others]
            return Packed(self.dtype, asm(text, self.bits, *words, returns=u32, pure=True))
        return pack(self.dtype, *map(op, self._items(), *[x._items() for x in others]))


def pack(dtype: Any, *values: Any) -> Packed:
    """Round two numbers to f16 or bf16, or four to fp8, and put them in one register.

    Unlike `px.f8e4m3(x)`, this gives the largest finite fp8 for all that is beyond it.
    """
    hint = "use px.f16, px.bf16, px.f8e4m3 or px.f8e5m2"
    require(dtype in (f16, bf16, f8e4m3, f8e5m2), f"{dtype} cannot be packed", hint)
    count = 4 // dtype.itemsize
    require(len(values) == count, f"a register holds {count} of {dtype}", "pass that many")
    if dtype.itemsize == 2:
        return Packed(dtype, pack_pairs(dtype, values)[0])
    low, high = u32(_two_fp8(dtype, *values[:2])), u32(_two_fp8(dtype, *values[2:]))
    return Packed(dtype, u32(low | high << 16))


@evaluated
def _pairs_text(dtype: Any, count: int) -> str:
    name = f"cvt.rn.{PTX_NAMES[dtype]}x2.f32"
    return "\n\t".join(
        f"{name} ${i}, ${count + 2 * i + 1}, ${count + 2 * i};" for i in range(count)
    )


def pack_pairs(dtype: Any, values: Any) -> Any:
    """A u32 for each two values."""
    count = len(values) // 2
    if has_architecture(80) and tuple(map(type, values)) == (f32,) * len(values):
        return asm(_pairs_text(dtype, count), *values, returns=(u32,) * count, pure=True)
    halves = [u32(bitcast(dtype(x), u16)) for x in values]
    return tuple([halves[2 * i] | halves[2 * i + 1] << 16 for i in range(count)])


def _two_fp8(dtype: Any, low: Any, high: Any) -> Any:
    if has_architecture(89):
        text = f"cvt.rn.satfinite.{PTX_NAMES[dtype]}x2.f32 $0, $1, $2;"
        return asm(text, f32(high), f32(low), returns=u16, pure=True)
    limit = _LARGEST[dtype]
    first, second = (bitcast(dtype(min(max(f32(x), -limit), limit)), u8) for x in (low, high))
    return u16(first) | u16(second) << 8


def approx_exp2(x: Any) -> Any:
    """`2 ** x` as an f32, to about 2 units in the last place. Subnormals may become zero."""
    if has_ptx():
        return asm("ex2.approx.ftz.f32 $0, $1;", f32(x), returns=f32, pure=True)
    return _exp2_by_series(f32(x)) if target.kind == "cpu" else math.exp2(f32(x))


def _exp2_by_series(x: Any) -> Any:
    """Unlike a call of the system's function, this can work on a vector of threads."""
    limited = f32(-127) if x < -127 else f32(128) if x > 128 else x
    shifted = limited + _ROUNDER  # its low bits are now the nearest integer
    whole = bitcast(shifted, i32) - bitcast(f32(_ROUNDER), i32)
    fraction, power = limited - f32(whole), f32(_EXP2_SERIES[-1])
    for coefficient in _EXP2_SERIES[-2::-1]:
        power = power * fraction + coefficient
    halves = whole >> 1, whole - (whole >> 1)  # 2**128 and 2**-127 have no normal form
    first, second = [bitcast(i32(half + 127) << 23, f32) for half in halves]
    return f32(0) if x < -126 else power * first * second


def approx_reciprocal(x: Any) -> Any:
    """`1 / x` as an f32, to 1 unit in the last place. Subnormals may count as zero."""
    if has_ptx():
        return asm("rcp.approx.ftz.f32 $0, $1;", f32(x), returns=f32, pure=True)
    return 1 / f32(x)
