"""Kernels as functions that `jax.jit` can call."""

from __future__ import annotations

import copy
import ctypes
import dataclasses
import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

import pyptx as px
from pyptx.interop import xla
from pyptx.interop.launching import Configure, as_list, launch
from pyptx.runtime.jit.compiled import arrays_read

__all__ = ["function"]

_TARGET = "pyptx_launch"


class _Site(NamedTuple):
    kernel: px.Kernel
    args: tuple[Any, ...]  # with a `_Slot` in the place of each of XLA's buffers
    results: int
    configuration: Any
    zeroed: dict[Any, list[int]]  # by the buffers' shapes: the results that the kernel reads


@dataclasses.dataclass(frozen=True)
class _Slot:
    dtype: np.dtype[Any]
    is_result: bool


_sites: dict[int, _Site] = {}
_numbers: dict[Any, int] = {}
_next_number = itertools.count().__next__


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of tuples and dataclasses, with `change` applied to all else in them."""
    if isinstance(value, tuple):
        items = [_mapped(item, change) for item in value]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, (type, _Slot)):
        changed = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(changed, field.name, _mapped(getattr(value, field.name), change))
        return changed
    return change(value)


def _key(value: Any) -> object:
    """Equal only for values that launch alike. A site keeps those alive that count by identity."""
    if isinstance(value, (tuple, list)):
        return type(value), *map(_key, value)
    if isinstance(value, _Slot):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value), *(_key(getattr(value, x.name)) for x in dataclasses.fields(value))
    if isinstance(value, (np.ndarray, np.generic)):
        return type(value), value.dtype, value.shape, value.tobytes()
    if type(value) in (bool, int, float, complex, str):
        return type(value), repr(value)
    return id(value)


class _OnGpu:
    def __init__(self, address: int, shape: tuple[int, ...], dtype: Any, readonly: bool) -> None:
        self.shape, self.dtype = shape, dtype
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (address, readonly),
            "shape": shape,
            "typestr": dtype.str,
        }


class _Stream(NamedTuple):
    handle: int
    device_index: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def _on_cpu(address: int, shape: tuple[int, ...], dtype: Any, readonly: bool) -> Any:
    memory: Any = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address or 16)
    array = np.frombuffer(memory, dtype).reshape(shape)
    array.flags.writeable = not readonly
    return array


def _run(call: xla.Call) -> None:
    site, buffers = _sites[call.number], iter(call.buffers)
    wrap = _on_cpu if call.stream is None else _OnGpu

    def fill(value: Any) -> Any:
        is_buffer = isinstance(value, _Slot)
        return wrap(*next(buffers), value.dtype, not value.is_result) if is_buffer else value

    args = _mapped(site.args, fill)
    results = args[-site.results :]
    scope: Any = px.Device("cpu")
    if call.stream is not None:
        scope = px.Stream.borrow(_Stream(call.stream, px.asarray(results[0]).device.index))
    with scope:
        if (shapes := tuple(shape for _, shape in call.buffers)) not in site.zeroed:
            site.zeroed[shapes] = _results_read(site, args)
        for i in site.zeroed[shapes]:  # XLA's memory starts as garbage
            (results[i] if call.stream is None else px.asarray(results[i]))[...] = 0
        launch(site.kernel, args, site.configuration, results[0].shape)


def _results_read(site: _Site, args: tuple[Any, ...]) -> list[int]:
    reads = arrays_read(site.kernel.compile(*args))
    return [i for i, is_read in enumerate(reads[-site.results :]) if is_read]


@cache
def _register() -> list[Any]:
    handlers = [xla.handler(_run, on_gpu) for on_gpu in (False, True)]
    for handler, platform in zip(handlers, ("cpu", "CUDA"), strict=True):
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler), platform=platform)
    return handlers


def function(
    kernel: px.Kernel, outputs: Callable[..., Any], *, configure: Configure | None = None
) -> Callable[..., Any]:
    """`kernel(*inputs, *outputs)` as a function of its inputs, on a GPU or the CPU.

    `outputs(*inputs)` gives something with a shape and a dtype, or a tuple of those. Inputs that
    are not JAX's arrays are fixed when it is traced. Results that it reads start as zeros.
    `configure(*inputs)` gives
    `(grid, block)`; by default, threads cover the first result, with its last axis along x.
    """
    _register()

    def call(*inputs: Any) -> Any:
        models = outputs(*inputs)
        results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in as_list(models)]
        arrays = []

        def fixed(value: Any) -> Any:
            if isinstance(value, jax.Array):
                arrays.append(value)
                return _Slot(np.dtype(value.dtype), is_result=False)
            return value.copy() if isinstance(value, (np.ndarray, list)) else value

        values = [jax.numpy.asarray(x) if isinstance(x, np.ndarray) else x for x in inputs]
        args = (*_mapped(tuple(values), fixed), *(_Slot(x.dtype, is_result=True) for x in results))
        configuration = configure and configure(*inputs)
        number = _numbers.setdefault((kernel, _key(args), _key(configuration)), _next_number())
        _sites.setdefault(number, _Site(kernel, args, len(results), configuration, {}))
        computed = jax.ffi.ffi_call(_TARGET, results, vmap_method="sequential")(
            *arrays, number=np.int64(number)
        )
        return tuple(computed) if isinstance(models, (tuple, list)) else computed[0]

    return call
