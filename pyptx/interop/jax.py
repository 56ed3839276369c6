"""Kernels as functions that `jax.jit` can call."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

import pyptx as px
from pyptx.interop import _xla
from pyptx.interop._launching import Configure, as_list, launch

__all__ = ["function"]

_TARGET = "pyptx_launch"


class _Site(NamedTuple):
    kernel: px.Kernel
    args: list[Any]  # a dtype in the place of each array
    inputs: int
    configuration: Any


_sites: dict[int, _Site] = {}
_numbers: dict[Any, int] = {}
_next_number = itertools.count().__next__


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


def _run(call: _xla.Call) -> None:
    site, buffers = _sites[call.number], iter(call.buffers)
    wrap = _on_cpu if call.stream is None else _OnGpu
    args = [
        wrap(*next(buffers), x, i < site.inputs) if isinstance(x, np.dtype) else x
        for i, x in enumerate(site.args)
    ]
    scope: Any = px.Device("cpu")
    if call.stream is not None:
        scope = px.Stream.borrow(_Stream(call.stream, px.asarray(args[site.inputs]).device.index))
    with scope:
        launch(site.kernel, args, site.configuration, args[site.inputs].shape)


@cache
def _register() -> list[Any]:
    handlers = [_xla.handler(_run, on_gpu) for on_gpu in (False, True)]
    for handler, platform in zip(handlers, ("cpu", "CUDA"), strict=True):
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler), platform=platform)
    return handlers


def function(
    kernel: px.Kernel, outputs: Callable[..., Any], *, configure: Configure | None = None
) -> Callable[..., Any]:
    """`kernel(*inputs, *outputs)` as a function of its inputs, on a GPU or the CPU.

    `outputs(*inputs)` gives something with a shape and a dtype, or a tuple of those. Inputs that
    are not arrays are fixed when the function is traced. `configure(*inputs)` gives
    `(grid, block)`; by default, threads cover the first result, with its last axis along x.
    """
    _register()

    def call(*inputs: Any) -> Any:
        models = outputs(*inputs)
        results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in as_list(models)]
        values = [jax.numpy.asarray(x) if isinstance(x, np.ndarray) else x for x in inputs]
        args = [
            np.dtype(x.dtype) if isinstance(x, (jax.Array, jax.ShapeDtypeStruct)) else x
            for x in (*values, *results)
        ]
        site = _Site(kernel, args, len(inputs), configure and configure(*inputs))
        number = _numbers.setdefault(
            (kernel, repr(site[1:]), *(id(x) for x in args if callable(x))), _next_number()
        )
        _sites[number] = site
        arrays = [x for x in values if isinstance(x, jax.Array)]
        computed = jax.ffi.ffi_call(_TARGET, results, vmap_method="sequential")(
            *arrays, number=np.int64(number)
        )
        return tuple(computed) if isinstance(models, (tuple, list)) else computed[0]

    return call
