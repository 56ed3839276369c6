"""The kernel that main.c launches."""

import pyptx as px


@px.kernel
def saxpy(a: px.f32, x: px.Array[px.f32, 1], y: px.Array[px.f32, 1]):
    assert len(x) == len(y), f"the lengths are {len(x)} and {len(y)}"
    for i in px.grid_range(len(y)):
        y[i] += a * x[i]
