"""WGSL rules for pointers, loads, stores and atomics."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Op
from pyptx.ir.types import U32, U64
from pyptx.webgpu.arithmetic import from_bits, to_bits
from pyptx.webgpu.emitter import Emitter, Rule, number_in, word
from pyptx.webgpu.features import ATOMICS
from pyptx.webgpu.spaces import Memory, values_of

_MAX_WORDS = 1 << 29  # no buffer has 2**31 bytes
_SWAP = """\
fn swap_{name}(at: u32, mask: {word}, expected: {word}, value: {word}) -> {word} {{
  var seen = atomicLoad(&{name}[at]);
  while (seen & mask) == expected {{
    let outcome = atomicCompareExchangeWeak(&{name}[at], seen, (seen & ~mask) | value);
    if outcome.exchanged {{ break; }}
    seen = outcome.old_value;
  }}
  return seen;
}}"""


def _plus(text: str, number: int) -> str:
    if (known := number_in(text)) is not None:
        return word(known + number)
    return f"({text} + {word(number)})" if number else text


class Place:
    """Some bytes within one word: `size` of them, `offset` bytes after a pointer."""

    def __init__(self, e: Emitter, memory: Memory, pointer: str, offset: int, size: int) -> None:
        self._e = e
        self.memory = memory
        self.size = size
        at = _plus(pointer, offset // memory.unit)
        steps = memory.word // memory.unit
        if (known := number_in(at)) is not None:
            # WGSL refuses an index out of bounds, even in dead code.
            self._index = word(min(known // steps, (memory.words or _MAX_WORDS) - 1))
            self._shift = word(known % steps * memory.unit * 8)
        else:
            self._index = f"{at} / {word(steps)}" if steps > 1 else at
            self._shift = f"({at} % {word(steps)} * {word(memory.unit * 8)})"
        self.cell = f"{memory.name}[{self._index}]"
        self.is_whole = size == memory.word
        self._word = "u64" if memory.word == 8 else "u32"

    def _inward(self, bits: str) -> str:
        """From a u32 or a vec2u to its place in the word."""
        if self.is_whole:
            return f"join({bits})" if self.size == 8 else bits
        return f"({self._word}({bits} & {word(256**self.size - 1)}) << {self._shift})"

    def outward(self, text: str) -> str:
        if self.is_whole:
            return f"halves({text})" if self.size == 8 else text
        return f"(u32({text} >> {self._shift}) & {word(256**self.size - 1)})"

    @property
    def _mask(self) -> str:
        return f"~{self._word}(0)" if self.is_whole else self._inward(word(-1))

    def read(self) -> str:
        return self.outward(f"atomicLoad(&{self.cell})" if self.memory.is_atomic else self.cell)

    def write(self, bits: str) -> None:
        do = self._e.writer.do
        cell = self.cell
        value = self._inward(bits)
        if not self.memory.is_atomic:
            merged = value if self.is_whole else f"({cell} & ~{self._mask}) | {value}"
            do(f"{cell} = {merged};")
        elif self.is_whole:
            do(f"atomicStore(&{cell}, {value});")
        else:
            do(f"atomicAnd(&{cell}, ~{self._mask} | {value}); atomicOr(&{cell}, {value});")

    def update(self, name: str, bits: str) -> str:
        return self.outward(f"atomic{name.title()}(&{self.cell}, {self._inward(bits)})")

    def swap(self, expected: str, bits: str) -> str:
        name = self.memory.name
        self._e.globals[f"swap_{name}"] = _SWAP.format(name=name, word=self._word)
        args = self._index, self._mask, self._inward(expected), self._inward(bits)
        return self.outward(f"swap_{name}({', '.join(args)})")


def _pieces(e: Emitter, op: Op, memory: Memory, pointer: str, number: int) -> list[Place]:
    size = values_of(op)[0].type.size
    step = min(size, memory.word, op.attrs.get("align", size))
    starts = range(number * size, (number + 1) * size, step)
    return [Place(e, memory, pointer, start, step) for start in starts]


def _load(e: Emitter, op: Op, memory: Memory, pointer: str) -> list[str]:
    def bits(pieces: list[Place]) -> str:
        step = pieces[0].size
        if len(pieces) > 1 and step * len(pieces) == 8:
            middle = len(pieces) // 2
            return f"vec2u({bits(pieces[:middle])}, {bits(pieces[middle:])})"
        first, *others = (piece.read() for piece in pieces)
        return " | ".join([first, *(f"({x} << {8 * step * i}u)" for i, x in enumerate(others, 1))])

    return [
        from_bits(bits(_pieces(e, op, memory, pointer, i)), result.type)
        for i, result in enumerate(op.results)
    ]


def _store(e: Emitter, op: Op, memory: Memory, pointer: str) -> list[str]:
    for i, value in enumerate(op.args[1:]):
        bits = to_bits(e.name(value), value.type)
        pieces = _pieces(e, op, memory, pointer, i)
        for j, piece in enumerate(pieces):
            half, shift = divmod(8 * j * piece.size, 32)
            part = f"{bits}.{'xy'[half]}" if value.type.bits == 64 and len(pieces) > 1 else bits
            piece.write(f"({part} >> {shift}u)" if shift else part)
    return []


def _atomic(e: Emitter, op: Op, memory: Memory, pointer: str) -> list[str]:
    type = values_of(op)[0].type
    args = list(map(e.name, op.args[1:]))
    is_cut = "private" in op.attrs and type is U64  # the log's counters fit their low words
    place = Place(e, memory, pointer, 0, 4 if is_cut else type.size)
    args = [f"{arg}.x" for arg in args] if is_cut else args
    if op.spec is ops.ATOMIC_STORE and place.is_whole:
        place.write(*args)
        return []
    if op.spec is ops.ATOMIC_STORE:
        with e.writer.braces("loop"):
            old = e.let(U32, place.read())
            e.writer.do(f"if {place.swap(old, *args)} == {old} {{ break; }}")
        return []
    if op.spec is ops.ATOMIC:
        text = place.update(op.attrs["name"], *args)
    else:
        text = place.swap(*args) if op.spec is ops.ATOMIC_CAS else place.read()
    return [f"vec2u({text}, 0u)" if is_cut else from_bits(text, type)]


def _address(e: Emitter, op: Op, memory: Memory, pointer: str) -> list[str]:
    high = next((e.high_words[x] for x in memory.parameters), word(memory.number + 1))
    return [f"vec2u({pointer} * {word(memory.unit)}, {high})"]


def _in_each_memory(
    rule: Callable[[Emitter, Op, Memory, str], list[str]], e: Emitter, op: Op
) -> Sequence[str]:
    memories = e.spaces.of(op.args[0])
    pointer = e.name(op.args[0])
    if len(memories) == 1:
        pairs = zip(op.results, rule(e, op, memories[0], pointer), strict=True)
        return [e.let(result.type, text) for result, text in pairs]
    for memory in memories:
        with e.writer.braces(f"if {pointer}.y == {word(memory.number)}"):
            for result, text in zip(op.results, rule(e, op, memory, f"{pointer}.x"), strict=True):
                e.writer.do(f"{e.slot(result)} = {text};")
    e.take(op.results)
    return [e.name(result) for result in op.results]


def _offset(e: Emitter, op: Op) -> str:
    """No buffer has 2**31 bytes, so the low word of an index is enough."""
    pointer, index = op.args
    memories = e.spaces.of(op.result)
    unit = memories[0].unit if memories else 1
    scale = op.attrs["scale"]
    start = e.name(pointer)
    if isinstance(index, Constant):
        if number_in(start) is not None:
            return _plus(start, index.value * scale // unit)
        step = word(index.value * scale // unit)
    else:
        step = e.name(index)
        if index.type.bits == 64:
            step += ".x"
        if scale != unit:
            step += f" * {word(scale // unit)}"
    if len(memories) > 1:
        return e.let(U64, f"{start} + vec2u({step}, 0u)")
    return e.let(U32, step if start == "0u" else f"{start} + {step}")


RULES: dict[ops.OpSpec, Rule] = {
    **dict.fromkeys((ops.LOCAL, ops.SHARED, ops.CONSTANT, ops.DYNAMIC_SHARED), lambda e, op: "0u"),
    **dict.fromkeys(ATOMICS, partial(_in_each_memory, _atomic)),
    ops.LOAD: partial(_in_each_memory, _load),
    ops.STORE: partial(_in_each_memory, _store),
    ops.ADDRESS: partial(_in_each_memory, _address),
    ops.OFFSET: _offset,
}
