"""A bare launch as an op, which is how it gets into a framework's graph."""

from __future__ import annotations

from functools import cache
from types import FunctionType
from typing import Any, cast

from pyptx.runtime.ops.operation import Operation
from pyptx.runtime.support.geometry import covering, geometry
from pyptx.runtime.support.tracing import Shape, current_tracer


class _Launch(Operation):
    def __init__(self, kernel: Any) -> None:
        def launch(settings: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
            if settings is None:
                kernel(*args, **keywords)
                return
            is_over, numbers = settings
            shape = Shape(covering if is_over else geometry, tuple(numbers))
            cast(Any, current_tracer.get()).launch(kernel, shape, *args, **keywords)

        super().__init__(cast(FunctionType, launch))
        self.__name__, self._kernel = kernel.__name__, kernel
        self.is_library = True  # like the library's calls, it loses gradients with a warning

    def __reduce__(self) -> tuple[Any, ...]:
        return operation_for, (self._kernel,)


@cache
def operation_for(kernel: Any) -> Operation:
    return _Launch(kernel)
