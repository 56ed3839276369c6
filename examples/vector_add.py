"""The first kernel: one thread for each element."""

import numpy as np

import pyptx as px


@px.kernel
def add(a, b, out):
    i = px.global_idx.x
    if i < len(out):  # the last block has more threads than there are elements left
        out[i] = a[i] + b[i]


a, b = np.random.default_rng(0).random((2, 1_000_003), np.float32)
out = px.empty(len(a), px.f32)
add.over(len(a))(px.asarray(a), px.asarray(b), out)
np.testing.assert_array_equal(out.numpy(), a + b)
print(f"added {len(a)} pairs on {out.device}")
