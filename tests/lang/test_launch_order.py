"""Launches that overlap, and hints for the caches."""

import numpy as np
import pytest

import pyptx as px
from pyptx import cuda


@px.kernel
def shift_and_add(source, out):
    cuda.start_next_launch()
    cuda.prefetch(source, 0, len(source))
    cuda.wait_for_last_launch()
    if (i := px.global_idx.x) < len(out):
        value = source[i - 77]
        px.nanosleep(200)
        out[i] = value + 1


def test_each_launch_sees_what_the_last_one_wrote(device):
    first, second = px.asarray(np.arange(1000)), px.zeros(1000, px.i64)

    def there_and_back():
        shift_and_add.over(1000)(first, second)
        shift_and_add.over(1000)(second, first)

    for _ in range(20):  # enough to reach the native launcher
        there_and_back()
    with px.Graph() as graph:
        there_and_back()
    graph.update(1, second, first)
    for _ in range(5):
        graph.launch()
    np.testing.assert_array_equal(first.numpy(), np.roll(np.arange(1000), 50 * 77) + 50)


def test_only_hopper_overlaps_and_no_load_can_pass_the_wait():
    arrays = [px.Array[px.f32, 1]] * 2
    assert "griddepcontrol" not in shift_and_add.compile(*arrays, arch="sm_80").ptx
    ptx = shift_and_add.compile(*arrays, arch="sm_90").ptx
    assert "ld.global" in ptx.partition("griddepcontrol.wait")[2]
    assert "ld.global.nc" not in ptx


def reads_early(x):
    value = x[0]  # here
    cuda.wait_for_last_launch()
    x[1] = value


def copies_early(x):
    cuda.cp_async(px.shared(4, px.f32), 0, x, 0, 4)  # here
    cuda.wait_for_last_launch()


def may_return(x):
    if px.thread_idx.x > 3:
        return
    cuda.wait_for_last_launch()  # here
    x[0] = 1


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (reads_early, "may still be using"),
        (copies_early, "may still"),
        (may_return, "every thread"),
    ],
)
def test_work_before_the_wait_is_refused(cpu, function, text):
    with pytest.raises(px.CompileError, match=text) as caught:
        px.kernel(function).compile(px.Array[px.f32, 1], arch="sm_90")
    assert "# here" in str(caught.value)


def test_gradients_go_through_both_words(device):
    @px.kernel
    def square(x, out):
        cuda.start_next_launch()
        cuda.wait_for_last_launch()
        out[0] = x[0] * x[0]

    def function(x):
        square[1, 1](x, out := px.empty_like(x))
        return out

    assert px.grad(function)(px.asarray([3.0], px.f32))[0] == 6


def test_load_once(device):
    @px.kernel
    def reverse(words, out):
        out[px.thread_idx.x] = cuda.load_once(words, (px.thread_idx.x, 4))[::-1]

    words, out = np.arange(24, dtype=np.uint32).reshape(3, 8), px.zeros((3, 4), px.u32)
    reverse[1, 3](px.asarray(words), out)
    np.testing.assert_array_equal(out.numpy(), words[:, :3:-1])
