"""Prints IR for people to read."""

from __future__ import annotations

from collections.abc import Iterable

from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Function, Module, Op, Region, Value


def to_text(module: Module) -> str:
    return "\n".join(_Printer().function(function) for function in module.functions)


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}
        self._labels: dict[Op, str] = {}
        self._lines: list[str] = []

    def function(self, function: Function) -> str:
        params = []
        for param in function.body.params:
            text = self._typed([param])
            if (fact := function.facts.get(param)) and param.type.is_int:
                text += f" in [{fact.low}, {fact.high}]"
            if fact and fact.zeros:
                text += f" multiple of {1 << fact.zeros}"
            params.append(text + " noalias" * (param in function.noalias))
        results = f" -> {', '.join(map(str, function.results))}" if function.results else ""
        self._lines.append(f"func {function}({', '.join(params)}){results} {{")
        self._region(function.body, "  ")
        return "\n".join([*self._lines, "}", ""])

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
                key if value is True else f"{key}={value!r}"
                for key, value in op.attrs.items()
                if key != "target" and value is not False and value is not None
            ]
            self._lines.append(indent + " ".join(filter(None, words)) + " {" * bool(op.regions))
            for inner in op.regions:
                self._region(inner, indent + "  ")
                self._lines.append(indent + ("}" if inner is op.regions[-1] else "} else {"))
