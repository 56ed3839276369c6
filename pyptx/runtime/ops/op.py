"""`@px.op`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

from pyptx.abi.types import ir_type, scalar_type
from pyptx.capture.source import remember_sources
from pyptx.errors import Error
from pyptx.runtime.ops.operation import Operation
from pyptx.runtime.support.callers import call_site
from pyptx.runtime.support.pytorch import Hooks

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


class Op(Generic[P, R]):
    """Host code that makes arrays and launches kernels. `@px.op` makes one."""

    __name__: str

    def __init__(self, function: Callable[P, R], autocast: Any = False) -> None:
        body = _checked(function, "@px.op")
        functools.update_wrapper(self, body)
        self._operation = Operation(body, autocast)
        owner = body.__qualname__.rpartition(".")[0]
        is_in_class = bool(owner) and not owner.endswith("<locals>")
        self._is_method = is_in_class and not isinstance(function, staticmethod)

    def __call__(self, /, *args: P.args, **keywords: P.kwargs) -> R:
        return self._operation.entry(*args, **keywords)  # type: ignore[no-any-return]

    def _call_in_dynamo(self, /, *args: Any, **keywords: Any) -> Any:
        return Hooks.call_in_dynamo(self._operation, args, keywords)

    __call__._torchdynamo_inline = _call_in_dynamo  # type: ignore[attr-defined]

    def backward(self, function: F) -> F:
        """Give it a gradient: `function(gradient, result, *inputs)` returns one for each input.

        With several results, `gradient` and `result` have their structure.
        """
        self._operation.rule = _checked(function, "backward")
        return function

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """One that is a method gets its instance as `self`."""
        return (
            functools.partial(cast(Any, self), instance)
            if instance is not None and self._is_method
            else self
        )

    def __reduce__(self) -> Any:
        from pyptx.runtime.jit.pickling import reduce_op

        operation = self._operation
        return reduce_op(self, operation.function, operation.rule, operation.autocast)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._operation.rule = state["rule"]

    def __repr__(self) -> str:
        return f"<op {self._operation.function.__qualname__}>"


def operation_of(op: Op[..., Any]) -> Operation:
    return op._operation


def _checked(function: object, where: str) -> FunctionType:
    if isinstance(function, staticmethod):
        function = function.__func__
    if not isinstance(function, FunctionType):
        hint = "decorate a plain `def` or a lambda that makes arrays and launches kernels"
        raise Error(f"{where} cannot take {function!r}", hint, call_site())
    remember_sources(function)
    return function


@overload
def op(function: Callable[P, R], /) -> Op[P, R]: ...
@overload
def op(*, autocast: Any = False) -> Callable[[Callable[P, R]], Op[P, R]]: ...
@overload
def op(function: Callable[P, R], /, *, autocast: Any) -> Op[P, R]: ...
def op(function: Any = None, /, *, autocast: Any = False) -> Any:
    """Make a host function an operation of PyTorch, JAX, CuPy and NumPy.

    Its body makes arrays, launches kernels and calls other ops. It runs only for a new kind of
    call, on arrays that have no values; later calls repeat its launches without Python.

    Under `torch.autocast`, float tensors are first converted to autocast's own type if `autocast`
    is True, or else to the type that it names.
    """
    scalar = None if isinstance(autocast, bool) else scalar_type(autocast)
    if not (isinstance(autocast, bool) or (scalar and ir_type(scalar).is_float)):
        hint = "use True, or a float type such as px.f32"
        raise Error(f"`autocast` cannot be {autocast!r}", hint, call_site())
    decorate = functools.partial(Op, autocast=scalar or autocast)
    return decorate if function is None else decorate(function)
