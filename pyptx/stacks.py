"""Threads with a large stack. A user's own thread may have too little for LLVM or for a kernel."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
_STACK_BYTES = 16 << 20
_setting_the_size = threading.Lock()


@contextmanager
def large() -> Iterator[None]:
    """Threads that start inside get a large stack."""
    with _setting_the_size:
        usual = threading.stack_size(_STACK_BYTES)
        try:
            yield
        finally:
            threading.stack_size(usual)


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def call(work: Callable[[], T]) -> T:
    """`work()`, on the main thread's stack or on a new one."""
    if is_main_thread():
        return work()
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    try:
        with large():
            (thread := threading.Thread(target=run, name="pyptx")).start()
    except RuntimeError:  # the interpreter is shutting down
        return work()
    thread.join()
    if errors:
        raise errors.pop()
    return results[0]


def _unlock_in_child() -> None:
    global _setting_the_size
    _setting_the_size = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
