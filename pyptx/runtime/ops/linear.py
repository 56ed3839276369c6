"""The few ops that gradients are put together with. Each one's backward is one of them."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

from pyptx.abi.layout import Layout, dense
from pyptx.capture.dependencies import Guard
from pyptx.lang.threads import global_idx
from pyptx.runtime.launch.kernel import own_kernel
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


def contiguous(array: Traced) -> Traced:
    return array if array.is_contiguous else cast(Traced, array.copy())


@own_kernel
def _add_elements(a: Any, b: Any, total: Any) -> None:
    if (i := global_idx.x) < len(total):
        total[i] = a[i] + b[i]


def _add(a: Traced, b: Traced) -> Traced:
    total: Traced = a.storage.tracer.empty(dense(a.layout.element, a.shape))
    _add_elements.over(total.size)(*(contiguous(x).reshape(total.size) for x in (a, b, total)))
    return total


ADDED = Builtin(_add, lambda gradient, total, a, b: (gradient, gradient))


def _embed(part: Traced, shape: tuple[int, ...], offset: int, strides: tuple[int, ...]) -> Traced:
    """Zeros of `shape`, with `part` in the view that `offset` and `strides` describe."""
    tracer, element = part.storage.tracer, part.layout.element
    whole: Traced = tracer.empty(dense(element, shape))
    moving.clear(whole)
    moving.copy(whole.view_of(Layout(element, part.shape, strides), offset), part)
    return whole


def _extract(
    gradient: Traced, _: Traced, part: Traced, shape: Any, offset: int, strides: tuple[int, ...]
) -> Any:
    view = contiguous(gradient).view_of(part.layout._replace(strides=strides), offset)
    return view, None, None, None


EMBEDDED = Builtin(_embed, _extract)
