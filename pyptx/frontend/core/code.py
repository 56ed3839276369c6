"""A function's source, as the compiler needs it."""

from __future__ import annotations

from types import FunctionType
from typing import NamedTuple

from pyptx.capture.origins import is_builtin_to_pyptx, is_in_ray_library
from pyptx.capture.source import Definition, find_definition
from pyptx.frontend.core.scope import Scope, scope_of


class Code(NamedTuple):
    definition: Definition
    scope: Scope
    function: FunctionType  # the outermost one, which has the globals and the closure
    is_library: bool  # errors in it are reported at the user's call

    @property
    def name(self) -> str:
        return getattr(self.definition.node, "name", "<lambda>")


def code_of(function: FunctionType) -> Code:
    definition = find_definition(function)
    is_library = is_builtin_to_pyptx(function) or is_in_ray_library(function)
    return Code(definition, scope_of(definition.node), function, is_library)
