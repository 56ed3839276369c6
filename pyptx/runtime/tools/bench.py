"""`px.bench`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from pyptx.abi.types import u8
from pyptx.errors import Error
from pyptx.lang.threads import clock
from pyptx.runtime.arrays.creation import empty
from pyptx.runtime.devices.device import Device, backend_of, refuse_in_capture, target_of
from pyptx.runtime.devices.streams import Stream, current_stream, queue_of
from pyptx.runtime.launch.kernel import Kernel

_MIN_SAMPLES, _MAX_SAMPLES = 5, 200
_MAX_BATCH = 100  # far fewer launches than fill the driver's queue
_BATCH_SECONDS = 1e-3
_CYCLES_PER_SECOND = 3e9  # more than any GPU has
_MAX_DELAY = 0.01


class Timing(NamedTuple):
    """Seconds for one call: the median of the samples, and the fastest and the slowest."""

    seconds: float
    fastest: float
    slowest: float
    host_seconds: float  # until the call returns

    def __str__(self) -> str:
        median, low, high, host = (f"{x * 1e6:.1f}" for x in self)
        return f"{median} µs ({low} to {high}); {host} µs on the host"


@Kernel
def _delay(cycles: int) -> None:
    start = clock()
    while clock() - start < cycles:
        pass


def bench(
    work: Callable[[], object], *, seconds: float = 0.1, cold: bool = False, stream: Any = None
) -> Timing:
    """Time `work()`, which queues work on `stream`, by default the current one, for `seconds`.

    The first call, which may compile, does not count. The GPU is held back until a batch of calls
    is queued, so the time is its own and not the host's. `cold` empties its L2 cache for each call.
    """
    if not callable(work):
        raise Error(f"{work!r} cannot be called", "pass `lambda: kernel[grid, block](...)`")
    queue = current_stream() if stream is None else Stream.borrow(stream)
    refuse_in_capture(queue_of(queue), "time work")
    on_gpu = target_of(queue.device).has_cuda_driver
    evict = _evictor(queue) if cold and on_gpu else lambda: None

    def sample(count: int, delay: float) -> tuple[float, float]:
        evict()
        if on_gpu:
            _delay.launch(int(delay * _CYCLES_PER_SECOND), grid=1, block=1, stream=queue)
        first, start = queue.record(), time.perf_counter()
        for _ in range(count):
            work()
        host = (time.perf_counter() - start) / count
        return first.elapsed_ms(queue.record()) / 1e3 / count, host

    sample(1, 0)
    device, host = min(sample(1, 0) for _ in range(2))
    count = 1 if cold else max(1, min(int(_BATCH_SECONDS / max(device, host, 1e-9)), _MAX_BATCH))
    samples: list[tuple[float, float]] = []
    end = time.perf_counter() + seconds
    while len(samples) < _MIN_SAMPLES or (
        time.perf_counter() < end and len(samples) < _MAX_SAMPLES
    ):
        samples.append(sample(count, min(count * host + 1e-4, _MAX_DELAY)))
    times, hosts = zip(*samples, strict=True)
    return Timing(statistics.median(times), min(times), max(times), statistics.median(hosts))


def _evictor(stream: Stream) -> Callable[[], None]:
    device: Device = stream.device
    with stream:
        junk = empty(4 * device.context.attribute("l2_cache_size"), u8)
    return lambda: backend_of(device).fill(junk.address, b"\0", junk.nbytes, queue_of(stream))
