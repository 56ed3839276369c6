"""The function that is being written: its lines, its names and its variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from pyptx.translate.ctype import VOID, CType
from pyptx.translate.generics import Generics
from pyptx.translate.namespace import identifier
from pyptx.translate.places import Part, Place, Pointer
from pyptx.translate.program import Program
from pyptx.translate.syntax import Node
from pyptx.translate.usage import Usage
from pyptx.translate.values import ATOM, Value


def indented(lines: list[str]) -> list[str]:
    """As the body of a block, which needs more than comments."""
    has_code = any(line.strip() and not line.lstrip().startswith("#") for line in lines)
    body = lines if has_code else [*lines, "pass"]
    return [f"    {line}" for line in body]


class Loop(NamedTuple):
    """A loop, or a switch that had to become one."""

    continuing: list[str]  # what a `continue` in it becomes


class Language(NamedTuple):
    """C is recursive: an operand may be any expression, and a loop's body any statement.

    These are the only ways in which the translation of a part reaches that of the whole.
    """

    evaluate: Callable[[Scope, Node], Value | Pointer]
    find_place: Callable[[Scope, Node], Place]
    statement: Callable[[Scope, Node], None]


class Scope:
    def __init__(self, language: Language, program: Program, node: Node) -> None:
        self.language = language
        self.program = program
        self.node = node
        self.usage = Usage(node)
        self.lines: list[str] = []
        self.later: list[str] | None = None  # increments that can wait for the statement's end
        self.places: dict[Hashable, Place] = {}
        self.generics = Generics(program.source, node)
        self.held: defaultdict[str, set[str]] = defaultdict(set)  # what each text was held as
        self.globals: dict[Hashable, Node] = {}  # that it needs to be passed
        self.loops: list[Loop] = []
        self.result: CType = VOID
        self.has_effects = False
        self.is_shifted = False  # the arrays that it is given may start anywhere
        self.trusts_alignment = False  # it takes a pointer's array to start at an aligned address
        self.cursor = node.span[0]  # comments before this offset have been written
        self._statement = node
        self._live: list[set[str]] = [set()]
        self._types: dict[str, CType | None] = {}

    def emit(self, line: str) -> None:
        self.lines.append(line)

    @contextmanager
    def capture(self) -> Iterator[list[str]]:
        """Lines for a place that is not reached just once, in order."""
        saved = self.lines, self.later
        self.lines = []
        self.later = None
        try:
            yield self.lines
        finally:
            self.lines, self.later = saved

    @contextmanager
    def statement(self, node: Node) -> Iterator[None]:
        saved = self.later, self._statement
        self.later = []
        self._statement = node
        yield
        self.lines += self.later or []
        self.later, self._statement = saved

    def may_change(self, variable: Node) -> bool:
        is_open = self.generics.has_holes and not variable.type.is_const
        return bool(self.usage.assigned[variable.key]) or (is_open and variable.type.is_number)

    def is_named(self, place: Part) -> bool:
        """Whether it is part of a variable, and so no temporary."""
        return any(
            isinstance(x, Part) and x.variable is place.variable for x in self.places.values()
        )

    def can_wait(self, variable: Hashable) -> bool:
        """Whether `variable++` can take effect after the statement."""
        return self.later is not None and Usage(self._statement).mentions[variable] == 1

    @contextmanager
    def braces(self) -> Iterator[None]:
        self._live.append(set())
        yield
        self._live.pop()

    def block(self, head: str, lines: list[str]) -> None:
        self.lines += [head, *indented(lines)]

    def name(self, wanted: str, unset: CType | None = None) -> str:
        """A name that is free. One that starts `unset` must not have held another type."""
        stem = name = identifier(wanted)
        count = 1
        while (
            any(name in names for names in self._live)
            or name in self.program.global_names
            or (unset and self._types.get(name, unset) != unset)
        ):
            count += 1
            name = f"{stem}_{count}"
        self._live[-1].add(name)
        self.program.local_names.add(name)
        self._types[name] = unset
        return name

    def noted(self, value: Value) -> Value:
        self.held[value.text].add(value.held)
        return value

    def kept(self, value: Value, name: str = "temporary") -> Value:
        """The value as it is now."""
        if value.number is not None:
            return value
        name = self.name(name)
        self.emit(f"{name} = {value.text}")
        return replace(value, text=name, level=ATOM, has_effects=False)

    def once(self, value: Value) -> Value:
        """Text that can be repeated."""
        return self.kept(value) if value.has_effects else value

    def kept_pointer(self, pointer: Pointer) -> Pointer:
        return replace(pointer, offset=self.kept(pointer.offset, "offset"))
