"""IR as text, for people and for `reader`."""

from __future__ import annotations

from collections.abc import Iterable

from pyptx.errors import Span
from pyptx.ir import ops
from pyptx.ir.nodes import Buffer, Constant, Function, Module, Op, Region, Value


def to_lines(module: Module) -> list[tuple[str, Span | None]]:
    """Each line, with the source that it came from."""
    printer = _Printer(module)
    for function in module.functions:
        printer.function(function)
    buffers = [
        f"buffer ${i} {x.size} align {x.align} {(x.data or b'').hex()}".rstrip()
        for x, i in printer.buffers.items()
    ]
    return [(line, None) for line in buffers] + printer.lines


def to_text(module: Module) -> str:
    return "".join(f"{line}\n" for line, _ in to_lines(module))


class _Printer:
    def __init__(self, module: Module) -> None:
        self.buffers: dict[Buffer, int] = {}
        self.lines: list[tuple[str, Span | None]] = []
        self._functions = module.functions
        self._numbers: dict[Value, int] = {}
        self._labels: dict[Op, str] = {}

    def function(self, function: Function) -> None:
        self._numbers, self._labels, params = {}, {}, []
        for param in function.body.params:
            text = self._typed([param])
            if (fact := function.facts.get(param)) and param.type.is_int:
                text += f" in [{fact.low}, {fact.high}]"
            if fact and fact.zeros:
                text += f" multiple of {1 << fact.zeros}"
            params.append(f"{text} noalias" if param in function.noalias else text)
        results = f" -> {', '.join(map(str, function.results))}" if function.results else ""
        kind, name = "kernel" if function.options else "func", self._attribute(function)
        self.lines.append((f"{kind} {name} {function.name}({', '.join(params)}){results} {{", None))
        self._region(function.body, "  ")
        self.lines.append(("}", None))

    def _attribute(self, value: object) -> str:
        if isinstance(value, Buffer):
            return f"${self.buffers.setdefault(value, len(self.buffers))}"
        if isinstance(value, Function):
            return f"@{self._functions.index(value)}"
        return repr(tuple(value) if isinstance(value, tuple) else value)

    def _name(self, value: Value) -> str:
        if isinstance(value, Constant):
            return f"{value.type}({value.value})"
        return f"%{self._numbers.setdefault(value, len(self._numbers))}"

    def _typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self._name(value)}: {value.type}" for value in values)

    def _region(self, region: Region, indent: str) -> None:
        for op in region.ops:
            words = [f"{self._typed(op.results)} ="] if op.results else []
            words.append(op.spec.name)
            if op.regions:
                words.append(self._labels.setdefault(op, f"^{len(self._labels)}"))
            if op.spec in (ops.EXIT, ops.REPEAT):
                words.append(self._labels[op.target])
            if op.spec is ops.LOOP:
                words.append(f"({self._typed(op.regions[0].params)}) from")
            words.append(", ".join(map(self._name, op.args)))
            words += [
                key if value is True else f"{key}={self._attribute(value)}"
                for key, value in op.attrs.items()
                if key != "target" and value is not False and value is not None
            ]
            if op.regions:
                words.append("{")
            line = indent + " ".join(filter(None, words))
            self.lines.append((line, op.span))
            for inner in op.regions:
                self._region(inner, indent + "  ")
                self.lines.append((indent + ("}" if inner is op.regions[-1] else "} else {"), None))
