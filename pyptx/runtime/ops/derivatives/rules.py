"""An op's gradient, by the backward that it was given."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyptx.abi.annotations import signature_of
from pyptx.errors import Error, counted
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.derivatives.shadows import zeros_like
from pyptx.runtime.ops.trace import Body, Call
from pyptx.runtime.ops.traced import Traced
from pyptx.runtime.ops.tracer import Tracer
from pyptx.runtime.support.callers import definition_site
from pyptx.runtime.symbolic.symbols import example

Pairs = list[tuple[Traced, Traced]]  # an input, and a part of its gradient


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
                f"gives {shown(gradient)} for `{name}`, which has {counted(len(items), 'item')}"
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
            problem = f"gives {shown(gradient)} for `{name}`, which is {shown(value)}"
            raise _wrong(op, problem, "a gradient has the shape and the type of its input")
        yield value, gradient
    elif isinstance(gradient, Traced) and not (value is None or isinstance(value, Traced)):
        problem = f"gives an array for `{name}`, which is {shown(value)}"
        raise _wrong(op, problem, "give None for it, and check the order")


def shown(value: Any) -> str:
    if isinstance(value, Traced):
        return f"{value.dtype!r} of shape {tuple(map(example, value.shape))}"
    return f"a value of type {value.__class__.__name__}"


def _wrong(op: Body, problem: str, hint: str) -> Error:
    assert op.rule is not None
    message = f"the backward of `{op.function.__name__}` {problem}"
    return Error(message, hint, definition_site(op.rule))
