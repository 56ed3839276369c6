"""What `px.grad` and its kin mean on the host. Each is an op that takes a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, cast

from pyptx.abi.elements import has_floats
from pyptx.abi.layout import dense
from pyptx.abi.types import f32, f64
from pyptx.errors import Error, counted
from pyptx.runtime.launch.autograd import has_gradient
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.derivatives import forward, reverse
from pyptx.runtime.ops.derivatives.events import arrays_in
from pyptx.runtime.ops.derivatives.rules import shown
from pyptx.runtime.ops.derivatives.stopping import stop_gradient
from pyptx.runtime.ops.op import Op, operation_of
from pyptx.runtime.ops.operation import Operation
from pyptx.runtime.ops.trace import Checkpoint
from pyptx.runtime.ops.traced import Traced
from pyptx.runtime.ops.tracer import Tracer
from pyptx.runtime.support.callers import call_site
from pyptx.runtime.support.tracing import current_tracer
from pyptx.runtime.symbolic.symbols import pinned

__all__ = [
    "call_and_keep",
    "call_checkpointed",
    "differentiate",
    "jvp",
    "pull_back",
    "stop_gradient",
]

Function = Callable[..., Any]


def _tracer() -> Tracer:
    return cast(Tracer, current_tracer.get())


def _as_op(name: str) -> Callable[[Function], Function]:
    def make(body: Function) -> Function:
        operation = Operation(cast(FunctionType, body))
        operation.__name__ = name

        def call(function: Function, *args: Any) -> Any:
            if not callable(function):
                raise Error(f"px.{name} cannot take {function!r}", "pass a function", call_site())
            if current_tracer.get():  # the function may capture the same arrays, as constants
                args = trees.mapped(args, lambda x: x.copy() if isinstance(x, Traced) else x)
            return operation.entry(function, *args)

        return call

    return make


def _run(function: Function, args: Sequence[Any], named: dict[str, Any]) -> Any:
    tracer = _tracer()
    if isinstance(function, Op):
        return tracer.call(operation_of(function), tuple(args), named)
    return tracer.run(function, *args, **named)


def _with_arrays(value: Any, others: Any) -> Any:
    """A float that is differentiated becomes an array without axes, of its neighbours' type."""
    elements = [x.layout.element for x in arrays_in(others) if has_gradient(x.layout.element)]
    element = f64 if f64 in elements or not elements else f32

    def as_array(leaf: Any) -> Any:
        if not isinstance(leaf, float):
            return leaf
        array = _tracer().empty(dense(element, ()))
        _tracer().assign(array, leaf)
        return array

    return trees.mapped(value, as_array)


def _is_differentiable(leaf: Any) -> bool:
    return isinstance(leaf, Traced) and has_floats(leaf.layout.element)


def _go_back(
    call: Callable[[Any], Any], primals: Any, seeds: reverse.Seeds, others: Any = ()
) -> tuple[Any, Any]:
    """The result of `call(primals)`, and their gradients. Those of anything but floats are None."""
    leaves, structure = trees.flatten(primals)
    rest, rest_structure = trees.flatten(others)
    wanted = [place for place, x in enumerate(leaves) if _is_differentiable(x)]

    def run(given: list[Any]) -> Any:
        own, other = given[: len(leaves)], given[len(leaves) :]
        return call((trees.unflatten(structure, own), trees.unflatten(rest_structure, other)))

    result, found = reverse.pull_back(_tracer(), run, [*leaves, *rest], wanted, seeds)
    gradients = dict(zip(wanted, found, strict=True))
    return result, trees.unflatten(structure, map(gradients.get, range(len(leaves))))


def _places(argnums: Any, count: int) -> list[int]:
    given = [pinned(x) for x in (argnums if isinstance(argnums, (tuple, list)) else [argnums])]
    are_valid = all(isinstance(x, int) and -count <= x < count for x in given)
    if not are_valid or len({x % count for x in given}) < len(given):
        problem = f"`argnums` cannot be {given}, for {counted(count, 'positional argument')}"
        raise Error(problem, "name each argument once, counting from 0", call_site())
    return [x % count for x in given]


@_as_op("grad")
def differentiate(
    function: Function,
    argnums: Any,
    has_aux: bool,
    with_value: bool,
    args: tuple[Any, ...],
    named: dict[str, Any],
) -> Any:
    places = _places(argnums, len(args))
    primals = {place: _with_arrays(args[place], args) for place in places}
    for place, value in primals.items():
        if not any(map(_is_differentiable, trees.flatten(value)[0])):
            problem = f"there is no gradient by argument {place}, which is {shown(value)}"
            raise Error(problem, "pass floats, or choose another with `argnums`", call_site())
    others = [None if place in primals else x for place, x in enumerate(args)], named

    def call(given: Any) -> Any:
        own, (rest, keywords) = given
        return _run(function, [own.get(place, x) for place, x in enumerate(rest)], keywords)

    def seeds(result: Any) -> list[tuple[Traced, Traced]]:
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise Error(
                f"with `has_aux`, the result cannot be {shown(result)}",
                "return a pair",
                call_site(),
            )
        loss = result[0] if has_aux else result
        if not (isinstance(loss, Traced) and has_gradient(loss.layout.element) and loss.size == 1):
            hint = "return an array of one float, which a kernel has written; or use px.vjp"
            if isinstance(loss, tuple):
                hint = "if it is the loss and more, pass has_aux=True"
            raise Error(f"there is no gradient of {shown(loss)}", hint, call_site())
        _tracer().assign(one := _tracer().empty(dense(loss.layout.element, loss.shape)), 1)
        return [(loss, one)]

    result, found = _go_back(call, primals, seeds, others)
    gradients = tuple(found.values())
    gradient = gradients if isinstance(argnums, (tuple, list)) else gradients[0]
    if with_value:
        return result, gradient
    return (gradient, result[1]) if has_aux else gradient


def _paired(values: Any, derivatives: Any, what: str) -> list[tuple[Traced, Traced]]:
    """Each array of floats in `values`, with the derivative that the user gave for it, if any."""
    if (items := trees.children(values)) is not None and derivatives is not None:
        parts = trees.children(derivatives)
        if isinstance(values, dict) and isinstance(derivatives, dict):
            parts = [derivatives.get(key) for key in values]
        if parts is not None and len(parts) == len(items):
            return [x for pair in zip(items, parts, strict=True) for x in _paired(*pair, what)]
    elif derivatives is None or not _is_differentiable(values):
        return []
    elif isinstance(derivatives, (int, float)) and values.size == 1:
        _tracer().assign(
            array := _tracer().empty(dense(values.layout.element, values.shape)), derivatives
        )
        return [(values, array)]
    elif isinstance(derivatives, Traced):
        if derivatives.dtype == values.dtype and derivatives.shape == values.shape:
            return [(values, derivatives)]
    problem = f"{what} is {shown(derivatives)}, which does not match {shown(values)}"
    raise Error(problem, "give it the same structure, shapes and types", call_site())


@_as_op("vjp")
def _call_on_copies(function: Function, primals: tuple[Any, ...]) -> tuple[Any, Any]:
    def copies() -> Any:
        given = _with_arrays(primals, primals)
        return trees.mapped(given, lambda x: x.copy() if isinstance(x, Traced) else x)

    return _run(function, copies(), {}), copies()


def call_and_keep(function: Function, primals: Sequence[Any]) -> tuple[Any, Function, Any]:
    result, kept = _call_on_copies(function, primals)
    return result, function, kept


@_as_op("vjp")
def pull_back(function: Function, primals: tuple[Any, ...], gradient: Any) -> Any:
    seeds = partial(_paired, derivatives=gradient, what="this gradient")
    return _go_back(lambda given: _run(function, given[0], {}), primals, seeds)[1]


@_as_op("jvp")
def jvp(function: Function, primals: Any, tangents: Any) -> tuple[Any, Any]:
    if not all(isinstance(x, (tuple, list)) for x in (primals, tangents)):
        raise Error("px.jvp needs two tuples", "write px.jvp(f, (x, y), (dx, dy))", call_site())
    primals = trees.mapped(_with_arrays(primals, primals), _own_view)
    given = {id(x): tangent for x, tangent in _paired(primals, tangents, "a tangent")}
    leaves, structure = trees.flatten(primals)
    by_place = {place: given[id(x)] for place, x in enumerate(leaves) if id(x) in given}

    def run(own: list[Any]) -> Any:
        return _run(function, trees.unflatten(structure, own), {})

    return forward.push_forward(_tracer(), run, leaves, by_place)


def _own_view(leaf: Any) -> Any:
    return leaf.view_of(leaf.layout) if isinstance(leaf, Traced) else leaf


def call_checkpointed(function: Function, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    if not (tracer := _tracer()):
        return function(*args, **named)
    first = len(tracer.events)
    result = _run(function, args, named)
    if tracer.is_differentiating:
        tracer.events[first:] = [Checkpoint(tracer.events[first:])]
    return result
