"""A copy of an array, maybe of another type, as an op with a backward."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

from pyptx.abi.layout import dense
from pyptx.capture.dependencies import Guard
from pyptx.runtime.ops import moving, trees
from pyptx.runtime.ops.traced import Traced


class Builtin(NamedTuple):
    function: Any
    rule: Any
    is_library: bool = False
    is_backward: bool = False

    def guards(self) -> list[Guard]:
        return []

    def __call__(self, array: Traced, *rest: Any) -> Traced:
        return cast(Traced, array.storage.tracer.call(self, (array, *rest), {}))


def _convert(array: Traced, element: trees.Fixed) -> Traced:
    tracer = array.storage.tracer
    result: Traced = tracer.empty(dense(element.value, array.shape))
    with tracer.launching():
        moving.copy(result, array)
    return result


def _convert_back(gradient: Traced, _: Traced, array: Traced, element: trees.Fixed) -> Any:
    is_same = array.layout.element == element.value
    return gradient if is_same else CONVERTED(gradient, trees.Fixed(array.layout.element)), None


CONVERTED = Builtin(_convert, _convert_back)
