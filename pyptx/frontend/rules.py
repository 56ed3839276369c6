"""The table of functions that the front end translates by a rule, instead of by their source."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pyptx.errors import CompileError
from pyptx.frontend.values import Value

Rule = Callable[..., Value | None]  # takes the context, then the call's arguments
R = TypeVar("R", bound=Rule)

_RULES: dict[int, tuple[object, Rule]] = {}  # by identity: not every callable can be hashed


TAKE_OPTIONALS: set[Rule] = set()  # the others are given only values that are surely there


def rule(*functions: object, takes_optionals: bool = False) -> Callable[[R], R]:
    def register(translate: R) -> R:
        if takes_optionals:
            TAKE_OPTIONALS.add(translate)
        _RULES.update({id(function): (function, translate) for function in functions})
        return translate

    return register


def rule_for(function: object) -> Rule | None:
    entry = _RULES.get(id(function))
    return entry[1] if entry else None


_signature = cache(inspect.signature)


def check_arguments(translate: Rule, name: str, args: list[Any], keywords: dict[str, Any]) -> None:
    try:
        _signature(translate).bind(None, *args, **keywords)
    except TypeError as error:
        raise CompileError(f"{name}(): {error}", "check the arguments of the call") from None
