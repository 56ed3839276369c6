"""Lets Python handle signals, such as Ctrl-C, while its main thread is inside a kernel.

A timer rings the main thread's alarm now and then. The kernel then calls back into Python, which
runs the handlers. If one of them raises, the kernel stops.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from pyptx.abi import host

SECONDS_BETWEEN_RINGS = 0.1


class Listener:
    def __init__(self) -> None:
        self._error: BaseException | None = None
        self._launches = 0  # that are running; a handler may start one inside another
        self._has_timer = False
        answers = self._answers()
        self.alarm = host.Alarm(False, host.Answer(answers.__next__))
        next(answers)

    def _answers(self) -> Iterator[bool]:
        """A handler runs as soon as Python does. Only a generator can start inside a `try`."""
        while True:
            try:
                while True:
                    self.alarm.rings = self._error is not None
                    yield self._error is not None
            except GeneratorExit:
                return
            except BaseException as error:
                self._error = error

    def _ring(self) -> None:
        time.sleep(SECONDS_BETWEEN_RINGS)
        while self._launches:
            self.alarm.rings = True
            time.sleep(SECONDS_BETWEEN_RINGS)
        self._has_timer = False
        if self._launches:  # one began just now, and counted on this timer
            self._start_timer()

    def _start_timer(self) -> None:
        self._has_timer = True
        with suppress(RuntimeError):  # the interpreter is shutting down
            threading.Thread(target=self._ring, name="pyptx timer", daemon=True).start()

    def __enter__(self) -> host.Alarm:
        self._launches += 1
        if not self._has_timer:
            self._start_timer()
        return self.alarm if self._launches == 1 else host.Alarm()

    def __exit__(self, *_: object) -> None:
        self._launches -= 1
        error, self._error = self._error, None
        if error:
            raise error


@cache
def listener() -> Listener:
    return Listener()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=listener.cache_clear)
