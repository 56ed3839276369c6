"""Walks IR and writes LLVM IR as text. A target supplies the rules and the function headers."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from pyptx.errors import InternalError
from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Function, Module, Op, Region, Value
from pyptx.ir.types import BF16, BOOL, F16, F32, F64, PTR, Type, encode_float

# A rule emits one op and returns the operand text of its result, or of each of them.
Rule = Callable[[Any, Op], str | Sequence[str] | None]

_TYPE_NAMES = {F16: "half", BF16: "bfloat", F32: "float", F64: "double", PTR: "ptr"}
_PLAIN_BYTES = frozenset(range(ord(" "), ord("~") + 1)) - frozenset(b'"\\')


def escape(data: bytes) -> str:
    """`data` as the inside of an LLVM string."""
    return "".join(chr(b) if b in _PLAIN_BYTES else f"\\{b:02X}" for b in data)


class Emitter:
    rules: ClassVar[Mapping[ops.OpSpec, Rule]]
    soft_floats: ClassVar[frozenset[Type]]  # held as integers; see ir.expand
    scopes: Mapping[str, str] = {}  # `syncscope` clauses
    constant_space: ClassVar[int] = 0
    hidden_params: ClassVar[Sequence[str]] = ()  # passed on through every call

    def __init__(self, module: Module) -> None:
        self.module = module
        self.globals: dict[object, str] = {}
        self.lines: list[str] = []
        self.prologue: list[str] = []  # goes at the top of the current function
        self.names: dict[Value, str] = {}
        self.function = module.entry
        self.block = "entry"
        self.loop_depth = 0
        self.location = ""  # debug metadata for the op being emitted
        self.float_flags = "reassoc nsz arcp afn " if module.options.fastmath else ""
        if module.options.fma:
            self.float_flags += "contract "
        self._counter = 0
        self._labels: dict[tuple[Op, ops.OpSpec], str] = {}
        self._loop_numbers: dict[Op, int] = {}
        self._incoming: defaultdict[str, list[tuple[str, list[str]]]] = defaultdict(list)

    def fresh(self, prefix: str = "%v") -> str:
        self._counter += 1
        return f"{prefix}{self._counter}"

    def type(self, type: Type) -> str:
        soft = type in self.soft_floats or type not in _TYPE_NAMES
        return f"i{type.bits}" if soft else _TYPE_NAMES[type]

    def number(self, type: Type, text: object) -> str:
        """A literal, as an operand of the type that `self.type` gives."""
        return str(text)

    def tuple_type(self, types: Sequence[Type]) -> str:
        names = [self.type(type) for type in types]
        if not names:
            return "void"
        return names[0] if len(names) == 1 else f"{{{', '.join(names)}}}"

    def name(self, value: Value) -> str:
        if not isinstance(value, Constant):
            return self.names[value]
        type = value.type
        if not type.is_float:
            return "null" if type is PTR else str(int(value.value))
        if type in self.soft_floats:
            return str(encode_float(value.value, type))
        if type.is_narrow_float:
            return f"0x{'H' if type is F16 else 'R'}{encode_float(value.value, type):04X}"
        return "0x" + struct.pack(">d", value.value).hex()

    def typed(self, *values: Value) -> str:
        return ", ".join(f"{self.type(value.type)} {self.name(value)}" for value in values)

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}{self.location}")

    def let(self, instruction: str) -> str:
        name = self.fresh()
        self.lines.append(f"  {name} = {instruction}{self.location}")
        return name

    def start_block(self, label: str) -> None:
        self.block = label
        self.lines.append(f"{label}:")

    def call(self, types: Sequence[Type], callee: str, args: str, suffix: str = "") -> list[str]:
        """Call `callee` and return each of its results."""
        type = self.tuple_type(types)
        instruction = f"call {type} {callee}({args}){suffix}"
        if not types:
            self.do(instruction)
            return []
        result = self.let(instruction)
        if len(types) == 1:
            return [result]
        return [self.let(f"extractvalue {type} {result}, {i}") for i in range(len(types))]

    def symbol(self, function: Function) -> str:
        return f"@pyptx_function_{self.module.functions.index(function)}"

    def parameters(self, function: Function, noalias: bool = False) -> list[str]:
        texts = []
        for param in function.body.params:
            attributes = " noalias" if noalias and param in function.noalias else ""
            if (fact := function.facts.get(param)) and param.type is PTR:
                attributes += f" align {1 << fact.zeros}"
            elif fact and fact.low == 0 and param.type is not BOOL:
                attributes += f" range({self.type(param.type)} 0, {param.type.wrap(fact.high + 1)})"
            name = self.names.setdefault(param, self.fresh("%p"))
            texts.append(f"{self.type(param.type)}{attributes} {name}")
        return texts

    def define(self, function: Function, header: str, epilogue: Iterable[str] = ()) -> str:
        """The text of `function`. `header` must have named its parameters."""
        self.function = function
        self.lines = []
        self.start_block("start")
        self._region(function.body)
        prologue = [f"  {line}" for line in self.prologue]
        self.prologue = []
        top = [f"{header} {{", "entry:", *prologue, "  br label %start"]
        return "\n".join([*top, *self.lines, *epilogue, "}"])

    def define_callee(self, function: Function, attributes: str = "") -> str:
        params = ", ".join([*self.hidden_params, *self.parameters(function, noalias=True)])
        signature = f"{self.tuple_type(function.results)} {self.symbol(function)}({params})"
        return self.define(function, f"define internal {signature} noinline nounwind {attributes}")

    def locate(self, op: Op) -> None:
        """Called before each op is emitted."""

    def _region(self, region: Region) -> None:
        for op in region.ops:
            self.locate(op)
            if op.regions:
                self._structured(op)
            elif op.spec in (ops.EXIT, ops.REPEAT):
                self._jump(self._labels[op.target, op.spec], op.args, self.loop_hint(op))
            elif rule := self.rules.get(op.spec):
                results = rule(self, op)
                if isinstance(results, str):
                    self.names[op.result] = results
                elif results:
                    self.names.update(zip(op.results, results, strict=True))
            else:
                raise InternalError(f"this back end has no rule for `{op.spec}`", span=op.span)

    def _jump(self, label: str, args: Sequence[Value], suffix: str = "") -> None:
        self._incoming[label].append((self.block, [self.name(arg) for arg in args]))
        self.do(f"br label %{label}{suffix}")

    def start_loop(self, loop: Op) -> str:
        """A label for its head. This must come before any `loop_hint` for it."""
        head = self.fresh("loop")
        self._loop_numbers[loop] = self._counter
        return head

    def unrolling(self, loop: Op) -> int | str | None:
        """A count, or the end of the name of an `llvm.loop.unroll` hint."""
        return loop.attrs.get("unroll")

    def loop_hint(self, jump: Op) -> str:
        count = self.unrolling(jump.target) if jump.spec is ops.REPEAT else None
        if count is None:
            return ""
        if count == 1:
            hint = '!"llvm.loop.unroll.disable"'
        elif isinstance(count, str):
            hint = f'!"llvm.loop.unroll.{count}"'
        else:
            hint = f'!"llvm.loop.unroll.count", i32 {count}'
        node = f"!{self._loop_numbers[jump.target]}00"
        self.globals[node] = f"{node} = distinct !{{{node}, !{{{hint}}}}}"
        return f", !llvm.loop {node}"

    def _phis(self, label: str, values: Sequence[Value]) -> list[str]:
        edges = self._incoming.pop(label, [])
        return [
            f"  {self.names[value]} = phi {self.type(value.type)} "
            + ", ".join(f"[{args[i]}, %{block}]" for block, args in edges)
            for i, value in enumerate(values)
        ]

    def _structured(self, op: Op) -> None:
        end = self._labels[op, ops.EXIT] = self.fresh("end")
        if op.spec is ops.IF:
            arms = self.fresh("then"), self.fresh("else")
            self.do(f"br {self.typed(op.args[0])}, label %{arms[0]}, label %{arms[1]}")
            for label, region in zip(arms, op.regions, strict=True):
                self.start_block(label)
                self._region(region)
        elif op.spec is ops.LOOP:
            head = self.start_loop(op)
            body = op.regions[0]
            self._labels[op, ops.REPEAT] = head
            self._jump(head, op.args)
            self.start_block(head)
            label_line = len(self.lines) - 1
            self.names.update({param: self.fresh() for param in body.params})
            self.loop_depth += 1
            self._region(body)
            self.loop_depth -= 1
            self.lines[label_line] = "\n".join([f"{head}:", *self._phis(head, body.params)])
        else:
            self._region(op.regions[0])
        self.start_block(end)
        self.names.update({result: self.fresh() for result in op.results})
        self.lines += self._phis(end, op.results)
