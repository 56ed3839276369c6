"""The state of one compilation: where code goes, and what the names mean there."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from pyptx.abi.signature import Signature
from pyptx.abi.target import Target
from pyptx.capture.dependencies import Dependencies
from pyptx.errors import CompileError, Span
from pyptx.frontend.core import records
from pyptx.frontend.core.state import Frame, State
from pyptx.frontend.core.values import Box, Const, Contents, Value
from pyptx.ir import nodes as ir
from pyptx.ir.builder import Builder
from pyptx.ir.ops import OpSpec
from pyptx.ir.types import Type

MAX_UNROLL = 16384  # copies of a loop body, counting the unrolled loops around it
MAX_CALL_DEPTH = 128


class Unreachable(Exception):  # noqa: N818 (it is control flow, not an error)
    """Control does not go on from here: the current region has ended."""


class Restart(Exception):  # noqa: N818
    """Compile again, now that more has been added to the `Decisions`."""


class Language(NamedTuple):
    """Python is recursive: `+` may call a method, whose body has any syntax.

    These are the only ways in which a lower layer of the front end reaches a higher one.
    """

    call: Callable[[Context, Value, list[Value], dict[str, Value]], Value]
    fail: Callable[[Context, Value], NoReturn]  # end the thread, with this message
    run_body: Callable[[Context], Value | None]  # of the innermost frame


class RecordingBuilder(Builder):
    """Remembers the op behind each value."""

    def __init__(self, region: ir.Region) -> None:
        super().__init__(region)
        self.definitions: dict[ir.Value, ir.Op] = {}

    def emit(
        self, spec: OpSpec, args: Sequence[ir.Value] = (), types: Sequence[Type] = (), **attrs: Any
    ) -> ir.Op:
        op = ir.Op(spec, args, [ir.Value(type) for type in types], attrs, self.span)
        self.region.ops.append(op)
        for result in op.results:
            self.definitions[result] = op
        return op


class Context:
    def __init__(
        self,
        language: Language,
        entry: ir.Function,
        dependencies: Dependencies,
        signature: Signature,
        target: Target,
        decisions: records.Decisions,
    ) -> None:
        # What is being compiled.
        self.language = language
        self.dependencies = dependencies
        self.signature = signature
        self.options = entry.options or ir.Options()
        self.target = target
        self.decisions = decisions
        # Where the compiler is.
        self.b = RecordingBuilder(entry.body)
        self.state = State({}, {})
        self.frames: list[Frame] = []
        self.function = records.OpenFunction(entry)
        self.nesting = records.Nesting()
        # What it has found.
        self.kernel = records.Needs(entry)
        self.loops = records.LoopNotes()
        self.instances = records.Instances()
        self.budget = records.Budget()

    def call(self, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
        return self.language.call(self, callee, args, keywords)

    def call_function(self, function: object, *args: Value) -> Value:
        """Compile a call of a Python object: one with a rule, or a function written in pyptx."""
        return self.language.call(self, Const(function), list(args), {})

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

    @contextmanager
    def differentiating(self, derivatives: int, levels: tuple[int, ...]) -> Iterator[None]:
        nesting = self.nesting
        before = nesting.derivatives, nesting.levels
        nesting.derivatives, nesting.levels = derivatives, levels
        try:
            yield
        finally:
            nesting.derivatives, nesting.levels = before

    def checkpoint(self) -> Callable[[], None]:
        """A function that forgets all that is compiled from now on."""
        function = self.function
        region, span, state = self.b.region, self.b.span, self.state.copy()
        lists: list[list[Any]] = [region.ops, function.labels, function.halts, function.unset_reads]
        lists += [label.edges for label in function.labels]
        lengths = [len(each) for each in lists]
        depths, numeric = (self.nesting.branches, function.loop_depth), self.frame.numeric.copy()

        def go_back() -> None:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            self.b.region, self.b.span, self.state = region, span, state.copy()
            self.nesting.branches, function.loop_depth = depths
            self.frame.numeric = numeric.copy()

        return go_back
