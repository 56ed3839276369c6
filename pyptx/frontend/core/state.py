"""What the names mean at one point of a kernel, and the calls and loops around that point."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from pyptx.errors import Span
from pyptx.frontend.core.code import Code
from pyptx.frontend.core.values import Box, Contents, Value, stamp
from pyptx.ir import nodes as ir


class LoopSite(NamedTuple):
    """What the source says of a loop."""

    node: ast.AST | None = None  # a statement, or one `for` of a comprehension
    mentioned: frozenset[str] = frozenset()
    assigned: frozenset[str] = frozenset()
    live: frozenset[str] | None = None  # at its head; None for all variables


@dataclass(slots=True)
class State:
    variables: dict[str, Value]  # of the innermost call
    heap: dict[Box, Contents]  # of the boxes that have changed

    def copy(self) -> State:
        return State(self.variables.copy(), self.heap.copy())

    def read(self, box: Box) -> Contents:
        return self.heap.get(box, box.initial)


class Edge(NamedTuple):
    """A region that ends by jumping to a label. The jump is added once all edges are known."""

    region: ir.Region
    state: State
    value: Value


@dataclass(slots=True, eq=False)
class Label:
    edges: list[Edge] = field(default_factory=list)
    born: int = field(default_factory=stamp)


class Consumer(NamedTuple):
    """The loop that takes what a generator yields."""

    visit: Callable[[Value], None]
    site: LoopSite
    depth: int  # how many frames there are, up to the loop's own
    fixed: dict[str, Value]  # the variables of that frame which the loop does not assign
    changing: Box  # the others; in a box, they are merged along the generator's paths


@dataclass(slots=True, eq=False)
class Frame:
    """One call that is being inlined."""

    code: Code
    cells: dict[str, Box]
    call_span: Span | None
    call: Value  # the callee and its arguments, to recognise recursion
    check_result: Callable[[Value], Value]
    returns: Label
    born: int
    consumer: Consumer | None = None
    levels: tuple[int, ...] = ()  # of differentiation; a rule may call its function at a lower one
    loops: list[tuple[Label, Label]] = field(default_factory=list)  # for `break` and `continue`
    overlay: dict[str, Box] = field(default_factory=dict)  # comprehension variables
    numeric: dict[str, bool] = field(default_factory=dict)  # did it start as a Python number?
    held: list[Value] = field(default_factory=list)  # in use, though no variable may name it

    def keeps(self, name: str, live: Collection[str] | None) -> bool:
        """Whether a variable, or the flag that says it is set, must outlast a join."""
        return live is None or name.rstrip("?") in live or self.code.scope.has_breakpoint


class Situation(NamedTuple):
    """All that a loop can reach. Situations with equal keys have matching leaves and boxes."""

    key: Hashable
    leaves: list[ir.Value]
    boxes: list[Box]


class SettledHead(NamedTuple):
    situation: Situation
    entry: Edge
    head: Edge
    numeric: dict[str, bool]  # as in `Frame`
