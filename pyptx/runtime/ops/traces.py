"""The traces of one op, and the choice among them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pyptx.errors import Error
from pyptx.runtime.devices.device import Device
from pyptx.runtime.memory.buffers import Buffer
from pyptx.runtime.ops import recording
from pyptx.runtime.ops.trace import Body, Match, Trace
from pyptx.runtime.ops.traced import example_of
from pyptx.runtime.ops.trees import Structure
from pyptx.runtime.support.callers import definition_site
from pyptx.runtime.support.tracing import current_tracer
from pyptx.runtime.symbolic.symbols import example

_MAX_CASES = 128
_MAX_TRACES = 64  # for each case
_MISSES_BEFORE_GIVING_UP = 64  # in a row; after that, only one call in as many is kept
_SLOW_CALLS_BEFORE_WARNING = 1000


def numbers_of(inputs: Sequence[Any]) -> list[Any]:
    """In the order in which a tracer takes them."""
    numbers: list[Any] = []
    for x in inputs:
        numbers += (x.address, *x.layout.shape, *x.layout.strides) if type(x) is Buffer else (x,)
    return numbers


class _Case:
    """Calls with the same structure, constants, types and ranks."""

    def __init__(self) -> None:
        self.traces: list[Trace] = []
        self.misses = 0
        self.obstacle: object = None  # what keeps the body's reads from being listed


class Traces:
    def __init__(self, op: Body) -> None:
        self._op = op
        self._cases: dict[object, _Case] = {}

    def find(
        self, structure: Structure, inputs: Sequence[Any], device: Device, general: bool = False
    ) -> Match:
        """`inputs` has a Buffer or a number for each leaf.

        The first trace of a case is for its numbers alone, which is quick, and all that most
        programs need. Later ones keep symbols, as does one that is asked to be `general`.
        """
        case, numbers = self._case(structure, inputs, device), numbers_of(inputs)
        for trace in case.traces:
            if trace.is_general >= general and (match := trace.match(numbers, trace.for_running)):
                if all(guard.holds() for guard in trace.guards):
                    case.misses = 0
                    return match
        case.misses += 1
        is_futile = (
            case.misses > _MISSES_BEFORE_GIVING_UP and case.misses % _MISSES_BEFORE_GIVING_UP
        )
        is_kept = case.obstacle is None and not is_futile
        general = general or (is_kept and bool(case.traces))
        trace, sources = self._record(structure, inputs, device, general)
        if (is_kept and trace.is_reusable) or sources.repeated:
            case.obstacle = recording.add_guards(trace, sources)
        if sources.repeated and case.obstacle is not None:
            raise _cannot_repeat(sources.repeated, case.obstacle)
        trace.is_reusable &= is_kept and case.obstacle is None
        if trace.is_reusable:
            case.traces = [trace, *case.traces[: _MAX_TRACES - 1]]
        if case.misses == _SLOW_CALLS_BEFORE_WARNING:
            self._warn(case)
        match = trace.match(numbers, trace.for_running)
        assert match is not None
        return match

    def find_for_symbols(
        self, structure: Structure, inputs: Sequence[Any], device: Device, general: bool
    ) -> Trace:
        """For the values that they have this time. Nothing is pinned by the search."""
        examples = [example_of(x) if type(x) is Buffer else example(x) for x in inputs]
        token = current_tracer.set(None)
        try:
            return self.find(structure, examples, device, general).trace
        finally:
            current_tracer.reset(token)

    def _case(self, structure: Structure, inputs: Sequence[Any], device: Device) -> _Case:
        kinds = [
            (x.layout.element, len(x.layout.shape), x.readonly) for x in inputs if type(x) is Buffer
        ]
        key = structure, device, *kinds
        if (case := self._cases.get(key)) is None:
            if len(self._cases) >= _MAX_CASES:
                self._cases = dict(list(self._cases.items())[_MAX_CASES // 2 :])
            case = self._cases[key] = _Case()
        return case

    def _record(
        self, structure: Structure, inputs: Sequence[Any], device: Device, general: bool
    ) -> tuple[Trace, recording.Sources]:
        found = None
        if general:
            with suppress(Exception):  # unless symbols were its cause, it comes again below
                found = recording.record(self._op, structure, inputs, device, is_symbolic=True)
        trace, sources = found or recording.record(self._op, structure, inputs, device, False)
        trace.is_general = general
        return trace, sources

    def _warn(self, case: _Case) -> None:
        reason = "its body needs the value of a number or a length that keeps changing"
        if case.obstacle is not None:
            name = _name_of(case.obstacle)
            reason = f"pyptx cannot list what it reads through {name}; pass that in as an argument"
        code = self._op.function.__code__
        message = f"op `{code.co_name}` runs in Python at each call, which is slow: {reason}"
        warnings.warn_explicit(message, RuntimeWarning, code.co_filename, code.co_firstlineno)


def _name_of(obstacle: object) -> str:
    return getattr(obstacle, "__name__", f"a {type(obstacle).__name__}")


def _cannot_repeat(op: Body, obstacle: object) -> Error:
    problem = (
        f"the gradient of `{op.function.__name__}` runs its body again, and what that reads "
        f"through {_name_of(obstacle)} may then differ"
    )
    hint = "read it outside the op, and pass it as an argument"
    return Error(problem, hint, definition_site(op.function))
