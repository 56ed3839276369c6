"""OptiX's denoiser."""

from __future__ import annotations

import struct
from functools import cache
from typing import NamedTuple

from pyptx.driver.optix.library import U64, Optix

_LDR, _HDR = 0x2322, 0x2323
_FORMATS = {3: 0x2203, 4: 0x2204}  # by the number of f32 in a pixel
_GUIDES_BYTES, _LAYER_BYTES, _SETTINGS_BYTES = 192, 104, 32


class Image(NamedTuple):
    """Contiguous f32 on the device."""

    address: int
    height: int
    width: int
    channels: int


def _packed(image: Image | None) -> bytes:
    if image is None:
        return bytes(32)
    address, height, width, channels = image
    pixel = 4 * channels
    return struct.pack("Q5I4x", address, width, height, width * pixel, pixel, _FORMATS[channels])


class Denoiser:
    def __init__(self, optix: Optix, is_hdr: bool, has_albedo: bool, has_normal: bool) -> None:
        self._optix, options = optix, struct.pack("III", has_albedo, has_normal, 0)
        self._handle = optix.make("DenoiserCreate", optix.handle, _HDR if is_hdr else _LDR, options)

    def sizes(self, image: Image) -> tuple[int, int]:
        """The bytes of its state, and of its scratch memory."""
        found = (U64 * 7)()
        self._optix.call(
            "DenoiserComputeMemoryResources", self._handle, image.width, image.height, found
        )
        return found[0], found[2]

    def run(
        self,
        stream: int,
        images: tuple[Image, Image],
        guides: tuple[Image | None, Image | None],
        state: tuple[int, int],
        scratch: tuple[int, int],
    ) -> None:
        """From the first of `images` to the second. The guides are the albedo and the normal."""
        (noisy, clean), call = images, self._optix.call
        call("DenoiserSetup", self._handle, stream, noisy.width, noisy.height, *state, *scratch)
        guide = b"".join(map(_packed, guides)).ljust(_GUIDES_BYTES, b"\0")
        layer = b"".join(map(_packed, (noisy, None, clean))).ljust(_LAYER_BYTES, b"\0")
        settings = bytes(_SETTINGS_BYTES)  # so it measures the exposure itself
        call(
            "DenoiserInvoke",
            self._handle,
            stream,
            settings,
            *state,
            guide,
            layer,
            1,
            0,
            0,
            *scratch,
        )


denoiser_for = cache(Denoiser)
