"""List the devices, and ask each one where its threads are."""

import numpy as np

import pyptx as px


@px.kernel
def where(out):
    out[px.global_idx.x] = px.block_idx.x, px.warp_id(), px.lane_id()


for device in px.devices():
    print(
        f"{device}: {device.name}, {device.arch}, {device.max_shared_bytes} bytes of shared "
        "memory for a block"
    )
    out = px.empty((128, 3), px.i32, device)
    where[2, 64](out)
    thread = np.arange(128)
    np.testing.assert_array_equal(out.numpy().T, [thread // 64, thread % 64 // 32, thread % 32])
print(f"the default is {px.Device()}")
