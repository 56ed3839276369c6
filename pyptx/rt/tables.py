"""`rt.callables`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyptx as px
from pyptx.lang import rays

Function = Callable[..., Any]
_Call = tuple[tuple[Function, ...], tuple[object, ...], dict[str, object]]


def _dispatch(index: px.u32, call: _Call) -> object:
    functions, args, keywords = call
    for number in px.unroll(range(len(functions) - 1)):
        if index == number:
            return functions[number](*args, **keywords)
    return functions[-1](*args, **keywords)


@dataclass(frozen=True)
class Callables:
    _functions: px.Const[tuple[Function, ...]]
    _role: px.Const[str]

    def __len__(self) -> int:
        return len(self._functions)

    def __getitem__(self, index: int) -> Function:
        def call(*args: object, **keywords: object) -> object:
            place, given = index + len(self) * (index < 0), (self._functions, args, keywords)
            return rays.call_table(_dispatch, place, len(self), self._role, given)

        return call


def callables(*functions: Function, continuation: bool = False) -> Callables:
    """A table that a kernel calls at a run-time index, as `table[i](...)`.

    The functions cannot change their arguments. Only with `continuation` may they trace rays.
    """
    if not functions or not all(map(callable, functions)):
        raise TypeError("rt.callables takes one or more functions, as in rt.callables(f, g)")
    return Callables(functions, rays.CONTINUATION if continuation else rays.DIRECT)
