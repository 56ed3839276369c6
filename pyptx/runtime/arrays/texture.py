"""`px.Texture`."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from pyptx.driver.copies import Side, copy_box
from pyptx.driver.resource import closed_error
from pyptx.driver.texture import FORMATS, CudaArray
from pyptx.errors import Error
from pyptx.lang.texture import CpuTexture, GpuTexture, TextureView
from pyptx.runtime.arrays.array import Array
from pyptx.runtime.arrays.creation import asarray, empty
from pyptx.runtime.devices.device import Device, current_queue, refuse_in_capture, target_of
from pyptx.runtime.devices.streams import cuda_queue
from pyptx.runtime.jit.reflection import DeviceResource

_MAX_LENGTH = {1: 32768, 2: 65536, 3: 16384}


def _require(condition: bool, problem: str, hint: str) -> None:
    if not condition:
        raise Error(f"px.Texture: {problem}", hint)


class Texture(DeviceResource):
    """An image of one to three axes that kernels sample, read and write.

    In a kernel, `t.sample(x, y)` filters, `t[y, x]` reads or writes one texel, and `t.shape` is
    known. With 2 or 4 `channels`, `data` has them on its last axis, and a texel is a tuple.
    `filter` is "nearest" or "linear". `address` says what lies outside: "clamp" or "border" (zero),
    or with `normalized` coordinates, which run from 0 to 1, also "wrap" or "mirror".
    """

    def __init__(
        self,
        data: Any,
        *,
        channels: int = 1,
        filter: str = "nearest",
        address: str = "clamp",
        normalized: bool = False,
        device: Device | str | None = None,
    ) -> None:
        array = asarray(data, device=device)
        self.device, self.dtype, self.channels = array.device, array.dtype, channels
        self.shape = array.shape[:-1] if channels != 1 else array.shape
        self.filter, self.address, self.normalized = filter, address, bool(normalized)
        self._data_shape = array.shape
        self._check(array)
        settings = self.shape, self.dtype, channels, filter, address, self.normalized
        self._view: TextureView | None
        if not target_of(self.device).has_textures:
            raise Error("a px.Texture needs a CUDA GPU or the CPU", "index an array instead")
        if target_of(self.device).has_host_memory:
            self._storage: Any = empty((*self.shape, channels), self.dtype, self.device)
            self._view = CpuTexture(*settings, self._storage)
        else:
            self._storage = CudaArray(
                self.device.context, self.shape[::-1], self.dtype.name, channels
            )
            handles = (
                self._storage.texture(filter == "linear", address, self.normalized),
                self._storage.surface(),
            )
            self._view = GpuTexture(*settings, *handles)
        vars(self).update(
            {
                field.name: getattr(self._view, field.name)
                for field in dataclasses.fields(self._view)
            }
        )
        self.upload(array)

    def _check(self, array: Array) -> None:
        name, rank = getattr(self.dtype, "name", None), len(self.shape)
        _require(
            name in FORMATS, f"texels cannot be {self.dtype!r}", f"use one of {', '.join(FORMATS)}"
        )
        has_channels = self.channels == 1 or (
            self.channels in (2, 4) and array.shape[-1:] == (self.channels,)
        )
        _require(
            has_channels,
            f"shape {array.shape} does not have {self.channels} channels",
            "use 1, 2 or 4",
        )
        fits = rank in _MAX_LENGTH and all(0 < n <= _MAX_LENGTH[rank] for n in self.shape)
        _require(
            fits,
            f"the shape cannot be {self.shape}",
            f"the longest axes for each rank are {_MAX_LENGTH}",
        )
        filters = ("nearest", "linear") if name in ("f16", "f32") else ("nearest",)
        _require(
            self.filter in filters,
            f"`filter` cannot be {self.filter!r} for {name}",
            f"use one of {filters}",
        )
        modes = ("clamp", "border", "wrap", "mirror")[: 4 if self.normalized else 2]
        _require(
            self.address in modes,
            f"`address` cannot be {self.address!r}",
            f"use one of {modes}, or `normalized=True`",
        )

    def _argument(self) -> TextureView:
        if self._view is None:
            raise closed_error("Texture")
        return self._view

    def _copy(self, array: Array, inward: bool) -> None:
        """Waits for the whole device, before and after: any stream may be using the texture."""
        self._argument()
        refuse_in_capture(queue := current_queue(self.device), "copy a texture")
        self.device.synchronize()
        if target_of(self.device).has_host_memory:
            pair = self._storage.reshape(array.shape), array
            to, origin = pair if inward else pair[::-1]
            to[...] = origin
            return
        depth, height, width = (1, 1, *self.shape)[-3:]
        row = width * self.channels * array.itemsize
        sides = Side(array=self._storage.handle), Side(array.address, row, height)
        target, source = sides if inward else sides[::-1]
        copy_box(target, source, row, height, depth, cuda_queue(queue))
        cuda_queue(queue).synchronize()

    def upload(self, data: Any) -> None:
        """Replace every texel."""
        array = asarray(data, self.dtype, self.device)
        _require(
            array.shape == self._data_shape,
            f"expected shape {self._data_shape}, not {array.shape}",
            "reshape it",
        )
        self._copy(array if array.is_contiguous else array.copy(), inward=True)

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy of its texels on the host."""
        self._copy(array := empty(self._data_shape, self.dtype, self.device), inward=False)
        return array.numpy()

    def close(self) -> None:
        """Free it, once the work that uses it is done."""
        if self._view is not None:
            self._storage.close()
            self._view = vars(self)["texture"] = None

    def __repr__(self) -> str:
        return f"<px.Texture of {self.dtype!r}, shape {self.shape}, on {self.device}>"
