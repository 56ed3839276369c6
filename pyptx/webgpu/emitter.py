"""How IR values look in WGSL, and the state that the rules share.

An integer of up to 32 bits is a u32, extended by its sign, and so are the bits of a narrow float. A
64-bit one is a vec2u with the low word first, on every adapter.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from pyptx.errors import Span
from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Function, Module, Op, Value
from pyptx.ir.types import BOOL, F32, F64, PTR, Type, encode_float
from pyptx.webgpu.spaces import Spaces
from pyptx.webgpu.writer import Writer

Rule = Callable[["Emitter", Op], str | Sequence[str] | None]
ZERO = "zero()"
_LITERAL = re.compile(r"\d+u")


def type_name(type: Type) -> str:
    if type in (BOOL, F32, F64):
        return type.name
    return "vec2u" if type.bits == 64 else "u32"


def word(number: int) -> str:
    return f"{number % (1 << 32)}u"


def number_in(text: str) -> int | None:
    return int(text[:-1]) if _LITERAL.fullmatch(text) else None


def literal(value: Constant, is_hidden: bool = False) -> str:
    """WGSL cannot spell infinity or NaN, and drivers simplify `x + 0` and `x * 0` wrongly."""
    type = value.type
    if type is BOOL and is_hidden:
        return f"({ZERO} {'==' if value.value else '!='} 0u)"
    if type is BOOL:
        return str(value.value).lower()
    if type in (F32, F64) and 2.0 ** (1 - type.bias) <= abs(value.value) < math.inf:
        if not is_hidden:
            text = re.sub(r"\.?0*p", "p", float(value.value).hex()) + ("f" if type is F32 else "lf")
            return f"({text})" if value.value < 0 else text
    bits = encode_float(value.value, type) if type.is_float else value.value
    low = word(bits)
    if is_hidden or type in (F32, F64):
        low += f" | {ZERO}"
    if type is F32:
        return f"bitcast<f32>({low})"
    if type.bits < 64:
        return f"({low})" if is_hidden else low
    both = f"vec2u({low}, {word(bits >> 32)})"
    return f"from_bits64({both})" if type is F64 else both


class Emitter:
    def __init__(self, module: Module, spaces: Spaces, is_masked: bool) -> None:
        self.module = module
        self.spaces = spaces
        self.is_masked = is_masked
        self.globals: dict[str, str] = {}  # definitions that are included if their name is used
        self.function_names = {x: f"function{i}" for i, x in enumerate(module.functions)}
        self.fault_sites: list[Span | None] = []
        self.high_words: dict[Value, str] = {}  # of the addresses among the parameters
        self.start()

    def start(self, function: Function | None = None) -> None:
        self.writer = Writer()
        self.names: dict[Value, str] = {}
        self._slots: dict[Value, str] = {}
        self._users: defaultdict[Value, list[Op]] = defaultdict(list)
        self.makers: dict[Value, Op] = {}
        for op in function.body.walk() if function else ():
            self.makers.update(dict.fromkeys(op.results, op))
            for arg in op.args:
                self._users[arg].append(op)

    def users(self, value: Value) -> list[Op]:
        """Seen through conversions that change nothing."""
        found = []
        for op in self._users[value]:
            if op.spec is ops.CONVERT and op.result.type is value.type:
                found += self.users(op.result)
            else:
                found.append(op)
        return found

    def type(self, value: Value) -> str:
        if value.type is PTR:
            return "vec2u" if len(self.spaces.of(value)) > 1 else "u32"
        return type_name(value.type)

    def name(self, value: Value) -> str:
        if value.type is PTR and isinstance(value, Constant):
            return "0u"
        return literal(value) if isinstance(value, Constant) else self.writer.use(self.names[value])

    def operands(self, op: Op) -> list[str]:
        """WGSL evaluates constant expressions itself, and refuses some, so none is left."""
        first, *others = op.args
        if isinstance(first, Constant) and all(isinstance(x, Constant) for x in others):
            return [literal(first, True), *map(self.name, others)]
        return list(map(self.name, op.args))

    def let(self, type: Type, expression: str) -> str:
        return self.writer.let(type_name(type), expression)

    def tagged(self, pointer: Value) -> str:
        memories = self.spaces.of(pointer)
        name = self.name(pointer)
        if len(memories) > 1:
            return name
        return f"vec2u({name}, {word(memories[0].number if memories else 0)})"

    def passed(self, value: Value, to: Value) -> str:
        is_tagged = to.type is PTR and len(self.spaces.of(to)) > 1
        return self.tagged(value) if is_tagged else self.name(value)

    def result_names(self, function: Function) -> list[str]:
        names = [f"{self.function_names[function]}_{i}" for i in range(len(function.results))]
        for name, type in zip(names, function.results, strict=True):
            self.globals[name] = f"var<private> {name}: {type_name(type)};"
        return names

    def slot(self, value: Value) -> str:
        if value not in self._slots:
            self._slots[value] = self.writer.variable(self.type(value))
        return self._slots[value]

    def put(self, targets: Sequence[Value] | Function, values: Sequence[Value]) -> None:
        if isinstance(targets, Function):
            for name, value in zip(self.result_names(targets), values, strict=False):
                text = self.tagged(value) if value.type is PTR else self.name(value)
                self.writer.do(f"{name} = {text};")
            return
        for target, value in zip(targets, values, strict=True):
            self.writer.do(f"{self.slot(target)} = {self.passed(value, target)};")

    def take(self, values: Sequence[Value]) -> None:
        for value in values:
            self.names[value] = self.writer.let(self.type(value), self.slot(value))
