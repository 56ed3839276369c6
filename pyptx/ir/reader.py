"""Reads the text that `text.to_text` writes, so that passes can be tried on IR written by hand."""

from __future__ import annotations

import ast
import re
from typing import Any

from pyptx.errors import CompileError, Span
from pyptx.ir import ops, types
from pyptx.ir.nodes import Buffer, Constant, Fact, Function, Module, Op, Options, Region, Value
from pyptx.ir.verify import verify

_TYPES = {x.name: x for x in vars(types).values() if isinstance(x, types.Type)}
_SPECS = {spec.name: spec for spec in ops.ALL}
_DEFAULTS = {ops.OFFSET: {"small": False}, ops.WRAP: {"nonnegative": False}}
_OPERAND = r"%\d+|\w+\([^()]*\)"
_BUFFER = re.compile(r"buffer (\$\d+) (\d+) align (\d+)(?: ([0-9a-f]+))?")
_HEADER = re.compile(r"(kernel|func) (@\d+) ([^(]+)\((.*)\)(?: -> (.*))? \{")
_PARAMETER = re.compile(
    r"(%\d+): (\w+)(?: in \[(-?\d+), (-?\d+)\])?(?: multiple of (\d+))?( noalias)?(?:, |$)"
)
_OP = re.compile(
    r"(?:(?P<results>%[^=]*) = )?(?P<name>\w+)(?: (?P<label>\^\d+))?"
    r"(?: \((?P<params>[^()]*)\) from)?"
    rf"(?: (?P<args>(?:{_OPERAND})(?:, (?:{_OPERAND}))*))?(?P<attrs>.*?)(?P<opens> \{{)?"
)
_KEY = re.compile(r" ([a-z_]+)(=?)")
_MAX_DEPTH = 500


def from_text(text: str) -> Module:
    """A verified module, with the default options."""
    reader = _Reader(text)
    try:
        module = reader.module()
        reader.number = 0
        verify(module)
    except (
        CompileError,
        ValueError,
        LookupError,
        TypeError,
        OverflowError,
        RecursionError,
    ) as error:
        reason = error.message if isinstance(error, CompileError) else repr(error)
        line = reader.lines[reader.number - 1] if reader.number else ""
        span = Span("<ir>", reader.number, 0, len(line), line)
        raise CompileError(
            f"this is not valid IR: {reason}", "compare it with `.ir`", span
        ) from None
    return module


def _match(pattern: re.Pattern[str], text: str) -> re.Match[str]:
    if not (match := pattern.fullmatch(text)):
        raise ValueError("the line has no known form")
    return match


class _Reader:
    def __init__(self, text: str) -> None:
        self.lines = [line.strip() for line in text.split("\n")]
        self.number = 0
        self._named: dict[str, Any] = {}  # buffers and functions
        self._local: dict[str, Any] = {}  # values and labels

    def _next(self) -> str:
        line = self.lines[self.number]
        self.number += 1
        return line

    def module(self) -> Module:
        headers = [match for line in self.lines if (match := _HEADER.fullmatch(line))]
        functions = {match[2]: Function(match[3]) for match in headers}
        if len(functions) != len(headers) or not headers:
            raise ValueError("each function needs a number of its own, and there must be one")
        self._named |= functions
        while self.number < len(self.lines):
            if (line := self._next()).startswith("buffer"):
                name, size, align, data = _match(_BUFFER, line).groups()
                self._named[name] = Buffer(
                    int(size), int(align), (data and bytes.fromhex(data)) or None
                )
            elif line:
                self._function(*_match(_HEADER, line).groups())
        entry, *callees = functions.values()
        module = Module(entry, callees, Options())
        module.arrays = [param for param in entry.body.params if param.type is types.PTR]
        return module

    def _function(self, kind: str, number: str, _: str, params: str, results: str | None) -> None:
        function, self._local = self._named[number], {}
        function.options = Options() if kind == "kernel" else None
        function.results = [_TYPES[name] for name in results.split(", ")] if results else []
        if _PARAMETER.sub("", params):
            raise ValueError("a parameter has no known form")
        for name, type, low, high, multiple, noalias in _PARAMETER.findall(params):
            function.body.params += [param := self._define(name, type)]
            if low or multiple:
                zeros = int(multiple or 1).bit_length() - 1
                function.facts[param] = Fact(int(low or 0), int(high or param.type.max), zeros)
            if noalias:
                function.noalias.add(param)
        if self._region(function.body, 0) != "}":
            raise ValueError("a function has no `else`")

    def _define(self, name: str, type: str) -> Value:
        if name in self._local:
            raise ValueError(f"{name} is defined twice")
        self._local[name] = value = Value(_TYPES[type])
        return value

    def _defined(self, text: str | None) -> list[Value]:
        return [self._define(*part.split(": ")) for part in text.split(", ")] if text else []

    def _operand(self, text: str) -> Value:
        if text[0] == "%":
            value: Value = self._local[text]
            return value
        name, _, number = text[:-1].partition("(")
        type = _TYPES[name]
        truth = {"True": True, "False": False}.get(number)
        return Constant(
            type, float(number) if type.is_float else int(number) if truth is None else truth
        )

    def _region(self, region: Region, depth: int) -> str:
        """Returns the line that closed it."""
        if depth > _MAX_DEPTH:
            raise ValueError("it nests too deeply")
        while (line := self._next()) not in ("}", "} else {"):
            parts = _match(_OP, line)
            spec, args = _SPECS[parts["name"]], re.findall(_OPERAND, parts["args"] or "")
            attrs = _DEFAULTS.get(spec, {}) | self._attributes(parts["attrs"])
            op = Op(spec, list(map(self._operand, args)), self._defined(parts["results"]), attrs)
            region.ops.append(op)
            if bool(parts["opens"]) != (spec in (ops.BLOCK, ops.IF, ops.LOOP)):
                raise ValueError(f"`{spec}` has the wrong number of regions")
            if spec in (ops.EXIT, ops.REPEAT):
                op.attrs["target"] = self._local[parts["label"]]
            elif parts["opens"]:
                self._local[parts["label"]] = op
                op.regions = [Region(self._defined(parts["params"])), Region()][
                    : 1 + (spec is ops.IF)
                ]
                ends = [self._region(inner, depth + 1) for inner in op.regions]
                if ends != ["} else {", "}"][-len(ends) :]:
                    raise ValueError(f"`{spec}` has the wrong number of regions")
        return line

    def _attributes(self, text: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        while text:
            if not (key := _KEY.match(text)):
                raise ValueError("an attribute has no known form")
            found[key[1]], text = (
                self._literal(text[key.end() :]) if key[2] else (True, text[key.end() :])
            )
        return found

    def _literal(self, text: str) -> tuple[Any, str]:
        """The shortest value that `text` starts with, and the rest."""
        for end in [*(match.start() for match in _KEY.finditer(text)), len(text)]:
            if text[:end] in self._named:
                return self._named[text[:end]], text[end:]
            try:
                return ast.literal_eval(text[:end]), text[end:]
            except (SyntaxError, ValueError, MemoryError):
                continue
        raise ValueError("an attribute's value has no known form")
