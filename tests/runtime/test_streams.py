import asyncio
import gc
import time

import numpy as np
import pytest

import pyptx as px
from pyptx.runtime.devices.streams import cuda_queue, queue_of


@px.kernel
def slow_fill(a, value):
    start = px.clock()
    while px.clock() - start < 30_000_000:
        pass
    a[:] = value


@px.kernel
def double(a):
    a[px.thread_idx.x] *= 2


def test_with_sets_the_current_stream_and_nests(device):
    outer, inner = px.Stream(), px.Stream(priority=-1)
    with outer:
        with inner:
            assert px.current_stream() is inner
        assert px.current_stream() is outer
    assert px.current_stream() not in (outer, inner)
    assert (outer.priority, inner.priority) == (0, -1)


@pytest.mark.not_on_webgpu("clock")
@pytest.mark.parametrize("by_event", [False, True])
def test_one_stream_waits_for_another(device, by_event):
    a, first, second = px.zeros(4), px.Stream(non_blocking=True), px.Stream(non_blocking=True)
    for value in range(24):  # long enough to reach the native launcher
        slow_fill.launch(a, value, grid=1, block=1, stream=first)
        second.wait(first.record() if by_event else first)
        with second:
            double[1, 4](a)
        assert a.numpy().tolist() == [2 * value] * 4
    assert first.query()


@pytest.mark.not_on_webgpu("clock")
def test_an_array_is_ready_on_any_stream_that_first_uses_it(device):
    double[1, 4](px.zeros(4))
    slow_fill[1, 1](a := px.empty(4), 3)
    with px.Stream(non_blocking=True):
        double[1, 4](a)
    assert a.numpy().tolist() == [6] * 4


@pytest.mark.not_on_webgpu("clock")
def test_events_time_work(device):
    slow_fill[1, 1](a := px.zeros(1), 0)
    px.synchronize()
    begun, start = time.perf_counter(), px.Event().record()
    slow_fill[1, 1](a, 1)
    elapsed = start.elapsed_ms(end := px.Event().record())
    assert 0 < elapsed <= (time.perf_counter() - begun) * 1e3
    assert end.query()
    with pytest.raises(px.Error, match="recorded"):
        start.elapsed_ms(px.Event())


@pytest.mark.not_on_webgpu("clock")
def test_callbacks_run_in_order_and_report_errors(device):
    stream, host, seen = px.Stream(), px.pinned(1), []
    with stream:
        slow_fill[1, 1](a := px.empty(1), 5)
        px.copy(host, a)
        stream.add_callback(lambda label: seen.append((label, host[0], gc.collect() >= 0)), "first")
        stream.add_callback(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        stream.synchronize()
    assert seen == [("first", 5, True)]


@pytest.mark.not_on_webgpu("clock")
def test_await_and_tasks_have_their_own_current_stream(device):
    async def job(value):
        with px.Stream() as stream:
            slow_fill[1, 1](a := px.empty(1), value)
            await asyncio.sleep(0)
            assert px.current_stream() is stream
            await (stream if value % 2 else stream.record())
            assert stream.query()
            return a[0]

    async def main():
        return await asyncio.gather(*map(job, range(4)))

    assert asyncio.run(main()) == [0, 1, 2, 3]


@pytest.mark.webgpu_needs("f64")
def test_use_after_close(device):
    stream, event, a = px.Stream(), px.Event(), px.zeros(4)
    view = a[:2]
    for _ in range(24):
        double[1, 2](view)
    for thing in (stream, event, a):
        thing.close()
        thing.close()
    uses = [
        stream.synchronize,
        stream.__enter__,
        event.record,
        a.numpy,
        view.copy,
        lambda: double[1, 2](view),
    ]
    for use in [*uses, lambda: double.launch(px.zeros(1), grid=1, block=1, stream=stream)]:
        with pytest.raises(px.Error, match="was closed"):
            use()


def test_bad_streams(device):
    with pytest.raises(px.LaunchError, match="not a stream"):
        double.launch(px.zeros(1), grid=1, block=1, stream=5)


@pytest.mark.gpu
def test_memory_is_not_reused_under_a_running_kernel(gpu):
    side = px.Stream(non_blocking=True)
    for _ in range(24):
        victim = px.zeros(1000)
        slow_fill.launch(victim, 1, grid=1, block=1, stream=side)
        del victim
        fresh = [px.zeros(1000) for _ in range(3)]
        side.synchronize()
        assert not np.any([a.numpy() for a in fresh])


@pytest.mark.gpu
def test_a_stream_outlives_memory_that_is_collected_with_it(gpu):
    for _ in range(20):
        array, stream = px.zeros(1 << 20), px.Stream()
        with stream:
            cycle = [array, stream, array.copy(), px.empty(8)]
        owner = cuda_queue(queue_of(stream)).owner
        cycle += [cycle, Witness(owner._finalizer, seen := [])]
        del array, stream, owner, cycle
        gc.collect()
        assert seen == [True]


class Witness:
    def __init__(self, finalizer, seen):
        self.finalizer, self.seen = finalizer, seen

    def __del__(self):
        self.seen.append(self.finalizer.alive)
