"""Whose arrays an eager call gives back, and how each library makes one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from pyptx.abi.elements import Element, numpy_dtype
from pyptx.abi.layout import Layout
from pyptx.abi.types import ScalarType, numpy_name
from pyptx.errors import Error
from pyptx.runtime.arrays.array import Array
from pyptx.runtime.arrays.creation import array_at
from pyptx.runtime.devices.device import Device, backend_of, current_queue, target_of
from pyptx.runtime.memory.buffers import Buffer, is_tensor

Maker = tuple[Callable[..., Any], tuple[Any, ...]]  # a function, and its arguments


class Library:
    """pyptx itself. The others differ from it where they say so."""

    name = "pyptx"
    converts_results = False  # they are made as px.Arrays, and handed over afterwards

    def maker(self, layout: Layout, device: Device) -> Maker:
        """As a plan makes an array, when the device is already the current one."""
        return _new_array, (*layout, layout.nbytes, device)

    def make(self, layout: Layout, device: Device) -> Any:
        function, args = self.maker(layout, device)
        return function(*args)

    def convert(self, array: Array) -> Any:
        return array


def _new_array(
    element: Element, shape: tuple[int, ...], strides: tuple[int, ...], nbytes: int, device: Device
) -> Array:
    memory = backend_of(device).allocate(nbytes, current_queue(device))
    return array_at(memory, Layout(element, shape, strides), device)


@cache
def torch_type(element: Element) -> Any:
    if not isinstance(element, ScalarType):
        raise Error("a PyTorch tensor cannot hold structs", "return an array for each field")
    return getattr(sys.modules["torch"], numpy_name(element))


class _Torch(Library):
    name = "torch"

    def _arguments(self, layout: Layout) -> tuple[Any, ...]:
        element, shape, strides = layout
        return shape, tuple([n // element.itemsize for n in strides]), torch_type(element)

    def maker(self, layout: Layout, device: Device) -> Maker:
        """What the code from torch.compile calls: `empty_strided` takes three times as long."""
        quick = getattr(sys.modules["torch"]._C._dynamo.guards, f"_empty_strided_{device.kind}")
        return quick, self._arguments(layout)

    def make(self, layout: Layout, device: Device) -> Any:
        shape, steps, dtype = self._arguments(layout)
        return sys.modules["torch"].empty_strided(shape, steps, dtype=dtype, device=str(device))


class _Cupy(Library):
    name = "cupy"

    def maker(self, layout: Layout, device: Device) -> Maker:
        dtype = numpy_dtype(layout.element)
        if layout.is_contiguous:
            return sys.modules["cupy"].ndarray, (layout.shape, dtype)
        return _new_strided_cupy_array, (layout.shape, dtype, layout.strides, layout.nbytes)

    def make(self, layout: Layout, device: Device) -> Any:
        with sys.modules["cupy"].cuda.Device(device.index):
            return super().make(layout, device)


def _new_strided_cupy_array(shape: Any, dtype: Any, strides: Any, nbytes: int) -> Any:
    cupy = sys.modules["cupy"]
    return cupy.ndarray(shape, dtype, cupy.cuda.alloc(nbytes), strides)


class _Numpy(Library):
    converts_results = True

    def convert(self, array: Array) -> Any:
        return array.numpy(copy=not target_of(array.device).has_host_memory)


class _Jax(Library):
    converts_results = True

    def convert(self, array: Array) -> Any:
        jax = sys.modules["jax"]
        require_jax_type(array.dtype)
        return jax.dlpack.from_dlpack(array if array.is_contiguous else array.copy())


def require_jax_type(element: Any) -> None:
    if not isinstance(element, ScalarType):
        raise Error("a JAX array cannot hold structs", "return an array for each field")
    if sys.modules["jax"].dtypes.canonicalize_dtype(element.dtype) != element.dtype:
        hint = 'choose a 32-bit type, or call jax.config.update("jax_enable_x64", True)'
        raise Error(f"this op gives an array of {element!r}, which JAX would cut short", hint)


OURS, TORCH, CUPY, NUMPY, JAX = Library(), _Torch(), _Cupy(), _Numpy(), _Jax()
_PRECEDENCE = (TORCH, CUPY, JAX, OURS, NUMPY)


def library_of(array: object) -> Library:
    if is_tensor(array):
        return TORCH
    if isinstance(array, np.ndarray):
        return NUMPY
    if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return CUPY
    return JAX if isinstance(array, getattr(sys.modules.get("jax"), "Array", ())) else OURS


class Placement(NamedTuple):
    device: Device
    library: Library


def place(arrays: Sequence[tuple[Any, Buffer]], as_kernels_do: bool) -> Placement:
    """Where a call runs, and whose its results are.

    `pyptx.kernels` copies all host arrays to the current device, as a launch does, and gives only
    PyTorch's and CuPy's GPU arrays back in kind.
    """
    placed = [(library_of(array), buffer.device) for array, buffer in arrays if buffer.device]
    if placed:
        libraries = {library for library, _ in placed} - ({JAX} if as_kernels_do else set())
        return Placement(placed[0][1], min(libraries, key=_PRECEDENCE.index, default=OURS))
    if as_kernels_do or not arrays:
        return Placement(Device(), OURS)
    library = min((library_of(array) for array, _ in arrays), key=_PRECEDENCE.index)
    return Placement(Device("cpu") if library in (TORCH, JAX) else Device(), library)
