"""Code that a ray runs as a function of its own: OptiX's programs, and traces that recurse.

Such a function has all the kernel's parameters again. So of the values that it needs, only those
that were computed since the launch have to be sent to it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress

from pyptx.abi import slots
from pyptx.frontend.core.aggregates import leaves, rebuild, shape_of
from pyptx.frontend.core.context import Context, RecordingBuilder, Unreachable
from pyptx.frontend.core.records import Nesting, OpenFunction
from pyptx.frontend.core.state import Frame, Label, State
from pyptx.frontend.core.values import NONE, Value, stamp
from pyptx.frontend.rules.rays import payloads
from pyptx.frontend.semantics.parameters import ParameterList
from pyptx.ir import nodes as ir
from pyptx.ir.types import Type


class Parcel:
    """A value on its way from one function to another, where it cannot be changed."""

    def __init__(self, cx: Context, value: Value) -> None:
        self._model = payloads.sealed(cx, value)
        arguments = _argument_leaves(cx)
        given, places = leaves(cx.state, self._model), {x: i for i, x in enumerate(arguments)}
        computed = (x for x in given if not isinstance(x, ir.Constant) and x not in places)
        self.sent = list(dict.fromkeys(computed))
        places |= {x: i for i, x in enumerate(self.sent, len(arguments))}
        self._sources = [x if isinstance(x, ir.Constant) else places[x] for x in given]

    @property
    def types(self) -> list[Type]:
        return [value.type for value in self.sent]

    @property
    def key(self) -> Hashable:
        """Parcels with equal keys differ only in what is sent."""
        sources = [repr(x.value) if isinstance(x, ir.Constant) else x for x in self._sources]
        return shape_of(State({}, {}), self._model), *sources

    def opened(self, cx: Context, received: Sequence[ir.Value]) -> Value:
        known, sources = [*_argument_leaves(cx), *received], iter(self._sources)

        def leaf(_: ir.Value) -> ir.Value:
            source = next(sources)
            return source if isinstance(source, ir.Constant) else known[source]

        return rebuild(cx.state, self._model, leaf, lock=payloads.SEALED)


def _argument_leaves(cx: Context) -> list[ir.Value]:
    return leaves(cx.state, cx.function.arguments)


def add_parameters(cx: Context, types: Sequence[Type]) -> list[ir.Value]:
    values = [ir.Value(type) for type in types]
    cx.function.code.body.params += values
    return values


def add_log(cx: Context) -> None:
    log, kernel = add_parameters(cx, [slot.type for slot in slots.LOG])
    cx.function.hidden |= {"log": log, "kernel": kernel}


@contextmanager
def fresh_frames(cx: Context) -> Iterator[None]:
    """A program that runs inside itself, for another ray, must not look like plain recursion."""
    frames = cx.frames
    cx.frames = [Frame(frames[0].code, {}, None, NONE, lambda x: x, Label(), stamp())]
    try:
        yield
    finally:
        cx.frames = frames


@contextmanager
def inside(cx: Context, function: ir.Function, role: str) -> Iterator[None]:
    """Emit into `function`, whose first parameters become those of the kernel's arguments."""
    saved, span = (cx.function, cx.b, cx.state, cx.nesting), cx.b.span
    cx.function, cx.b = OpenFunction(function), RecordingBuilder(function.body)
    cx.state, cx.nesting, cx.b.span = State({}, {}), Nesting(branches=1, role=role), span
    try:
        with fresh_frames(cx), suppress(Unreachable):
            ParameterList(cx).bind()
            yield
    finally:
        cx.function, cx.b, cx.state, cx.nesting = saved
