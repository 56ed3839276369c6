"""CUDA arrays, with the texture and the surface through which kernels reach them."""

from __future__ import annotations

from functools import partial
from typing import Any

from pyptx.driver import api
from pyptx.driver.context import Context
from pyptx.driver.resource import Resource

FORMATS = {
    **{f"i{bits}": f"SIGNED_INT{bits}" for bits in (8, 16, 32)},
    **{f"u{bits}": f"UNSIGNED_INT{bits}" for bits in (8, 16, 32)},
    "f16": "HALF",
    "f32": "FLOAT",
}
_SURFACE_ACCESS = _NORMALIZED = 2
_READ_AS_INTEGER = 1


def _destroy(context: Context, objects: list[tuple[str, Any]], array: Any) -> None:
    context.synchronize()
    for name, handle in (*objects, ("cuArrayDestroy", array)):
        context.call(name, handle)


class CudaArray(Resource):
    """Texels in the GPU's own layout. `extent` is (width,), (width, height) or all three."""

    def __init__(
        self, context: Context, extent: tuple[int, ...], format: str, channels: int
    ) -> None:
        description = api.structure(
            "CUDA_ARRAY3D_DESCRIPTOR", NumChannels=channels, Flags=_SURFACE_ACCESS
        )
        description.Format = api.enum("CUarray_format", f"CU_AD_FORMAT_{FORMATS[format]}")
        description.Width, description.Height, description.Depth = (*extent, 0, 0)[:3]
        self._rank = len(extent)
        self._objects: list[tuple[str, Any]] = []
        array = context.call("cuArray3DCreate", description)
        super().__init__(context, array, partial(_destroy, context, self._objects))

    def _resource(self) -> Any:
        resource = api.structure(
            "CUDA_RESOURCE_DESC", resType=api.enum("CUresourcetype", "CU_RESOURCE_TYPE_ARRAY")
        )
        resource.res.array.hArray = self.handle
        return resource

    def texture(self, linear: bool, address: str, normalized: bool) -> int:
        """A texture object, which lives as long as the array."""
        # The hardware filters along the unused axes too, where a border would darken the result.
        modes = [address.upper() if axis < self._rank else "CLAMP" for axis in range(3)]
        settings = api.structure(
            "CUDA_TEXTURE_DESC",
            addressMode=[
                api.enum("CUaddress_mode", f"CU_TR_ADDRESS_MODE_{mode}") for mode in modes
            ],
            filterMode=api.enum(
                "CUfilter_mode", f"CU_TR_FILTER_MODE_{'LINEAR' if linear else 'POINT'}"
            ),
            flags=_READ_AS_INTEGER | (_NORMALIZED if normalized else 0),
        )
        handle = self.context.call("cuTexObjectCreate", self._resource(), settings, None)
        self._objects.append(("cuTexObjectDestroy", handle))
        return int(handle)

    def surface(self) -> int:
        """A surface object, which lives as long as the array."""
        handle = self.context.call("cuSurfObjectCreate", self._resource())
        self._objects.append(("cuSurfObjectDestroy", handle))
        return int(handle)
