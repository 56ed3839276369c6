"""Random numbers in kernels, with the same bits on every device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pyptx.abi.types import f32, f64, i64, u32, u64
from pyptx.lang.bits import mul_hi
from pyptx.lang.compile_time import unroll
from pyptx.lang.internal import require
from pyptx.lang.normal import normal_pair

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_GOLDEN = 0x9E3779B97F4A7C15
_JUMP = 0x2BD7A6A6E99C2DDC, 0x0992CCAF6A6FCA05


def philox4x32(counter: Any, key: Any) -> tuple[Any, ...]:
    """Philox4x32-10 (Salmon and others, 2011): four u32 for four of counter and two of key."""
    a, b, c, d = (u32(x) for x in counter)
    low, high = (u32(x) for x in key)
    for _ in unroll(range(10)):
        first, second = u64(a) * _MULTIPLIERS[0], u64(c) * _MULTIPLIERS[1]
        a, b, c, d = (
            u32(second >> 32) ^ b ^ low,
            u32(second),
            u32(first >> 32) ^ d ^ high,
            u32(first),
        )
        low, high = u32(low + _KEY_STEPS[0]), u32(high + _KEY_STEPS[1])
    return a, b, c, d


@dataclass
class Generator:
    """What both generators offer."""

    def bits32(self) -> Any:
        """A random u32."""
        raise NotImplementedError

    def bits64(self) -> Any:
        """A random u64."""
        raise NotImplementedError

    def uniform(self, dtype: Any = f32) -> Any:
        """An f32 or f64 in [0, 1), with 24 or 53 random bits."""
        require(dtype in (f32, f64), f"random floats cannot be {dtype}", "use px.f32 or px.f64")
        if dtype == f32:
            return f32(self.bits32() >> 8) * 2.0**-24
        return f64(self.bits64() >> 11) * 2.0**-53

    def normal_pair(self, dtype: Any = f32) -> tuple[Any, Any]:
        """Two independent standard normal numbers, for the price of one."""
        require(dtype in (f32, f64), f"random floats cannot be {dtype}", "use px.f32 or px.f64")
        if dtype == f32:
            return normal_pair(self.bits32(), self.bits32(), f32)
        return normal_pair(self.bits64(), self.bits64(), f64)

    def normal(self, dtype: Any = f32) -> Any:
        """A standard normal f32 or f64."""
        return self.normal_pair(dtype)[0]

    def integers(self, low: Any, high: Any = None) -> Any:
        """An `int` in `range(low, high)`, or `range(low)`, without bias (Lemire, 2019)."""
        if high is None:
            low, high = 0, low
        assert low < high, "integers() needs a range that is not empty"
        span = u64(i64(high) - i64(low))
        bits = self.bits64()
        if bits * span < span:
            while bits * span < (0 - span) % span:
                bits = self.bits64()
        return int(i64(mul_hi(bits, span))) + int(low)


@dataclass
class Philox(Generator):
    """Counter-based: any `stream` and `offset` of a `seed` can be had at once, with no state kept.

    Give each thread its own `stream`. `offset` counts blocks of four u32.
    """

    _key: u64
    _stream: u64
    _block: u64
    _used: u32
    _words: tuple[u32, u32, u32, u32]

    def __init__(self, seed: Any, stream: Any = 0, offset: Any = 0) -> None:
        self._key = u64(seed)
        self._stream = u64(stream)
        self._block = u64(offset)
        self._used = u32(0)
        self._words = u32(0), u32(0), u32(0), u32(0)

    def bits32(self) -> Any:
        if self._used == 0:
            counter = self._block, self._block >> 32, self._stream, self._stream >> 32
            self._words = philox4x32(counter, (self._key, self._key >> 32))
            self._block = u64(self._block + 1)
        word, *rest = self._words
        self._words = rest[0], rest[1], rest[2], word
        self._used = u32((self._used + 1) % 4)
        return word

    def bits64(self) -> Any:
        return u64(self.bits32()) | u64(self.bits32()) << 32


def _rotate(x: Any, n: int) -> Any:
    return x << n | x >> 64 - n


def _splitmix(x: Any) -> Any:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    return x ^ x >> 31


@dataclass
class Xoroshiro(Generator):
    """xoroshiro128++ (Blackman and Vigna, 2019): the fastest for long runs in one thread.

    It is a struct of two u64, not both zero, so an array can keep it between launches.
    """

    s0: u64
    s1: u64

    @staticmethod
    def seeded(seed: Any, stream: Any = 0) -> Xoroshiro:
        """A state made of outputs `2 * stream` and the next of SplitMix64 from `seed`."""
        start = u64(seed) + 2 * u64(stream) * _GOLDEN + _GOLDEN
        return Xoroshiro(_splitmix(start), _splitmix(start + _GOLDEN))

    def bits64(self) -> Any:
        first, mixed = self.s0, self.s0 ^ self.s1
        result = _rotate(first + self.s1, 17) + first
        self.s0, self.s1 = _rotate(first, 49) ^ mixed ^ mixed << 21, _rotate(mixed, 28)
        return result

    def bits32(self) -> Any:
        return u32(self.bits64() >> 32)

    def jump(self) -> None:
        """Go 2⁶⁴ steps ahead, for streams that are sure not to overlap."""
        s0, s1 = u64(0), u64(0)
        for word in _JUMP:
            for bit in unroll(range(64), by=1):
                if u64(word) >> bit & 1:
                    s0, s1 = s0 ^ self.s0, s1 ^ self.s1
                self.bits64()
        self.s0, self.s1 = s0, s1
