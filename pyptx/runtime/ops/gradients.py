"""An op's gradient, inside a trace: by its backward, or through the ops that it calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyptx.abi.annotations import signature_of
from pyptx.abi.layout import dense
from pyptx.errors import Error, counted
from pyptx.runtime.launch.autograd import has_gradient
from pyptx.runtime.ops import linear, trees
from pyptx.runtime.ops.trace import Step
from pyptx.runtime.ops.traced import Storage, Traced
from pyptx.runtime.ops.tracer import Body, Call, Tracer
from pyptx.runtime.ops.trees import Structure
from pyptx.runtime.support.callers import definition_site
from pyptx.runtime.symbolic.symbols import example

Pairs = list[tuple[Traced, Traced]]  # an input, and a part of its gradient


def zeros_like(tracer: Tracer, array: Traced) -> Traced:
    tracer.clear(zeros := tracer.empty(dense(array.layout.element, array.shape)))
    return zeros


def by_rule(
    tracer: Tracer,
    call: Call,
    gradients: Sequence[Traced | None],
    is_wanted: Callable[[Traced], bool],
) -> Pairs:
    """`gradients` has one for each array of the result, or None where that is zero."""
    op, given = call.op, iter(gradients)
    assert op.rule is not None
    tracer.guards += op.guards()

    def gradient_of(leaf: Any) -> Traced | None:
        if not isinstance(leaf, Traced):
            return None
        gradient = next(given)
        return zeros_like(tracer, leaf) if gradient is None else gradient

    results, structure = trees.flatten(call.result)
    gradient = trees.unflatten(structure, [gradient_of(x) for x in results])
    bound = signature_of(op.function, follow_wrapped=False).bind(*call.args, **call.keywords)
    bound.apply_defaults()
    args, keywords = (gradient, call.result, *bound.args), bound.kwargs
    try:
        signature_of(op.rule).bind(*args, **keywords)
    except TypeError as error:
        hint = f"its parameters are (gradient, result, {', '.join(bound.arguments)})"
        raise _wrong(op, f"cannot be called: {error}", hint) from None
    returned = tracer.run(op.rule, *args, **keywords)
    inputs = dict(_named_inputs(bound))
    items = list(returned) if isinstance(returned, (tuple, list)) else [returned]
    if len(inputs) == 1 and len(items) != 1 and trees.children(*inputs.values()) is not None:
        items = [returned]
    if len(items) not in (len(inputs), len(bound.args)):
        problem = (
            f"returns {counted(len(items), 'value')}, but it has {counted(len(inputs), 'input')}"
        )
        raise _wrong(op, problem, f"return a gradient or None for each of ({', '.join(inputs)})")
    items += [None] * (len(inputs) - len(items))
    pairs = zip(inputs.items(), items, strict=True)
    return [x for (name, value), item in pairs for x in _paired(op, name, value, item, is_wanted)]


def _named_inputs(bound: inspect.BoundArguments) -> Iterator[tuple[str, Any]]:
    for name, value in bound.arguments.items():
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            yield from ((f"{name}[{i}]", x) for i, x in enumerate(value))
        elif kind is inspect.Parameter.VAR_KEYWORD:
            yield from value.items()
        else:
            yield name, value


def _paired(
    op: Body, name: str, value: Any, gradient: Any, is_wanted: Callable[[Traced], bool]
) -> Iterator[tuple[Traced, Traced]]:
    if (items := trees.children(value)) is not None:
        parts = [None] * len(items) if gradient is None else trees.children(gradient)
        if parts is None or len(parts) != len(items):
            problem = (
                f"gives {_shown(gradient)} for `{name}`, which has {counted(len(items), 'item')}"
            )
            raise _wrong(op, problem, "give a gradient of the same structure, or None")
        if isinstance(value, dict) and isinstance(gradient, dict):
            parts = [gradient.get(key) for key in value]
        for i, pair in enumerate(zip(items, parts, strict=True)):
            yield from _paired(op, f"{name}[{i}]", *pair, is_wanted)
    elif isinstance(value, Traced) and is_wanted(value):
        if gradient is None:
            hint = "return it; or if there is none, pass that input through px.stop_gradient"
            raise _wrong(op, f"gives None for `{name}`, whose gradient is wanted", hint)
        is_alike = isinstance(gradient, Traced) and gradient.dtype == value.dtype
        if not (is_alike and gradient.shape == value.shape):
            problem = f"gives {_shown(gradient)} for `{name}`, which is {_shown(value)}"
            raise _wrong(op, problem, "a gradient has the shape and the type of its input")
        yield value, gradient
    elif isinstance(gradient, Traced) and not (value is None or isinstance(value, Traced)):
        problem = f"gives an array for `{name}`, which is {_shown(value)}"
        raise _wrong(op, problem, "give None for it, and check the order")


def _shown(value: Any) -> str:
    if isinstance(value, Traced):
        return f"{value.dtype!r} of shape {tuple(map(example, value.shape))}"
    return f"a value of type {value.__class__.__name__}"


def _wrong(op: Body, problem: str, hint: str) -> Error:
    assert op.rule is not None
    message = f"the backward of `{op.function.__name__}` {problem}"
    return Error(message, hint, definition_site(op.rule))


class Composition:
    """Runs a body that has no backward again, and then goes back through the ops that it called."""

    def __init__(self, tracer: Tracer, op: Body, name: str) -> None:
        self._tracer, self._op, self._name = tracer, op, name
        self._active: set[Storage] = set()  # those that depend on a wanted input
        self._gradients: dict[Storage, Traced] = {}  # each with the shape of the whole storage

    def pull_back(
        self,
        structure: Structure,
        leaves: list[Any],
        gradients: Sequence[Traced | None],
        wanted: list[Traced],
    ) -> Pairs:
        tracer = self._tracer
        first_step, first_call = len(tracer.steps), len(tracer.calls)
        was_differentiating, tracer.is_differentiating = tracer.is_differentiating, True
        # A view's place in a gradient can be found only if its storage is contiguous too.
        inputs = [linear.contiguous(x) if any(x is y for y in wanted) else x for x in leaves]
        result = tracer.call(self._op, *trees.unflatten(structure, inputs))
        events = _events(tracer.steps, first_step, tracer.calls[first_call:])
        tracer.is_differentiating = was_differentiating

        self._active = {x.storage for x in wanted}
        for event in events:
            if any(map(self._is_active, self._arrays_read(event))):
                self._active |= self._written(event)
        results = [x for x in trees.flatten(result)[0] if trees.is_any_array(x)]
        for array, gradient in zip(results, gradients, strict=True):
            if gradient is not None and isinstance(array, Traced) and self._is_active(array):
                self._accumulate(array, gradient)
        overwritten: set[Storage] = set()
        for event in reversed(events):
            written = self._written(event)
            if not written.isdisjoint(self._gradients):
                self._go_back_through(event, written, overwritten)
            overwritten |= written
        return [(x, self._gradients[x.storage]) for x in wanted if x.storage in self._gradients]

    def _is_active(self, array: Traced) -> bool:
        is_real = has_gradient(array.layout.element) or not array.is_whole
        return is_real and array.storage in self._active and not array.is_stopped

    def _arrays_read(self, event: Step | Call) -> list[Traced]:
        if isinstance(event, Call):
            return _arrays_in((event.args, event.keywords))
        return [x for x in event.leaves if isinstance(x, Traced) and x.storage in event.reads]

    def _written(self, event: Step | Call) -> set[Storage]:
        if isinstance(event, Step):
            return set(event.writes)
        steps = [self._tracer.steps[number] for number in event.steps]
        return {x.storage for x in _arrays_in(event.result)}.union(*(x.writes for x in steps))

    def _go_back_through(
        self, event: Step | Call, written: set[Storage], overwritten: set[Storage]
    ) -> None:
        if isinstance(event, Step):
            raise self._lacks_backward(f"launches `{event.kernel.__name__}`", event)
        inputs, results = self._arrays_read(event), _arrays_in(event.result)
        changed = [x for x in inputs if x.storage in written]
        if changed or any(x.storage in overwritten for x in (*inputs, *results)):
            what = f"writes in place what `{event.op.function.__name__}` takes or gives"
            raise self._lacks_backward(what, None)
        gradients = [self._gradient_of(x) for x in results]
        for array, gradient in by_rule(self._tracer, event, gradients, self._is_wanted):
            self._accumulate(array, gradient)

    def _is_wanted(self, array: Traced) -> bool:
        return has_gradient(array.layout.element) and self._is_active(array)

    def _gradient_of(self, array: Traced) -> Traced | None:
        whole = self._gradients.get(array.storage)
        if whole is None or array.is_whole:
            return whole
        return linear.contiguous(whole).view_of(array.layout, array.offset)

    def _accumulate(self, array: Traced, gradient: Traced) -> None:
        storage = array.storage
        element, shape, _ = storage.layout
        if array.layout.element != element:
            raise self._lacks_backward("views an array as another type", None)
        if array.is_whole:
            part = gradient
        elif array.is_contiguous and array.size == storage.layout.size:
            part = linear.contiguous(gradient).view_of(dense(element, shape))
        else:
            part = linear.EMBEDDED(gradient, shape, array.offset, array.strides)
        earlier = self._gradients.get(storage)
        self._gradients[storage] = part if earlier is None else linear.ADDED(earlier, part)

    def _lacks_backward(self, reason: str, step: Step | None) -> Error:
        name = self._name
        hint = f"give it one with @{name}.backward, or pass its inputs through px.stop_gradient"
        if self._op.is_library:
            hint = "call it from an op of your own that has a backward"
        elif not name.isidentifier():
            hint = "for a higher derivative, let the backward call only ops that have one"
        site = step.site if step else definition_site(self._op.function)
        return Error(f"`{name}` has no backward, and {reason}, so it has no gradient", hint, site)


def _arrays_in(value: Any) -> list[Traced]:
    return [x for x in trees.flatten(value)[0] if isinstance(x, Traced)]


def _events(steps: list[Step], first: int, calls: list[Call]) -> list[Step | Call]:
    """In order, with each call in place of its steps."""
    events: list[Step | Call] = []
    for call in calls:
        events += [*steps[first : call.steps.start], call]
        first = call.steps.stop
    return [*events, *steps[first:]]
