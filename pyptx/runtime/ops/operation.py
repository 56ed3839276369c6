"""The inside of an op: its function, and all that has been learnt about it."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable
from importlib import import_module
from types import FunctionType
from typing import Any, cast

from pyptx.capture.dependencies import ATTRIBUTE_GUARD, Guard
from pyptx.capture.origins import is_in_kernel_library, is_in_runtime
from pyptx.errors import Error, locate
from pyptx.runtime.launch.native.plans import Plans
from pyptx.runtime.ops import eager
from pyptx.runtime.ops.sites import Site
from pyptx.runtime.ops.traces import Traces
from pyptx.runtime.support import pytorch
from pyptx.runtime.support.callers import raise_site
from pyptx.runtime.support.tracing import current_tracer


class Operation:
    def __init__(self, function: FunctionType, autocast: Any = False) -> None:
        self.function, self.autocast = function, autocast
        self.__name__ = function.__name__
        self.rule: FunctionType | None = None
        self.is_library = is_in_kernel_library(function)
        self.is_backward = False
        self.traces = Traces(self)
        self.plans = Plans()
        self.sites: dict[object, Site] = {}
        self.entry: Callable[..., Any] = self._call_in_python

    def _call_in_python(self, /, *args: Any, **keywords: Any) -> Any:
        if pytorch.is_dynamo_tracing():
            return pytorch.Hooks.call_in_dynamo(self, args, keywords)
        if pytorch.is_dynamo_waiting():
            return pytorch.outside_dynamo(self._call_in_python, *args, **keywords)
        if tracer := current_tracer.get():
            return cast(Any, tracer).call(self, args, keywords)
        try:
            result = eager.call(self, args, keywords)
        except Error as error:
            locate(error, raise_site(error))
            raise
        if self.plans and self.entry == self._call_in_python:
            self.entry = self.plans.launcher(self._call_in_python)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        """Only by the name of its op: this is for exported programs."""
        name = self.function.__module__, self.function.__qualname__
        if _imported(*name) is not self:
            raise pickle.PicklingError(f"{self.__name__} cannot be imported")
        return _imported, name

    def guards(self) -> list[Guard]:
        if self.is_library or is_in_runtime(self.function):
            return []
        return [Guard(ATTRIBUTE_GUARD, self, "rule", self.rule)]

    def derive(
        self, function: Callable[..., Any], name: str, is_backward: bool = False
    ) -> Operation:
        """Another form of this op, which pyptx has written."""
        made = Operation(cast(FunctionType, function))
        made.__name__, made.is_backward = name, is_backward or self.is_backward
        return made


def _imported(module: str, qualified_name: str) -> Any:
    return functools.reduce(getattr, qualified_name.split("."), import_module(module))._operation
