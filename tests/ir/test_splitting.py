"""Very large kernels are compiled in pieces, and must still mean the same."""

import re

import numpy as np
import pytest
from support import costly

import pyptx as px

STEPS, THREADS = 300, 4
ARRAY = px.Array[px.i64, 1]


def chain(a, b, t, unroll):
    """Each step reads what the one before wrote, and one value lives through them all."""
    total = 0
    for k in unroll(range(STEPS)):
        total += a[t * STEPS + k]
        a[t * STEPS + (k + 1) % STEPS] += b[t * STEPS + k] + total % 7
    b[t * STEPS] = total


def branches_in_a_loop(a, b, t, unroll):
    kept = 0
    for turn in range(a[t * STEPS] % 2 + 2):
        for k in unroll(range(1, STEPS)):
            if b[t * STEPS + k] > 30 * turn:
                a[t * STEPS + k] += kept
                kept = k
        if kept == 1:
            break
    b[t * STEPS] = kept


def early_return(a, b, t, unroll):
    for k in unroll(range(2 * STEPS)):
        a[t * STEPS + k // 2] += k
        if k == STEPS and t == 1:
            return


def chosen_arrays(a, b, t, unroll):
    source, target = (a, b) if t % 2 else (b, a)
    for k in unroll(range(STEPS)):
        target[t * STEPS + k] += source[t * STEPS + STEPS - 1 - k]


def many_loops(a, b, t, unroll):
    x = 1
    for k in unroll(range(60)):
        for j in range(b[t * STEPS + k] % 4):
            x = (x * 3 + a[t * STEPS + j + k]) % 1001
        a[t * STEPS + k] = x


@px.kernel
def run(function, a, b):
    function(a, b, px.thread_idx.x, px.unroll)


@pytest.mark.not_on_webgpu("WGSL is not split")
@pytest.mark.parametrize("is_same_array", [costly(False), True])
@pytest.mark.parametrize(
    "function", [chain, branches_in_a_loop, early_return, chosen_arrays, many_loops]
)
def test_pieces_compute_what_python_does(device, function, is_same_array):
    a, b = np.random.default_rng(0).integers(0, 100, (2, THREADS * STEPS))
    mine = px.asarray(a.copy()), px.asarray(b.copy())
    run[1, THREADS](function, mine[0], mine[0 if is_same_array else 1])
    for t in range(THREADS):
        function(a, a if is_same_array else b, t, lambda items: items)
    assert np.array_equal(mine[0].numpy(), a) and np.array_equal(mine[1].numpy(), b)


@px.kernel
def through_shared_memory(a):
    t, row, own = px.thread_idx.x, px.shared((THREADS, STEPS), px.i64), px.local(2, px.i64)
    own[0] = t
    for k in px.unroll(range(STEPS)):
        row[t, k] = a[t * STEPS + k]
    px.sync_threads()
    for k in px.unroll(range(STEPS)):
        a[t * STEPS + k] = row[t - 1, k] + (own[0] if k == 150 else 0)


@pytest.mark.not_on_webgpu("WGSL is not split")
def test_pieces_share_memory_across_a_barrier(device):
    a = np.random.default_rng(0).integers(0, 100, (THREADS, STEPS))
    mine = px.asarray(a.ravel().copy())
    through_shared_memory[1, THREADS](mine)
    expected = np.roll(a, 1, axis=0)
    expected[:, 150] += np.arange(THREADS)
    assert np.array_equal(mine.numpy(), expected.ravel())


def test_pieces_know_where_their_memory_is():
    ptx = through_shared_memory.compile(ARRAY, arch="sm_80").ptx
    assert ptx.count(".func ") > 1
    assert set(re.findall(r"\b(?:ld|st)\.(\w+)", ptx)) == {"param", "global", "shared"}
