"""The arrays that hold derivatives. A storage's *shadow* has its elements in the same order."""

from __future__ import annotations

from typing import Any

from pyptx.abi.elements import Struct, shadow_element
from pyptx.abi.layout import Layout, dense
from pyptx.abi.signature import SHADOW_COPIES
from pyptx.errors import Error
from pyptx.lang import atomic
from pyptx.lang.threads import global_idx
from pyptx.runtime.arrays.transfer import index_of
from pyptx.runtime.launch.kernel import own_kernel
from pyptx.runtime.ops import moving
from pyptx.runtime.ops.traced import Storage, Traced
from pyptx.runtime.ops.tracer import Tracer


@own_kernel
def _add_in_order(total: Any, part: Any) -> None:
    if (i := global_idx.x) < len(total):
        total[i] += part[i]


@own_kernel
def _add_anywhere(total: Any, part: Any) -> None:
    if global_idx.x < total.size:
        index = index_of(global_idx.x, total.shape)
        atomic.add(total, index, part[index])


@own_kernel
def _add_rows(total: Any, rows: Any) -> None:
    if (i := global_idx.x) < len(total):
        total[i] += sum(rows[k, i] for k in range(SHADOW_COPIES))


def zeros_like(tracer: Tracer, array: Traced) -> Traced:
    tracer.clear(zeros := tracer.empty(dense(array.layout.element, array.shape)))
    return zeros


class Copies:
    """They stand for a contiguous array's shadow in one launch, whose blocks spread over them."""

    def __init__(self, tracer: Tracer, model: Traced) -> None:
        element = shadow_element(model.layout.element)
        self.array = tracer.empty(dense(element, (SHADOW_COPIES, model.size)))
        tracer.clear(self.array)

    def add_to(self, shadow: Traced) -> None:
        _add_rows.over(shadow.size)(shadow.reshape(shadow.size), self.array)


class Shadows:
    """A derivative that is given for a whole storage is used as it is, until it has to change."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._given: dict[Storage, Traced] = {}  # of the storage's own shape and type
        self._own: dict[Storage, Traced] = {}  # flat

    def __contains__(self, storage: Storage) -> bool:
        return storage in self._given or storage in self._own

    def drop(self, storage: Storage) -> None:
        self._given.pop(storage, None)
        self._own.pop(storage, None)

    def is_borrowed(self, storage: Storage) -> bool:
        return storage in self._given

    def of(self, array: Traced, to_write: bool) -> Traced:
        """The view of the shadow that matches `array`. One is made if there is none."""
        storage, element = array.storage, shadow_element(array.layout.element)
        given = self._given.get(storage)
        can_borrow = given is not None and given.layout.element == element and given.is_contiguous
        if given is not None and can_borrow and storage.layout.is_contiguous and not to_write:
            return self._view(given.writable(), array.layout, array.offset).passed_as(array.passing)
        if storage not in self._own:
            self._make(array)
        if self._own[storage].layout.element != element:
            problem = "there is no gradient through an array that is used as two types"
            raise Error(problem, "convert it with a kernel, or use px.stop_gradient")
        return self._view(self._own[storage], array.layout, array.offset).passed_as(array.passing)

    def _make(self, array: Traced) -> None:
        storage, element = array.storage, array.layout.element
        count = storage.layout.nbytes // element.itemsize
        own = self._own[storage] = self._tracer.empty(dense(shadow_element(element), (count,)))
        if (given := self._given.pop(storage, None)) is None:
            self._tracer.clear(own)
            return
        with self._tracer.launching():
            moving.copy(self._view(own, storage.layout, 0), given)

    @staticmethod
    def _view(whole: Traced, layout: Layout, offset: int) -> Traced:
        element = whole.layout.element
        ratio = element.itemsize // layout.element.itemsize
        strides = tuple(stride * ratio for stride in layout.strides)
        return whole.view_of(Layout(element, layout.shape, strides), offset * ratio)

    def add(self, array: Traced, derivative: Traced) -> None:
        """`derivative` has the shape and the type of `array`."""
        storage, element = array.storage, array.layout.element
        if storage not in self and array.is_whole:
            self._given[storage] = derivative
            return
        is_first, total = storage not in self, self.of(array, to_write=True)
        with self._tracer.launching():
            if isinstance(element, Struct) and is_first:
                moving.copy(total, derivative)
            elif total.is_contiguous and derivative.is_contiguous:
                size = total.size
                _add_in_order.over(size)(total.reshape(size), derivative.reshape(size))
            else:
                _add_anywhere.over(total.size)(total, derivative)

    def value(self, array: Traced) -> Traced | None:
        """The derivative of `array`, in its own type; None for zeros."""
        if array.storage not in self:
            return None
        if array.is_whole and array.storage in self._given:
            return self._given[array.storage]
        found, element = self.of(array, to_write=False), array.layout.element
        return found if found.layout.element == element else self._tracer.converted(found, element)

    def value_or_zeros(self, array: Traced) -> Traced:
        found = self.value(array)
        return zeros_like(self._tracer, array) if found is None else found
