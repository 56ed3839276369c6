"""What a `px.Texture` is inside a kernel: the GPU's hardware, or a model of it for the CPU."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

from pyptx.abi.types import f16, f32, i8, i16, i32, u8, u16, u32, u64
from pyptx.lang.bits import bitcast
from pyptx.lang.compile_time import Const, static, unroll
from pyptx.lang.cuda.asm import asm

_WEIGHT_STEPS = 256  # the hardware's interpolation weights have eight bits
_FAR = float(1 << 30)
_PTX_NAMES = {f32: "f32", i32: "s32", u32: "u32"}
_WORDS = {1: u8, 2: u16, 4: u32}  # by their bytes


@dataclass(frozen=True)
class TextureView:
    shape: tuple[int, ...]
    dtype: Const[Any]
    channels: Const[int]
    filter: Const[str]
    address: Const[str]
    normalized: Const[bool]

    def sample(self, *coordinates: Any) -> Any:
        """The filtered value at `x[, y[, z]]`. Texel `i` has its centre at `i + 0.5`."""
        assert static(len(coordinates) == len(self.shape)), (
            "sample() takes a coordinate for each axis"
        )
        return self._unwrap(self._sample(tuple(f32(x) for x in coordinates)))

    def __getitem__(self, index: Any) -> Any:
        """One texel, indexed as in NumPy. Outside the texture, it is zero."""
        return self._unwrap(self._read(self._position(index)))

    def __setitem__(self, index: Any, value: Any) -> None:
        """Outside the texture, nothing is written."""
        values = (value,) if self.channels == 1 else value
        assert static(len(values) == self.channels), "give a value for each channel"
        self._write(self._position(index), tuple(self.dtype(x) for x in values))

    def _position(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        assert static(len(parts) == len(self.shape)), "a texture takes an index for each axis"
        return parts

    def _unwrap(self, values: Any) -> Any:
        return values[0] if self.channels == 1 else tuple(values)

    def _contains(self, position: Any) -> Any:
        return all(0 <= i < n for i, n in zip(position, self.shape, strict=True))

    def _sampled_type(self) -> Any:
        if self.dtype in (f16, f32):
            return f32
        return i32 if self.dtype in (i8, i16, i32) else u32

    def _sample(self, coordinates: Any) -> Any:
        raise NotImplementedError

    def _read(self, position: Any) -> Any:
        raise NotImplementedError

    def _write(self, position: Any, values: Any) -> None:
        raise NotImplementedError


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join([f"${first + i}" for i in range(count)]) + "}"


def _padded(coordinates: Any) -> Any:
    return (*coordinates, coordinates[0]) if len(coordinates) == 3 else coordinates


@dataclass(frozen=True)
class GpuTexture(TextureView):
    texture: u64
    surface: u64

    def _sample(self, coordinates: Any) -> Any:
        result = self._sampled_type()
        where = _padded(coordinates)
        kind = _PTX_NAMES[result]
        text = (
            f"tex.{len(self.shape)}d.v4.{kind}.f32 {_registers(0, 4)}, [$4, "
            f"{_registers(5, len(where))}];"
        )
        return asm(text, self.texture, *where, returns=(result,) * 4, pure=True)[: self.channels]

    def _bits(self) -> Any:
        return _WORDS[self.dtype.itemsize]

    def _instruction(self, name: str) -> str:
        vector = "" if self.channels == 1 else f".v{self.channels}"
        return f"{name}.b.{len(self.shape)}d{vector}.b{8 * self.dtype.itemsize}.zero"

    def _where(self, position: Any) -> Any:
        first = position[-1] * self.dtype.itemsize * self.channels  # in bytes
        return _padded(tuple(i32(i) for i in (first, *position[-2::-1])))

    def _read(self, position: Any) -> Any:
        if not self._contains(position):
            return (self.dtype(0),) * self.channels
        where = self._where(position)
        count = self.channels
        text = (
            f"{self._instruction('suld')} {_registers(0, count)}, [${count}, "
            f"{_registers(count + 1, len(where))}];"
        )
        words = asm(text, self.surface, *where, returns=(self._bits(),) * count)
        return tuple(bitcast(word, self.dtype) for word in words)

    def _write(self, position: Any, values: Any) -> None:
        if self._contains(position):
            where = self._where(position)
            text = (
                f"{self._instruction('sust')} [$0, {_registers(1, len(where))}], "
                f"{_registers(1 + len(where), self.channels)};"
            )
            asm(text, self.surface, *where, *[bitcast(x, self._bits()) for x in values])


@dataclass(frozen=True)
class CpuTexture(TextureView):
    texels: Any  # with a last axis for the channels

    def _read(self, position: Any) -> Any:
        if not self._contains(position):
            return (self.dtype(0),) * self.channels
        return tuple(self.texels[(*position, c)] for c in range(self.channels))

    def _write(self, position: Any, values: Any) -> None:
        if self._contains(position):
            self.texels[position] = values

    def _fold(self, i: Any, n: Any) -> Any:
        if self.address == "clamp":
            return min(max(i, 0), n - 1)
        if self.address == "mirror":
            return min(i % (2 * n), 2 * n - 1 - i % (2 * n))
        return i % n if self.address == "wrap" else i

    def _fetch(self, position: Any) -> Any:
        texel = self._read(
            tuple(self._fold(i, n) for i, n in zip(position, self.shape, strict=True))
        )
        return tuple(self._sampled_type()(x) for x in texel)

    def _sample(self, coordinates: Any) -> Any:
        scaled = [
            x * n if self.normalized else x
            for x, n in zip(coordinates[::-1], self.shape, strict=True)
        ]
        points = [min(max(x, -_FAR), _FAR) if x == x else 0 for x in scaled]
        if self.filter == "nearest":
            return self._fetch([math.floor(x) for x in points])
        steps = [divmod(math.floor((x - 0.5) * _WEIGHT_STEPS + 0.5), _WEIGHT_STEPS) for x in points]
        total = (f32(0),) * self.channels
        for corner in unroll(itertools.product((0, 1), repeat=len(points))):
            pairs = tuple(zip(steps, corner, strict=True))
            weight = math.prod(
                f32(part if side else _WEIGHT_STEPS - part) / _WEIGHT_STEPS
                for (_, part), side in pairs
            )
            if weight:
                texel = self._fetch([whole + side for (whole, _), side in pairs])
                total = tuple(t + weight * x for t, x in zip(total, texel, strict=True))
        return total
