import gc

import numpy as np
import pytest

import pyptx as px


@px.kernel
def add(out, a, k):
    i = px.thread_idx.x
    out[i] += k * a[i]


@pytest.mark.webgpu_needs("f64")
def test_capture_records_and_launch_replays(device):
    out, ones = px.zeros(4), px.full(4, 1.0)
    for _ in range(24):
        add[1, 4](out, ones, 0)
    with px.Graph() as graph:
        add[1, 4](out, ones, 1)
        add.over(4)(out, out, 1)
    assert (out[0], len(graph)) == (0, 2)
    graph.launch()
    graph.launch(stream := px.Stream(non_blocking=False))
    stream.synchronize()
    assert out.numpy().tolist() == [6] * 4


@pytest.mark.webgpu_needs("f64")
def test_update(device):
    out = px.zeros(4)
    with px.Graph() as graph:
        add[1, 4](out, px.full(4, 1.0), 1)
        add[1, 4](out, px.full(4, 10.0), 1)
    graph.launch()
    graph.update(1, out, px.asarray(np.arange(8, dtype=np.int8))[::2], 0.5)
    graph.launch()
    assert out.numpy().tolist() == [12, 13, 14, 15]
    with pytest.raises(px.LaunchError, match="none is number 2"):
        graph.update(2, out, out, 1)
    with pytest.raises(px.LaunchError, match="missing"):
        graph.update(0, out)


@pytest.mark.not_on_webgpu("managed memory")
def test_a_graph_keeps_all_that_it_uses_alive(device):
    host_in, host_out, calls = px.pinned(4), px.pinned(4), []
    garbage = [px.zeros(4), px.Stream(), px.Event(), px.pinned(4), px.empty(4, memory="managed")]
    garbage.append(garbage)
    with px.Graph() as graph:
        del garbage
        gc.collect()
        total, data = px.zeros(4), px.empty(4)
        px.copy(data, host_in)
        px.kernel(add.__wrapped__)[1, 4](total, data.copy(), 2)
        add[1, 4](total, px.full(4, 0.1), 10)
        px.copy(host_out, total)
        px.current_stream().add_callback(lambda: calls.append(host_out.tolist()))
    del total, data
    gc.collect()
    others = [px.zeros(4) for _ in range(10)]
    for value in (1, 2):
        host_in[:] = value
        graph.launch()
        px.synchronize()
    assert calls == [[3] * 4, [5] * 4]
    assert not np.any([a.numpy() for a in others])


@pytest.mark.webgpu_needs("f64")
def test_branches(device):
    a, b, ones, side = px.zeros(4), px.zeros(4), px.full(4, 1.0), px.Stream()
    with px.Graph() as graph:
        side.wait(main := px.current_stream())
        add.launch(b, ones, 2, grid=1, block=4, stream=side)
        add[1, 4](a, ones, 1)
        main.wait(side.record())
        add[1, 4](a, b, 1)
    assert b[0] == 0
    graph.launch()
    assert a[0] == 3
    add.launch(b, ones, 1, grid=1, block=4, stream=side)
    assert b[0] == 3


@pytest.mark.parametrize(
    "mistake",
    [
        px.synchronize,
        lambda: px.zeros(1).numpy(),
        lambda: px.asarray([1, 2]),
        lambda: add[1, 1](np.zeros(1), np.zeros(1), 1),
        lambda: px.Graph().__enter__(),
    ],
)
def test_what_a_capture_cannot_do(device, mistake):
    with pytest.raises(px.Error, match="graph"), px.Graph() as graph:
        mistake()
    with pytest.raises(px.Error, match="closed"):
        graph.launch()
    assert px.full(1, 2)[0] == 2


@pytest.mark.webgpu_needs("f64")
def test_closing_what_a_graph_uses(device):
    with px.Graph() as graph:
        add[1, 1](a := px.zeros(1), a, 1)
    graph.launch()
    a.close()
    with pytest.raises(px.Error, match="was closed"):
        graph.launch()


@pytest.mark.webgpu_needs("f64")
def test_failed_assert_in_a_replay(device):
    @px.kernel
    def count(a):
        a[0] += 1
        assert a[0] < 2

    a = px.zeros(1)
    with px.Graph() as graph:
        count[1, 1](a)
    graph.launch()
    px.synchronize()
    graph.launch()
    with pytest.raises(px.KernelError):
        px.synchronize()
