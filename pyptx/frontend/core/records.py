"""The parts of a compilation's state, one for each concern. `Context` holds them together."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyptx.abi.questions import Question
from pyptx.abi.signature import TensorMap
from pyptx.errors import CompileError, Span
from pyptx.frontend.core.state import Label, SettledHead
from pyptx.frontend.core.values import Tuple, Value, View
from pyptx.ir import nodes as ir

MAX_EXPANSIONS = 100_000  # inlined calls and unrolled iterations, in all


@dataclass
class Decisions:
    """What an attempt to compile has found out, for the later ones."""

    real_calls: dict[ast.AST, bool] = field(default_factory=dict)  # by function: not inlined?
    unrolled_loops: set[ast.AST] = field(default_factory=set)  # short ones, which need it
    most_stages: int | None = None  # of a loop's loads, once more have not fitted
    most_turns: int | None = None  # that a gradient keeps of a loop, once more have been too large
    recursive_traces: set[object] = field(default_factory=set)  # `rays.descend` really calls them
    can_fail: bool = False  # what `internal.can_fail` answers


class Site(NamedTuple):
    """A `print` or a check."""

    template: list[Any]
    span: Span | None


@dataclass
class Outline:
    """A function that is really called, and not inlined."""

    function: ir.Function
    result: Value | None = None  # a model of it; None until a base case has been seen
    can_fail: bool = True  # if so, the last result says whether it did
    is_open: bool = True
    recurses: bool = False


@dataclass
class Needs:
    """What the kernel has turned out to need, of its module and of a launch."""

    entry: ir.Function
    array_parameters: dict[ir.Value, tuple[int, View]] = field(default_factory=dict)  # by base
    extents: dict[ir.Value, Question] = field(default_factory=dict)  # arguments' lengths
    slice_lengths: dict[ir.Value, int] = field(default_factory=dict)  # unless the array is shorter
    outlines: dict[Hashable, Outline] = field(default_factory=dict)
    sites: list[Site] = field(default_factory=list)
    buffers: dict[object, ir.Buffer] = field(default_factory=dict)  # that several ops share
    tensor_maps: list[TensorMap] = field(default_factory=list)
    pullbacks: list[ir.Region] = field(default_factory=list)  # the code of each call of one
    placeholders: dict[ir.Op, object] = field(default_factory=dict)  # for numbers that OptiX needs
    tables: dict[Hashable, object] = field(default_factory=dict)  # of its callables
    launch_waits: list[ir.Op] = field(default_factory=list)
    noted_types: list[Any] = field(default_factory=list)
    dynamic_shared_bytes: int = 0  # the least that a launch must ask for
    needs_stack: bool = False
    uses_log: bool = False
    has_tiles: bool = False
    has_derivatives: bool = False
    asked_about_failure: bool = False


@dataclass
class OpenFunction:
    """The IR function that code is going into."""

    code: ir.Function
    hidden: dict[str, ir.Value] = field(default_factory=dict)  # "log", "kernel", "grid", "stack"
    labels: list[Label] = field(default_factory=list)  # all that are open
    halts: list[ir.Op] = field(default_factory=list)  # its returns after a failed check
    loop_depth: int = 0
    unset_reads: list[CompileError] = field(default_factory=list)  # unless a loop sets them
    # The kernel's parameters, if it has them; and a raygen function's arguments, then its launch.
    own_parameters: Sequence[ir.Value] = ()
    arguments: Tuple = field(default_factory=lambda: Tuple(()))
    # If it is a program of OptiX's.
    before_halt: Callable[[], None] | None = None
    keep_payload: Callable[[Sequence[ir.Value]], None] | None = None


@dataclass
class Nesting:
    """What lies around the code that is being compiled."""

    branches: int = 0  # run-time branches and loops
    static: int = 0  # calls of `px.static`
    is_for_element: bool = False  # a function of one element of a tile
    copies: int = 1  # that unrolled loops make of it
    derivatives: int = 0  # that are being taken of it
    levels: tuple[int, ...] = ()  # those that use a function's own rule, the outermost first
    short_loops: list[ast.AST] = field(default_factory=list)  # that could be unrolled
    role: str = ""  # which of a ray's programs it is part of
    traces: tuple[Hashable, ...] = ()  # that are being inlined
    trace_depth: ir.Value | None = None


@dataclass
class LoopNotes:
    settled_heads: dict[ast.AST, dict[Hashable, SettledHead]] = field(default_factory=dict)
    freezing: set[ast.AST] = field(default_factory=set)  # short loops that locked an object
    ranges: dict[ir.Value, tuple[ir.Value, ir.Value]] = field(default_factory=dict)  # stop, step
    local_accesses: int = 0  # at run-time indices, which unrolling would keep in registers


@dataclass
class Instances:
    """A struct keeps only its fields. This is what its instances have beside them."""

    taken_apart: dict[type, dict[int, object]] = field(default_factory=dict)  # captured, by id
    extra_attributes: set[tuple[type, str]] = field(default_factory=set)  # of arguments


@dataclass
class Budget:
    expansions: int = 0
    recursive_inlines: int = 0

    def spend(self, expansions: int = 1) -> None:
        self.expansions += expansions
        if self.expansions > MAX_EXPANSIONS:
            raise CompileError(
                f"the kernel needs more than {MAX_EXPANSIONS} inlined calls and unrolled "
                "iterations",
                "use run-time loops, px.static(...) for a constant, or @px.func(inline=False)",
            )
