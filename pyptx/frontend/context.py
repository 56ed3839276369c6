"""The state of one compilation: where code goes, what the names mean, and the limits."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from pyptx.errors import CompileError, Span
from pyptx.frontend.dependencies import Dependencies
from pyptx.frontend.scope import Scope
from pyptx.frontend.source import Definition
from pyptx.frontend.values import Box, Contents, Value, View, stamp
from pyptx.ir import nodes as ir
from pyptx.ir.builder import Builder
from pyptx.lang.signature import Signature, Target, TensorMap

if TYPE_CHECKING:
    from pyptx.frontend.loop_heads import SettledHead
    from pyptx.frontend.outlining import Outline

MAX_UNROLL = 16384  # copies of a loop body, counting the unrolled loops around it
MAX_CALL_DEPTH = 128
MAX_EXPANSIONS = 100_000  # inlined calls and unrolled iterations, in all


class Unreachable(Exception):  # noqa: N818 (it is control flow, not an error)
    """Control does not go on from here: the current region has ended."""


class Restart(Exception):  # noqa: N818
    """Compile again, now that more has been added to the `Decisions`."""


@dataclass
class Decisions:
    """What an attempt to compile has found out, for the later ones."""

    real_calls: dict[ast.AST, bool] = field(default_factory=dict)  # by function: not inlined?
    unrolled_loops: set[ast.AST] = field(default_factory=set)  # short ones, which need it
    can_fail: bool = False


class LoopSite(NamedTuple):
    """What the source says of a loop."""

    node: ast.AST | None = None  # a statement, or one `for` of a comprehension
    mentioned: frozenset[str] = frozenset()
    assigned: frozenset[str] = frozenset()
    live: frozenset[str] | None = None  # at its head; None for all variables


class Site(NamedTuple):
    """A `print` or a check."""

    template: list[Any]
    span: Span | None


class Code(NamedTuple):
    definition: Definition
    scope: Scope
    function: FunctionType  # the outermost one, which has the globals and the closure
    is_library: bool  # errors in it are reported at the user's call

    @property
    def name(self) -> str:
        return getattr(self.definition.node, "name", "<lambda>")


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
    loops: list[tuple[Label, Label]] = field(default_factory=list)  # for `break` and `continue`
    overlay: dict[str, Box] = field(default_factory=dict)  # comprehension variables
    numeric: dict[str, bool] = field(default_factory=dict)  # did it start as a Python number?
    held: list[Value] = field(default_factory=list)  # in use, though no variable may name it

    def keeps(self, name: str, live: Collection[str] | None) -> bool:
        """Whether a variable, or the flag that says it is set, must outlast a join."""
        return live is None or name.rstrip("?") in live or self.code.scope.has_breakpoint


class Context:
    def __init__(
        self,
        entry: ir.Function,
        dependencies: Dependencies,
        options: ir.Options,
        target: Target,
        decisions: Decisions,
    ) -> None:
        self.decisions = decisions
        self.recursive_inlines = 0
        self.signature = Signature((), (), False)
        self.dependencies = dependencies
        self.options = options
        self.target = target
        self.entry = self.function = entry
        self.b = Builder(entry.body)
        self.state = State({}, {})
        self.frames: list[Frame] = []
        self.labels: list[Label] = []  # all that are open
        self.branch_depth = 0  # run-time branches and loops around this point
        self.loop_depth = 0
        self.settled_heads: dict[ast.AST, dict[Hashable, SettledHead]] = {}
        self.short_loops: list[ast.AST] = []  # around this point, that could be unrolled
        self.freezing_loops: set[ast.AST] = set()  # those in which an object was locked
        self.taken_apart: dict[type, dict[int, object]] = {}  # captured structs, by class and id
        self.extra_attributes: set[tuple[type, str]] = set()  # that arguments have beside fields
        self.static_depth = 0
        self.unroll_factor = 1
        self.local_accesses = 0
        self.unset_reads: list[CompileError] = []  # errors, unless a loop turns out to set them
        self.outlines: dict[Any, Outline] = {}
        self.halts: list[ir.Op] = []  # the current function's returns after a failed check
        self.hidden: dict[tuple[ir.Function, str], ir.Value] = {}
        self.sites: list[Site] = []
        self.buffers: dict[Any, ir.Buffer] = {}
        self.dynamic_shared_bytes = 0  # the least that a launch must ask for
        self.needs_stack = self.uses_log = self.asked_about_failure = False
        self.array_parameters: dict[ir.Value, tuple[int, View]] = {}  # by base: number and view
        self.tensor_maps: list[TensorMap] = []
        self.noted_types: list[Any] = []
        self._expansions = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def span(self, node: ast.AST) -> Span | None:
        frame = self.frame
        if frame.code.is_library and frame.call_span:
            return frame.call_span
        return frame.code.definition.span(node, frame.call_span)

    def items(self, box: Box) -> tuple[Value, ...]:
        return self.state.read(box).items

    def write(self, box: Box, items: tuple[Value, ...]) -> None:
        if lock := self.state.read(box).lock:
            message, _, hint = lock.partition("\n")
            raise CompileError(message, hint)
        self.state.heap[box] = Contents(items)

    @contextmanager
    def holding(self, *values: Value) -> Iterator[None]:
        """Keep `values` in reach, though no variable may name them."""
        held = self.frame.held
        count = len(held)
        held += values
        try:
            yield
        finally:
            del held[count:]

    def checkpoint(self) -> Callable[[], None]:
        """A function that forgets all that is compiled from now on."""
        region, span, state = self.b.region, self.b.span, self.state.copy()
        lists: list[list[Any]] = [region.ops, self.labels, self.halts, self.unset_reads]
        lists += [label.edges for label in self.labels]
        lengths = [len(each) for each in lists]
        depths, numeric = (self.branch_depth, self.loop_depth), self.frame.numeric.copy()

        def go_back() -> None:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            self.b.region, self.b.span, self.state = region, span, state.copy()
            self.branch_depth, self.loop_depth = depths
            self.frame.numeric = numeric.copy()

        return go_back

    def count_expansion(self, count: int = 1) -> None:
        self._expansions += count
        if self._expansions > MAX_EXPANSIONS:
            raise CompileError(
                f"the kernel needs more than {MAX_EXPANSIONS} inlined calls and unrolled "
                "iterations",
                "use run-time loops, px.static(...) for a constant, or @px.func(inline=False)",
            )
