"""The table of functions that the front end translates by a rule, instead of by their source."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pyptx.errors import CompileError
from pyptx.frontend.core.values import Value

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


# The methods of values that have no class of the user's, by the kind of value and the name.
METHODS: defaultdict[str, dict[str, object]] = defaultdict(dict)


def method(kind: str, name: str) -> Callable[[R], R]:
    """Register a rule as a method. It gets the context, the receiver and the arguments."""

    def register(translate: R) -> R:
        METHODS[kind][name] = translate
        return rule(translate, takes_optionals=True)(translate)

    return register
