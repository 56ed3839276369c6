"""A kernel's parameters on the host: binding a call to them, and reading their annotations."""

from __future__ import annotations

import inspect
from types import FunctionType
from typing import Any

from pyptx.abi.annotations import annotations_of, evaluate_annotation, signature_of
from pyptx.capture.dependencies import ATTRIBUTE_GUARD, ITEM_GUARD, Guard
from pyptx.capture.reads import annotation_of
from pyptx.errors import CompileError, LaunchError
from pyptx.runtime.jit.reflection import Receiver, Reflection, reflect


def is_method(function: FunctionType) -> bool:
    """Whether it was defined in a class, with `self` first."""
    owner = function.__qualname__.rpartition(".")[0]
    code = function.__code__
    takes_self = code.co_argcount > 0 and code.co_varnames[0] == "self"
    return takes_self and bool(owner) and not owner.endswith("<locals>")


class Parameters:
    def __init__(self, function: FunctionType, namespace: dict[str, Any]) -> None:
        """`namespace` has the locals around the definition, for postponed annotations."""
        self.code = code = function.__code__
        self._function = function
        self.namespace = namespace
        count = code.co_argcount + code.co_kwonlyargcount
        self._has_rest = bool(code.co_flags & inspect.CO_VARARGS)
        self.names = code.co_varnames[: count + self._has_rest]
        # The number of positional arguments that need no binding.
        self.plain_count = -1 if self._has_rest or code.co_kwonlyargcount else count
        self._annotations: list[Any] | None = None

    def annotation(self, name: str) -> Any:
        written = annotations_of(self._function).get(name)
        if written is None and name == self.names[0] and is_method(self._function):
            return Receiver(self._function)
        annotation = evaluate_annotation(written, self._function.__globals__ | self.namespace)
        if isinstance(annotation, str) and isinstance(
            annotation := annotation_of(self._function, name), str
        ):
            hint = "make its names importable where the kernel is defined, or remove the annotation"
            raise CompileError(
                f"cannot evaluate the annotation `{annotation}` of parameter `{name}`", hint
            )
        return annotation

    def bind(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """One value for each of `names`."""
        if self.code.co_flags & inspect.CO_VARKEYWORDS:
            raise CompileError("a kernel cannot have a `**` parameter", "name each parameter")
        if len(args) == self.plain_count and not keywords:
            return args
        if (values := self._bind_plainly(args, keywords)) is not None:
            return values
        try:
            bound = signature_of(self._function, follow_wrapped=False).bind(*args, **keywords)
        except TypeError as error:
            name = self._function.__name__
            raise LaunchError(
                f"{name}(): {error}", f"its parameters are ({', '.join(self.names)})"
            ) from None
        bound.apply_defaults()
        return tuple(bound.arguments[name] for name in self.names)

    def _bind_plainly(
        self, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, ...] | None:
        """The usual case, much faster than `inspect`; None for any other, and for mistakes."""
        missing, defaults = self.names[len(args) :], self._function.__defaults__ or ()
        if (
            len(args) > self.plain_count
            or self.code.co_posonlyargcount
            or not keywords.keys() <= set(missing)
        ):
            return None
        given = dict(zip(reversed(self.names), reversed(defaults), strict=False)) | keywords
        return (*args, *(given[name] for name in missing)) if given.keys() >= set(missing) else None

    def guards_for_defaults(self) -> list[Guard]:
        function = self._function
        by_name = function.__kwdefaults__
        return [
            Guard(ATTRIBUTE_GUARD, function, "__defaults__", function.__defaults__),
            Guard(ATTRIBUTE_GUARD, function, "__kwdefaults__", by_name),
            *(Guard(ITEM_GUARD, by_name, name, value) for name, value in (by_name or {}).items()),
        ]

    def reflect(self, values: tuple[Any, ...], accepts_types: bool = False) -> Reflection:
        if self._annotations is None:
            named = self.names[: len(self.names) - self._has_rest]
            self._annotations = [
                *map(self.annotation, named),
                *[None] * (len(self.names) - len(named)),
            ]
        return reflect(values, self._annotations, self.names, accepts_types)
