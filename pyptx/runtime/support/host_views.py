"""Host memory as NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyptx.abi.elements import numpy_dtype
from pyptx.abi.layout import Layout


class Exposed:
    """Lets NumPy make an array at an address, which keeps `owner` alive."""

    def __init__(
        self, address: int, layout: Layout, readonly: bool, owner: object, typestr: str
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address or 16, readonly),  # NumPy would take a null pointer for no data
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": typestr,
        }


HostArray = np.ndarray[Any, Any]


def as_numpy(address: int, layout: Layout, owner: object, readonly: bool = False) -> HostArray:
    """Host memory as a NumPy array that keeps `owner` alive."""
    raw = np.asarray(Exposed(address, layout, readonly, owner, f"|V{layout.element.itemsize}"))
    dtype = numpy_dtype(layout.element)
    return raw.view([("item", dtype)])["item"] if dtype.shape else raw.view(dtype)
