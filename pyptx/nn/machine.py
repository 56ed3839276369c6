"""What the layers need to know of the current device, to choose their plans."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import pyptx as px
from pyptx.nn.parts import hardware


class Machine(NamedTuple):
    capability: int  # 0 unless it is a CUDA GPU
    processors: int
    shared_bytes: int  # for a block

    @property
    def has_wgmma(self) -> bool:
        return self.capability == hardware.HOPPER

    @property
    def is_cpu(self) -> bool:
        return not self.capability and hardware.is_cpu(px.Device())

    def has_library_for(self, array: px.Array) -> bool:
        """Whether `kernels.matmul` and `kernels.attention` take it."""
        return array.itemsize == 2 and (self.is_cpu or self.capability >= hardware.AMPERE)

    def has_tensor_cores_for(self, array: px.Array) -> bool:
        return self.capability >= hardware.AMPERE and array.itemsize <= 2


@cache
def _machine_of(device: px.Device) -> Machine:
    capability = hardware.capability(device) if device.kind == "cuda" else 0
    return Machine(capability, hardware.multiprocessors(device), device.max_shared_bytes)


def current() -> Machine:
    return _machine_of(px.Device())
