"""WebGPU has one queue, which all streams share."""

from __future__ import annotations

from collections.abc import Callable

from pyptx.runtime.devices.host_queue import HostEvent, HostQueue
from pyptx.runtime.devices.webgpu.adapter import Adapter


class WebQueue(HostQueue):
    def __init__(self, adapter: Adapter, priority: int = 0) -> None:
        super().__init__(priority)
        self.adapter = adapter

    def submit(self, work: Callable[[], object]) -> None:
        super().call_later(work)

    def call_later(self, work: Callable[[], object]) -> None:
        self.submit(lambda: self.query() and work())

    def query(self) -> bool:
        self.adapter.wait()
        return True


class WebEvent(HostEvent):
    def record(self, queue: HostQueue) -> None:
        if not queue.capture:
            queue.query()
        super().record(queue)
