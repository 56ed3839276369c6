"""`rt.denoise`, and whether a device has OptiX at all."""

from __future__ import annotations

from typing import TypeVar, cast

import pyptx as px
from pyptx.driver.optix.denoiser import Image, denoiser_for
from pyptx.rt.sources import Source, checked
from pyptx.runtime.arrays.data import in_turn
from pyptx.runtime.devices.cuda import optix
from pyptx.runtime.devices.device import backend_of, current_queue
from pyptx.runtime.support.tracing import refuse_in_op

Picture = TypeVar("Picture")


def has_optix(device: px.Device | str | None = None) -> bool:
    """Whether raygen functions run through OptiX on this device, and `rt.denoise` works there."""
    return optix.is_usable(backend_of(px.Device(device)).gpu)


@px.op
def _as_kind_of(model: object, result: px.Array) -> px.Array:
    """An op gives the kind of array that its caller uses."""
    return result.copy()


def _as_f32(source: Source, device: px.Device) -> px.Array:
    array = px.empty(source.shape, px.f32, device)
    with in_turn([given := source.on(device)]):
        array[...] = given
    return array


def _described(array: px.Array) -> Image:
    return Image(array.address, *array.shape)


def denoise(
    image: Picture, *, albedo: object = None, normal: object = None, hdr: bool = True
) -> Picture:
    """The image without its noise, in f32. It has shape (height, width, 3), or 4 with alpha.

    `albedo` and `normal`, of the first surface in each pixel, keep edges sharp. Without `hdr`, the
    colours lie from 0 to 1 and have been through their tone curve. This needs OptiX.
    """
    refuse_in_op("denoise")
    noisy = checked("`image`", image, [(None, None, 3), (None, None, 4)])
    if albedo is None and normal is not None:
        raise ValueError("the denoiser can use `normal` only together with `albedo`")
    named = {"`albedo`": albedo, "`normal`": normal}
    guides = [
        None if x is None else checked(n, x, [(*noisy.shape[:2], 3)]) for n, x in named.items()
    ]
    with px.Device(noisy.device) as device:
        if device.kind != "cuda":
            problem = f"the denoiser is part of OptiX, and so cannot run on {device}"
            raise px.DriverError(problem, "test rt.has_optix() first")
        denoiser = denoiser_for(
            optix.optix_on(device.context), hdr, *(x is not None for x in guides)
        )
        source, clean = _as_f32(noisy, device), px.empty(noisy.shape, px.f32)
        copies = [x and _as_f32(x, device) for x in guides]
        if source.size:
            state, scratch = (px.empty(n, px.u8) for n in denoiser.sizes(_described(source)))
            first, second = (None if x is None else _described(x) for x in copies)
            denoiser.run(
                current_queue(device).handle,
                (_described(source), _described(clean)),
                (first, second),
                (state.address, state.nbytes),
                (scratch.address, scratch.nbytes),
            )
        if noisy.device:
            return cast(Picture, _as_kind_of(noisy.value, clean))
    with px.Device("cpu"):
        return cast(Picture, _as_kind_of(noisy.value, cast(px.Array, clean.numpy())))
