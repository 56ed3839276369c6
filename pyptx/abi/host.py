"""How Python calls a kernel compiled for the CPU.

Each worker calls `run(parameters, launch, alarm, scratch, frames)`, which takes blocks from the
shared `Launch` until none are left, or until its `Alarm` stops it. `scratch` is its shared memory;
`frames` has `frame_size()` bytes for each gang of a block, or each thread if it runs alone. If the
blocks of a cluster run together, `Launch` counts clusters, and both are for a whole one, with the
blocks' shared memories CLUSTER_STRIDE apart.
"""

from __future__ import annotations

import ctypes

FRAME_ALIGN = 64
SCRATCH_ALIGN = 1024
SCRATCH_MARGIN = 1024  # around shared memory and the frames; a gang's vectors may reach into it
CLUSTER_STRIDE = 256 << 10


class Launch(ctypes.Structure):
    _fields_ = (
        ("next_block", ctypes.c_int64),
        ("blocks", ctypes.c_int64),
        ("chunk", ctypes.c_int64),  # how many blocks a worker takes at a time
        ("stuck_block", ctypes.c_int64),  # the next three describe a deadlock
        ("stuck_thread", ctypes.c_int32),  # plus 1024 for each rank in the cluster
        ("stuck_site", ctypes.c_int32),  # counts from 1; 0 if there was none
        ("grid", ctypes.c_int32 * 3),
        ("block", ctypes.c_int32 * 3),
        ("dynamic_shared_bytes", ctypes.c_int32),
    )


Answer = ctypes.CFUNCTYPE(ctypes.c_int32)


class Alarm(ctypes.Structure):
    """When it rings, the worker stops, unless it has an `answer` and that returns 0."""

    _fields_ = (("rings", ctypes.c_int32), ("answer", Answer))


Run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)
FrameSize = ctypes.CFUNCTYPE(ctypes.c_int64)
