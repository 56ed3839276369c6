"""Facts about GPUs: those that hold for all, and those of one device."""

from __future__ import annotations

from functools import cache

import pyptx as px
from pyptx import driver

WARP_SIZE = 32
LAST_LANE = WARP_SIZE - 1
LANE_DISTANCES = (1, 2, 4, 8, 16)  # of the shuffles that combine a value from each lane of a warp
VECTOR_BYTES = 16  # in the widest load or store
REGISTER_BYTES = 4
MAX_THREADS = 1024  # in a block

AMPERE, ADA, HOPPER = 80, 89, 90  # compute capabilities
_DRIVER_FOR_TMA = 12040  # CUDA 12.4, which came with driver 550; clusters need it too
_ASSUMED_MULTIPROCESSORS = 4  # for a device that is no CUDA GPU


def is_cpu(device: px.Device) -> bool:
    """Whether to use the kernels that are written for a few cores with vector registers."""
    return device.kind == "cpu"


@cache
def multiprocessors(device: px.Device) -> int:
    if device.kind != "cuda":
        return _ASSUMED_MULTIPROCESSORS
    return device.context.attribute("multiprocessor_count")


@cache
def capability(device: px.Device) -> int:
    """Whose tensor core kernels to use. The CPU has a model of every instruction, so Hopper's."""
    if device.kind == "webgpu":
        raise px.Error("WebGPU has no tensor cores", "use kernels.sgemm, or another device")
    if device.kind != "cuda":
        return HOPPER
    found = int(device.arch.removeprefix("sm_"))
    if found == HOPPER and driver.version() < _DRIVER_FOR_TMA:
        return ADA
    return found
