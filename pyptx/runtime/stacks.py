"""Threads with a large stack. A user's own thread may have too little for LLVM or for a kernel."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
_STACK_BYTES = 16 << 20
_setting_the_size = threading.Lock()


def submit(pool: ThreadPoolExecutor, work: Callable[[], T]) -> Future[T]:
    """If `pool` starts a thread for this, it gets a large stack."""
    with _setting_the_size:
        usual = threading.stack_size(_STACK_BYTES)
        try:
            return pool.submit(work)
        finally:
            threading.stack_size(usual)


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def call(work: Callable[[], T]) -> T:
    """`work()`, on the main thread's stack or on a new one."""
    if is_main_thread():
        return work()
    with ThreadPoolExecutor(1, "pyptx") as pool:
        try:
            future = submit(pool, work)
        except RuntimeError:  # the interpreter is shutting down
            return work()
    return future.result()
