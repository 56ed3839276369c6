"""What the layers need to know of the current device, to choose their plans."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import pyptx as px

AMPERE = 80
_ASSUMED_PROCESSORS = 4  # of a device that is no CUDA GPU


class Machine(NamedTuple):
    capability: int  # 0 unless it is a CUDA GPU
    processors: int
    shared_bytes: int  # for a block

    def has_tensor_cores_for(self, array: px.Array) -> bool:
        return self.capability >= AMPERE and array.itemsize <= 2


@cache
def _machine_of(device: px.Device) -> Machine:
    if device.kind != "cuda":
        return Machine(0, _ASSUMED_PROCESSORS, device.max_shared_bytes)
    processors = device.context.attribute("multiprocessor_count")
    return Machine(device.context.capability, processors, device.max_shared_bytes)


def current() -> Machine:
    return _machine_of(px.Device())
