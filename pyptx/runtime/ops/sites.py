"""An op as frameworks want it: functions of a flat list of arrays and numbers, that give arrays.

Each of these forms is itself an op, whose body calls the user's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol, cast

from pyptx.abi.elements import Element
from pyptx.abi.layout import dense
from pyptx.capture.dependencies import Guard
from pyptx.errors import Error
from pyptx.runtime.devices.device import Device
from pyptx.runtime.launch.autograd import has_gradient
from pyptx.runtime.launch.native.plans import Plans
from pyptx.runtime.memory.buffers import Buffer
from pyptx.runtime.ops import batching, trees
from pyptx.runtime.ops.derivatives import reverse, rules
from pyptx.runtime.ops.derivatives.shadows import zeros_like
from pyptx.runtime.ops.trace import Body, Call, Output, Trace
from pyptx.runtime.ops.traced import Role, Traced, input_address
from pyptx.runtime.ops.tracer import Tracer
from pyptx.runtime.ops.traces import Traces, numbers_of
from pyptx.runtime.ops.trees import Structure
from pyptx.runtime.support.callers import definition_site
from pyptx.runtime.support.tracing import current_tracer

_MAX_SITES = 256  # of one op


class Callee(Body, Protocol):
    """An `Operation`, which is defined above this file."""

    __name__: str
    autocast: Any
    entry: Callable[..., Any]
    plans: Plans
    traces: Traces
    sites: dict[object, Site]

    def derive(
        self, function: Callable[..., Any], name: str, is_backward: bool = False
    ) -> Callee: ...


class Result(NamedTuple):
    """An array that the functional form gives."""

    element: Element
    source: int | None  # the leaf that it is, or that it is the new value of
    is_stopped: bool

    @property
    def is_differentiable(self) -> bool:
        return has_gradient(self.element) and not self.is_stopped


class Outline(NamedTuple):
    """What all calls at one site have in common."""

    structure: Structure
    elements: tuple[Element | None, ...]  # of the leaves; None for a number
    written: tuple[int, ...]
    result_structure: Structure
    are_arrays: tuple[bool, ...]  # for each leaf of the result
    results: tuple[Result, ...]  # its arrays, and then the written leaves that it lacks


def site_of(op: Callee, structure: Structure, inputs: Sequence[Any], trace: Trace) -> Site:
    elements = tuple([x.layout.element if type(x) is Buffer else None for x in inputs])
    results = [
        Result(
            x.layout.element,
            x.storage.source if x.storage.role is Role.INPUT else None,
            x.is_stopped,
        )
        for x, _ in trace.arrays_out
    ]
    unreturned = sorted({*trace.written_inputs} - {x.source for x in results})
    results += [Result(inputs[place].layout.element, place, True) for place in unreturned]
    are_arrays = tuple([isinstance(x, Output) for x in trace.outputs])
    written = tuple(trace.written_inputs)
    outline = Outline(structure, elements, written, trace.structure, are_arrays, tuple(results))
    if outline not in op.sites and len(op.sites) >= _MAX_SITES:
        op.sites.clear()
    return op.sites.get(outline) or op.sites.setdefault(outline, Site(op, outline))


def _tracer() -> Tracer:
    return cast(Tracer, current_tracer.get())


class _Backward(NamedTuple):
    op: Callee
    terms: dict[int, Guard]  # on what it reads, as that was at the forward calls that it serves


class Site:
    def __init__(self, op: Callee, outline: Outline) -> None:
        self.op, self.outline = op, outline
        self.written, self.results = outline.written, outline.results
        self.returned = self.results[: sum(outline.are_arrays)]
        self.differentiable = [i for i, x in enumerate(self.results) if x.is_differentiable]
        self.is_plain = all(x.source is None for x in self.results)  # both forms are then alike
        self._backwards: dict[tuple[int, ...], _Backward] = {}
        self._batched: dict[tuple[bool, ...], Callee] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Site, (self.op, self.outline)

    def _call(self, leaves: Sequence[Any]) -> list[Any]:
        """The leaves of the result. The framework has been told which inputs are written."""
        tracer = _tracer()
        tracer.depend_on(self.outline.structure, self.op)
        guarded = [
            x.read_only() if isinstance(x, Traced) and place not in self.written else x
            for place, x in enumerate(leaves)
        ]
        result = tracer.call(self.op, *trees.unflatten(self.outline.structure, guarded))
        outputs = trees.flatten(result)[0]
        if tuple(map(trees.is_any_array, outputs)) != self.outline.are_arrays:
            raise changed_error(self.op)
        return outputs

    def _arrays(self, outputs: Sequence[Any]) -> list[Any]:
        return [x for x, is_array in zip(outputs, self.outline.are_arrays, strict=True) if is_array]

    @cached_property
    def mutating(self) -> Callee:
        """It writes its inputs, and gives only the new arrays."""

        def body(*leaves: Any) -> tuple[Any, ...]:
            pairs = zip(self._arrays(self._call(leaves)), self.returned, strict=True)
            return tuple(array for array, result in pairs if result.source is None)

        return self.op.derive(body, self.op.__name__)

    @cached_property
    def functional(self) -> Callee:
        """It leaves its inputs alone, and gives a new array for each of `results`."""

        def body(*leaves: Any) -> tuple[Any, ...]:
            own = self._with_copies(leaves)
            arrays = self._arrays(self._call(own))
            arrays += [own[cast(int, x.source)] for x in self.results[len(arrays) :]]
            is_input = [x.source is not None and x.source not in self.written for x in self.results]
            return tuple(x.copy() if copy else x for x, copy in zip(arrays, is_input, strict=True))

        return self.op.derive(body, self.op.__name__)

    def _with_copies(self, leaves: Sequence[Any]) -> list[Any]:
        return [x.copy() if place in self.written else x for place, x in enumerate(leaves)]

    def batched(self, is_batched: tuple[bool, ...]) -> Callee:
        """The functional form of `(size, *leaves)`, with the batch as the first axis of some."""
        if is_batched not in self._batched:

            def body(size: int, *leaves: Any) -> tuple[Any, ...]:
                return batching.run(_tracer(), self.functional.traces, size, leaves, is_batched)

            self._batched[is_batched] = self.op.derive(body, self.op.__name__)
        return self._batched[is_batched]

    def assembled(self, arrays: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """The op's own result, from its arrays, and from the numbers among `outputs`."""
        given, pairs = iter(arrays), zip(outputs, self.outline.are_arrays, strict=True)
        leaves = [next(given) if is_array else number for number, is_array in pairs]
        return trees.unflatten(self.outline.result_structure, leaves)

    # Gradients

    def backward(self, wanted: tuple[int, ...]) -> Callee:
        """It gives the gradients of the `wanted` leaves.

        It takes a gradient or None for each `differentiable` result, and then the *residuals*:
        the functional form's results, and its leaves. For an array that is not `saved`, a shape
        will do.
        """
        return self._current_backward(wanted).op

    def _current_backward(self, wanted: tuple[int, ...]) -> _Backward:
        """Once something that it reads has changed, later forward calls get a new one."""
        known = self._backwards.get(wanted)
        if known and all(guard.holds() for guard in known.terms.values()):
            return known
        terms: dict[int, Guard] = {}

        def body(*things: Any) -> tuple[Any, ...]:
            _refuse_changes(self.op, terms.values())  # any change makes it run again
            return self._pull_back(wanted, things)

        op = self.op.derive(body, f"{self.op.__name__}.backward", is_backward=True)
        self._backwards[wanted] = _Backward(op, terms)
        return self._backwards[wanted]

    def _pull_back(self, wanted: tuple[int, ...], things: Sequence[Any]) -> tuple[Any, ...]:
        tracer, outline, count = _tracer(), self.outline, len(self.differentiable)
        given = dict(zip(self.differentiable, things[:count], strict=True))
        slopes = [given.get(i) for i in range(len(self.returned))]
        elements = [*(x.element for x in self.results), *outline.elements]
        residuals = [
            tracer.empty(dense(element, x), role=Role.HOLLOW) if type(x) is tuple and element else x
            for x, element in zip(things[count:], elements, strict=True)
        ]
        results, leaves = residuals[: len(self.results)], residuals[len(self.results) :]
        tracer.depend_on(outline.structure, self.op)
        if self.op.rule:
            return self._by_rule(wanted, slopes, results, leaves)
        tracer.repeated = self.op

        def run(own: list[Any]) -> list[Any]:
            result = tracer.call(self.op, *trees.unflatten(outline.structure, own))
            return self._arrays(trees.flatten(result)[0])

        def seeds(arrays: list[Any]) -> list[tuple[Traced, Traced]]:
            pairs = zip(arrays, slopes, strict=True)
            return [(x, slope) for x, slope in pairs if isinstance(x, Traced) and slope is not None]

        return tuple(reverse.pull_back(tracer, run, leaves, wanted, seeds)[1])

    def _by_rule(
        self, wanted: tuple[int, ...], slopes: list[Any], results: list[Any], leaves: list[Any]
    ) -> tuple[Any, ...]:
        tracer, outline, inputs = _tracer(), self.outline, [leaves[place] for place in wanted]
        # Numbers among the results are computed again, and the launches of that are dropped.
        outputs: Sequence[Any] = outline.are_arrays
        if not all(outputs):
            tracer.repeated = self.op
            outputs = self._call(self._with_copies(leaves))
        args, keywords = trees.unflatten(outline.structure, [_unwritable(x) for x in leaves])
        result = self.assembled([*map(_unwritable, results)], outputs)
        call, storages = Call(self.op, args, keywords, result, []), {x.storage for x in inputs}
        pairs = rules.by_rule(
            tracer, call, [*map(_unwritable, slopes)], lambda x: x.storage in storages
        )
        found = {array.storage: gradient for array, gradient in pairs}
        return tuple(
            found[x.storage] if x.storage in found else zeros_like(tracer, x) for x in inputs
        )

    def saved(
        self, wanted: tuple[int, ...], residuals: Sequence[Any], device: Device, general: bool
    ) -> tuple[list[int], list[Guard]]:
        """Which of the `residuals`, Buffers and numbers, the backward reads; and on what terms."""
        slopes = [residuals[i] for i in self.differentiable]
        slopes = [x._replace(layout=dense(x.layout.element, x.layout.shape)) for x in slopes]
        things = [
            Buffer(input_address(i), x.layout, device, False, None) if type(x) is Buffer else x
            for i, x in enumerate((*slopes, *residuals))
        ]
        arrays = [place for place, x in enumerate(residuals) if type(x) is Buffer]
        backward = self._current_backward(wanted)
        try:
            structure = trees.flat_structure(things)
            trace = backward.op.traces.find_for_symbols(structure, things, device, general)
        except Exception:  # it is raised again if the gradient is really taken
            return arrays, []
        backward.terms.update({id(guard): guard for guard in trace.guards})
        if not trace.is_reusable:
            return arrays, trace.guards
        trace.match(numbers_of(things), trace.for_shapes)  # which pins what its branches depend on
        used = {x.source - len(slopes) for x in trace.used if x.role is Role.INPUT}
        return [place for place in arrays if place in used], trace.guards


def _refuse_changes(op: Callee, terms: Iterable[Guard]) -> None:
    if changed := next((guard for guard in terms if not guard.holds()), None):
        what = f"`{changed.key}`" if isinstance(changed.key, str) else "something"
        problem = f"the gradient of `{op.__name__}` reads {what}, which has changed since the call"
        hint = "pass it to the op as an argument, which is saved"
        raise Error(problem, hint, definition_site(op.rule or op.function))


def _unwritable(thing: Any) -> Any:
    """Other gradients may need a saved array, or the same incoming gradient."""
    return thing.read_only() if isinstance(thing, Traced) else thing


def changed_error(op: Callee) -> Error:
    return Error(
        f"`{op.__name__}` now gives other results than when the framework traced it",
        "trace it again after changing what their shapes or types depend on",
    )


def refuse_outside_writes(trace: Trace, is_frameworks: Sequence[bool]) -> None:
    """A framework may drop or reorder a call, for all that it knows of its effects."""
    for step in trace.steps:
        for storage in step.writes:
            if storage.role is Role.CAPTURED or (
                storage.role is Role.INPUT and not is_frameworks[storage.source]
            ):
                problem = "in traced code, an op can write only the framework's own arrays"
                raise Error(problem, "pass that array in as one of those", step.site)
