"""Valid code that ptxas 13.0 got wrong."""

import numpy as np
import pytest
from support import all_pairs, apply, edge_values, like_python

import pyptx as px

VECTOR = px.Array[px.i32, 1]


@pytest.mark.parametrize("dtype", [px.i16, px.u16])
def test_a_test_of_a_16_bit_extremum(device, dtype):
    def tests(a, b):
        c = dtype(-3)
        extrema = max(a, b), min(a, b), max(a, dtype(7)), min(a, c)
        return [*extrema, *[x == y for x, y in zip(extrema, (b, a, 7, c), strict=True)]]

    a, b = all_pairs(edge_values(dtype.dtype))
    wanted = [tests(*pair) for pair in zip(a, b, strict=True)]
    assert apply(tests, px.i64, a, b, width=8).tolist() == wanted


@like_python((5, 1), (5, 3), (2**31 - 1, 2), (-9, 0))
def test_a_product_shifted_out_in_the_first_turn(x, n):
    total = 0
    for i in range(n):
        total += int(px.i64(x * -63) << px.i64(64 + i)) + int(px.u64(x * 8) >> px.u64(64 + i)) + 1
    return total


def fall(a, start):
    i = px.u32(start)
    while True:
        a[0] = a[0] * 3 + a[1 + i % 2]
        i -= 1
        if i >= 100:
            break


@pytest.mark.parametrize("start", [0, 1, 9, 100, 101, 150])
def test_a_loop_that_goes_on_while_a_falling_counter_is_below_a_bound(device, start):
    total = 0
    for i in range(start, -1, -1) if start <= 100 else [start]:
        total = (total * 3 + (5, 7)[i % 2]) % 2**32
    px.kernel(fall)[1, 1](a := np.array([0, 5, 7], np.uint32), start)
    assert a[0] == total


def test_only_such_a_loop_forbids_unrolling():
    def usual(a, start):
        for _ in range(a[3]):
            i = px.i32(start)
            while i > -5:
                a[0] = a[0] * 3 + a[1 + i % 2]
                i -= 1

    texts = [px.kernel(f).compile(VECTOR, px.i32, arch="sm_90").ptx for f in (fall, usual)]
    assert ['\n.pragma "nounroll";' in text for text in texts] == [True, False]
