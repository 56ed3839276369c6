"""The checks and conversions that every function here makes.

PyTorch's and CuPy's GPU arrays are launched as they are, and what a call makes for them comes from
the same library. So all its launches follow that library's stream. The library's host code
annotates these as `px.Array` too, and uses only what all three have.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

import numpy as np

import pyptx as px

from .hardware import VECTOR_BYTES
from .indexing import ceil_div, unravel
from .types import ArrayLike, DType, DTypeLike, Shape

T = TypeVar("T")

_COPY_THREADS = 256
# To ask NumPy would import ml_dtypes, which can take longer than compiling a kernel.
_NOT_IN_NUMPY: dict[DType, str] = {
    px.bf16: "bfloat16",
    px.f8e4m3: "float8_e4m3fn",
    px.f8e5m2: "float8_e5m2",
}


@dataclass(frozen=True, eq=False)
class Layout:
    """Equal ones are mostly one object, which makes them cheap keys for a cache of decisions."""

    shape: Shape
    strides: tuple[int, ...]  # in bytes
    dtype: DType  # or a struct's type, which `is_scalar_type` tells apart
    itemsize: int
    is_aligned: bool  # its first element, to 16 bytes
    is_contiguous: bool
    size: int
    low: int  # the bytes that it covers, from its first element
    high: int

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def has_vectors(self, axis: int = -1) -> bool:
        """Whether every run along `axis` is adjacent items that start at 16 bytes."""
        return self._vector_axes[axis]

    @cached_property
    def _vector_axes(self) -> list[bool]:
        pairs = list(zip(self.shape, self.strides, strict=True))
        odd = {
            i
            for i, (n, stride) in enumerate(pairs)
            if n > 1 and (stride < 0 or stride % VECTOR_BYTES)
        }
        return [
            self.is_aligned and odd <= {i} and (n == 1 or stride == self.itemsize)
            for i, (n, stride) in enumerate(pairs)
        ]

    def __str__(self) -> str:
        return f"{self.dtype!r} of shape {self.shape}"


@lru_cache(maxsize=4096, typed=True)
def _layout(
    shape: Shape, strides: tuple[int, ...], in_items: bool, dtype: object, is_aligned: bool
) -> Layout:
    model, size = px.empty(0, dtype, "cpu"), math.prod(shape)
    strides = tuple(stride * (model.itemsize if in_items else 1) for stride in strides)
    reaches = [stride * (n - 1) for n, stride in zip(shape, strides, strict=True)]
    is_contiguous = not size or all(
        n == 1 or strides[i] == model.itemsize * math.prod(shape[i + 1 :])
        for i, n in enumerate(shape)
    )
    low, high = sum(x for x in reaches if x < 0), sum(x for x in reaches if x > 0) + model.itemsize
    facts = is_aligned, is_contiguous, size, low, high if size else low
    return Layout(tuple(shape), strides, model.dtype, model.itemsize, *facts)


_libraries: dict[type, str] = {px.Array: "pyptx"}


def _library_of(cls: type) -> str:
    if cls not in _libraries:
        bases = {"torch": "Tensor", "cupy": "ndarray", "numpy": "ndarray"}
        names = (n for n in bases if issubclass(cls, getattr(sys.modules.get(n), bases[n], ())))
        _libraries[cls] = next(names, "")
    return _libraries[cls]


_gpu = cache(lambda index: px.Device(f"cuda:{index}"))


def _device_of(array: Any) -> px.Device | None:
    """None for data on the host."""
    library = _library_of(type(array))
    if library == "pyptx":
        return array.device  # type: ignore[no-any-return]
    if library == "torch":
        return _gpu(array.get_device()) if array.is_cuda else None
    if library == "cupy":
        return _gpu(array.data.device_id)
    if hasattr(array, "__dlpack_device__"):
        is_on_host = int(array.__dlpack_device__()[0]) in (1, 3)  # pageable or pinned
    else:
        is_on_host = not hasattr(array, "__cuda_array_interface__")
    return None if is_on_host else px.asarray(array).device


def _locate(array: Any) -> tuple[Layout, int]:
    """The layout, and the address."""
    library = _library_of(type(array))
    if library == "torch":
        strides, address = array.stride(), array.data_ptr()
    elif library == "pyptx":
        strides, address = array.strides, array.address
    else:
        strides, address = array.strides, array.data.ptr if library == "cupy" else array.ctypes.data
    return _layout(
        array.shape, strides, library == "torch", array.dtype, not address % VECTOR_BYTES
    ), address


def layout_of(array: px.Array) -> Layout:
    return _locate(array)[0]


def permuted(array: Any, *axes: int) -> px.Array:
    is_tensor = _library_of(type(array)) == "torch"
    view: px.Array = array.permute(*axes) if is_tensor else array.transpose(*axes)
    return view


def interned(constant: T) -> T:
    """One object for equal ones. A launch is fast only if each constant is the same object."""
    return constant


if not TYPE_CHECKING:  # to a type checker, the cache would hide that the type is kept
    interned = lru_cache(maxsize=4096, typed=True)(interned)


def is_integer(value: object, low: int, end: int) -> bool:
    return hasattr(value, "__index__") and low <= operator.index(value) < end


def is_array(value: object) -> TypeGuard[ArrayLike]:
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


@px.kernel
def copy_kernel(target: px.Array, source: px.Array) -> None:
    """A thread copies one element, so any strides will do. Neighbours follow C order."""
    if px.global_idx.x < target.size:
        index = unravel(px.global_idx.x, target.shape)
        target[index] = source[index]


def copy(target: px.Array, source: px.Array) -> None:
    copy_kernel[ceil_div(layout_of(target).size, _COPY_THREADS), _COPY_THREADS](target, source)


class Call:
    """The arrays of one call. `arrays` are the inputs, on one device. None stays None."""

    def __init__(self, name: str, *inputs: ArrayLike | None, out: ArrayLike | None = None) -> None:
        self._name = name
        self._out: Any = out
        self._model: Any = None
        self._copy_back: list[tuple[px.Array, px.Array]] = []
        self._places: list[tuple[Layout, int]] = []
        self.arrays: list[Any] = []
        self.layouts: list[Any] = []
        device = None
        array: Any  # each library has attributes of its own
        for array in (*inputs, out):
            if array is not None and (place := _device_of(array)):
                device = device or place
                if _library_of(type(array)) in ("torch", "cupy"):
                    self._model = array
                    break
        self.device: px.Device = device or px.Device()
        for array in inputs:
            layout = None
            if array is not None:
                library = _library_of(type(array))
                if not (library in ("pyptx", "cupy") or (library == "torch" and array.is_cuda)):
                    array = px.asarray(array, device=_device_of(array) or self.device)
                layout, address = _locate(array)
                self._places.append((layout, address))
            self.arrays.append(array)
            self.layouts.append(layout)

    def require(self, condition: object, problem: str, hint: str) -> None:
        if not condition:
            given = ", ".join(str(x) for x in self.layouts if x)
            raise px.LaunchError(f"{self._name}: {problem} (got {given or 'no arrays'})", hint)

    def require_type(self, *types: DType) -> None:
        """Of the first array."""
        if self.layouts[0].dtype not in types:
            names = ", ".join(x.__name__ for x in types)
            self.require(False, f"the type must be one of {names}", "convert the array first")

    def empty(self, shape: Shape, dtype: DTypeLike) -> Any:
        if (model := self._model) is None:
            return px.empty(shape, dtype, self.device)
        if _library_of(type(model)) == "torch":
            return model.new_empty(shape, dtype=_torch_type(dtype))
        with model.device:
            return sys.modules["cupy"].empty(shape, np.dtype(dtype))

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Any:
        if self._model is None:
            return px.zeros(shape, dtype, self.device)
        if _library_of(type(self._model)) == "torch":
            return self._model.new_zeros(shape, dtype=_torch_type(dtype))
        (array := self.empty(shape, dtype)).fill(0)
        return array

    def contiguous(self, array: px.Array) -> px.Array:
        if (layout := layout_of(array)).is_contiguous:
            return array
        result: px.Array = self.empty(layout.shape, layout.dtype)
        copy(result, array)
        return result

    def with_vectors(self, array: px.Array) -> px.Array:
        """A copy whose rows start at 16 bytes."""
        layout = layout_of(array)
        (*outer, length), width = layout.shape, VECTOR_BYTES // layout.itemsize
        padded = self.empty((*outer, ceil_div(length, width) * width), layout.dtype)
        result: px.Array = padded[..., :length]
        copy(result, array)
        return result

    def output(
        self,
        shape: Shape,
        dtype: DTypeLike | None,
        suits: Callable[[Layout], bool] | None = None,
        make: Callable[..., px.Array] | None = None,
        in_place: bool = False,
        out: Any = ...,
    ) -> Any:
        """Where to write: `out` itself if it `suits` and overlaps no input, else what `make` gives.

        `in_place` allows an input that is the very same elements. A `dtype` of None is `out`'s.
        """
        if (out := self._out if out is ... else out) is None:
            assert dtype is not None
            return self._note((make or self.empty)(shape, dtype))
        if not _library_of(type(out)):
            self.require(is_array(out), f"`out` cannot be a {type(out).__name__}", "pass an array")
            out = px.asarray(out) if _device_of(out) else np.from_dlpack(out)
        seen, start = _locate(out)
        if seen.shape != shape or not (dtype is None or seen.dtype == dtype):
            problem = f"`out` must be {dtype or seen.dtype!r} of shape {shape}, not {seen}"
            self.require(False, problem, "leave `out` out to get a new array")
        if not seen.is_contiguous and any(
            n > 1 and not s for n, s in zip(shape, seen.strides, strict=True)
        ):
            self.require(False, "`out` repeats its elements", "pass one that is not broadcast")
        is_usable = suits is None or suits(seen)
        for other, address in self._places:
            if other.low - seen.high < start - address < other.high - seen.low:
                is_same = (address, other.shape, other.strides) == (start, shape, seen.strides)
                is_usable = is_usable and in_place and is_same
        if is_usable:
            self.output_layout = seen
            return out
        self._copy_back.append((out, (make or self.empty)(shape, seen.dtype)))
        return self._note(self._copy_back[-1][1])

    def _note(self, output: px.Array) -> px.Array:
        self.output_layout = layout_of(output)
        return output

    def finish(self, result: px.Array | None) -> Any:
        """What the caller gets, once `result` has been written."""
        for target, source in self._copy_back:
            copy(target, source)
        return result if self._out is None else self._out


def as_rows(call: Call, array: px.Array) -> px.Array:
    """`array` as a matrix, with all its leading axes in one."""
    shape = layout_of(array).shape
    return array if len(shape) == 2 else call.contiguous(array).reshape(-1, shape[-1])


def is_contiguous(layout: Layout) -> bool:
    return layout.is_contiguous


@cache
def _torch_type(dtype: DType) -> object:
    return getattr(sys.modules["torch"], _NOT_IN_NUMPY.get(dtype) or np.dtype(dtype).name)
