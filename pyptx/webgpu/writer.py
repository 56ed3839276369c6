"""The text of one WGSL function. A value that is used outside its braces becomes a variable."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class _Definition(NamedTuple):
    line: int
    type: str
    expression: str
    depth: int
    scope: int


class Writer:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._scopes = [0]
        self._definitions: dict[str, _Definition] = {}
        self._variables: dict[str, str] = {}
        self._lasting: dict[str, str] = {}

    def do(self, statement: str) -> None:
        self._lines.append("  " * len(self._scopes) + statement)

    def let(self, type: str, expression: str) -> str:
        name = f"v{len(self._definitions)}"
        depth = len(self._scopes) - 1
        self._definitions[name] = _Definition(
            len(self._lines), type, expression, depth, self._scopes[depth]
        )
        self.do(f"let {name} = {expression};")
        return name

    def lasts_in(self, name: str, variable: str) -> None:
        """Outside the braces of `name`, this variable still holds its value."""
        self._lasting[name] = variable

    def variable(self, type: str, prefix: str = "slot") -> str:
        name = f"{prefix}{len(self._variables)}"
        self._variables[name] = type
        return name

    def use(self, name: str) -> str:
        made = self._definitions.get(name)
        if made and self._scopes[made.depth : made.depth + 1] != [made.scope]:
            if name in self._lasting:
                return self._lasting[name]
            self._variables[name] = made.type
            self._lines[made.line] = f"{'  ' * (made.depth + 1)}{name} = {made.expression};"
        return name

    @contextmanager
    def braces(self, head: str, end: str = "}") -> Iterator[None]:
        self.do(f"{head} {{")
        self._scopes.append(len(self._lines))
        yield
        self._scopes.pop()
        self.do(end)

    def text(self, head: str) -> str:
        declared = [f"  var {name}: {type};" for name, type in self._variables.items()]
        return "\n".join([f"{head} {{", *declared, *self._lines, "}"])
