"""Derivatives. In a kernel these take plain functions, and on the host ones that launch kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, Protocol, TypeVar, cast

from pyptx.errors import Error
from pyptx.lang.primitive import primitive

T = TypeVar("T")
Function = Callable[..., Any]
Places = int | tuple[int, ...]
RULE = "_pyptx_rule"


class WithRule(Protocol):
    def __call__(self, *args: Any, **keywords: Any) -> Any: ...

    def defjvp(self, rule: T) -> T: ...


class Host:
    """The runtime says here where the host's meanings are. The front end has the kernel's."""

    load: Callable[[], Any]


def grad(function: Function, argnums: Places = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of `function`, whose result is one float.

    `argnums` has the place of an argument, or a tuple of places. With `has_aux`, `function` gives a
    pair, and the new function gives the gradient of its first item, and its second.
    """
    return partial(differentiate, function, argnums, has_aux, False)


def value_and_grad(function: Function, argnums: Places = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function gives the result of `function`, and then the gradient."""
    return partial(differentiate, function, argnums, has_aux, True)


def vjp(function: Function, *primals: Any) -> tuple[Any, Function]:
    """`function(*primals)`, and a function from a gradient of that to a tuple of theirs."""
    result, kept_function, kept = call_and_keep(function, primals)
    return result, partial(pull_back, kept_function, kept)


def jvp(function: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`function(*primals)`, and its derivative as they move along `tangents`."""
    return cast(tuple[Any, Any], Host.load().jvp(function, primals, tangents))


def stop_gradient(value: T) -> T:
    """The same numbers or arrays, through which no gradient flows.

    An op returns its statistics like this: they get no gradient, and its backward can read them.
    """
    return cast(T, Host.load().stop_gradient(value))


def checkpoint(function: Function) -> Function:
    """The same function. A gradient keeps only the arrays it starts from, and reruns it."""
    return partial(call_checkpointed, function)


def custom_jvp(function: Function) -> WithRule:
    """Give a function that kernels call a derivative of your own, which both modes then use.

    `@function.defjvp` marks the rule: `rule(primals, tangents)` gives the result and its tangent,
    which must be linear in `tangents`. Each of the two is a tuple with an item for each parameter.
    """
    if not isinstance(function, FunctionType):
        raise Error(f"@px.custom_jvp cannot take {function!r}", "decorate a plain `def`")

    def defjvp(rule: T) -> T:
        setattr(function, RULE, rule)
        return rule

    vars(function).update({RULE: None, "defjvp": defjvp})
    return cast(WithRule, function)


def differentiate(
    function: Function,
    argnums: Places,
    has_aux: bool,
    with_value: bool,
    /,
    *args: Any,
    **named: Any,
) -> Any:
    return Host.load().differentiate(function, argnums, has_aux, with_value, args, named)


def call_and_keep(function: Function, primals: Sequence[Any]) -> tuple[Any, Function, Any]:
    """The result, and the function and its arguments as they are now."""
    return cast(tuple[Any, Function, Any], Host.load().call_and_keep(function, primals))


def pull_back(function: Function, primals: Sequence[Any], gradient: Any, /) -> tuple[Any, ...]:
    return cast(tuple[Any, ...], Host.load().pull_back(function, primals, gradient))


def call_checkpointed(function: Function, /, *args: Any, **named: Any) -> Any:
    return Host.load().call_checkpointed(function, args, named)


@primitive
def call_with_rule(function: Function, rule: Function | None, primals: Any) -> Any:
    """How the front end calls a function that has a rule, while it is being differentiated."""
