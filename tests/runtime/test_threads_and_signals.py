"""Kernels on the CPU beside Python's signals, and in threads with small stacks."""

import signal
import threading
import time

import numpy as np
import pytest
from support import run_python

import pyptx as px
from pyptx.runtime.devices.cpu import program


def count_for_ever(a):
    x = 1
    while x:
        x = x * 3 | 1
        a[px.global_idx.x] = x


def nested_ranges(a):
    for _ in range(1 << 30):
        for j in range(len(a)):
            a[j] += 1


def spin(a):
    px.sync_threads()
    while not px.atomic.load(a, 0):
        pass


def meet_for_ever(a):
    while a[0] == 0:
        px.sync_threads()
    a[1] = 1


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def recurse(a):
    a[0] = fibonacci(a[1] + 100)


def brief(a):
    px.atomic.add(a, 0, 1)


@pytest.fixture
def after_a_moment():
    """The signal arrives in another thread, as Ctrl-C always does on Windows."""
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])

    def arrange(handler):
        signal.signal(signal.SIGINT, handler)
        timer.start()

    usual = signal.getsignal(signal.SIGINT)
    yield arrange
    timer.cancel()
    signal.signal(signal.SIGINT, usual)


@pytest.mark.parametrize(
    ("function", "settings"),
    [
        (count_for_ever, {"grid": 1}),
        (count_for_ever, {"grid": 4}),
        (nested_ranges, {"grid": 4}),
        (spin, {"grid": 4, "cooperative": True}),
        (meet_for_ever, {"grid": 4}),
        (recurse, {"grid": 4}),
        (brief, {"grid": (1 << 30, 100)}),
    ],
)
def test_ctrl_c_stops_a_kernel(cpu, after_a_moment, function, settings):
    kernel, a = px.kernel(function), np.zeros(256, np.int64)
    kernel.compile(a)
    with pytest.raises(KeyboardInterrupt):
        after_a_moment(signal.default_int_handler)
        kernel.launch(a, block=64, **settings)
    px.kernel(brief)[3, 5](counter := np.zeros(1, np.int64))
    assert counter[0] == 15


def test_ctrl_c_stops_a_kernel_that_only_other_threads_still_run(after_a_moment):
    has_started = threading.Event()

    def work(alarm):
        if threading.current_thread() is threading.main_thread():
            has_started.wait()
            after_a_moment(signal.default_int_handler)
            return
        has_started.set()
        deadline = time.monotonic() + 20
        while not alarm.rings and time.monotonic() < deadline:
            time.sleep(0.01)
        was_stopped.append(alarm.rings)

    was_stopped = []
    with pytest.raises(KeyboardInterrupt):
        program._spread(work, workers=2, all_at_once=True, is_deep=False)
    assert was_stopped == [True]


def test_a_handler_that_returns_lets_the_kernel_go_on(cpu, after_a_moment):
    @px.kernel
    def wait_for(flag, out, mark):
        cells = px.shared(64, px.i32)
        cells[px.thread_idx.x] = mark
        while not px.atomic.load(flag, 0):
            pass
        out[px.thread_idx.x] = cells[px.thread_idx.x]

    def handler(*_):
        wait_for[1, 64](np.ones(1, np.int32), inner, 2)
        flag[0] = 1

    flag, (outer, inner) = np.zeros(1, np.int32), np.zeros((2, 64), np.int32)
    wait_for[1, 64](np.ones(1, np.int32), inner, 0)
    after_a_moment(handler)
    wait_for[1, 64](flag, outer, 1)
    assert (outer == 1).all() and (inner == 2).all()


def test_a_thread_with_a_small_stack(cpu, tmp_path):
    source = """
        import sys, threading, numpy as np, pyptx as px, pyptx.kernels

        def depth(n):
            return 0 if n == 0 else depth(n - 1) + 1 + depth(0)

        @px.kernel
        def recurse(a, n):
            a[0] = depth(n)

        @px.kernel
        def fill(a, n):
            cells = px.local(100_000, px.i32)
            for i in range(n):
                cells[i * 7] = i
            a[px.block_idx.x] = cells[7 * (n - 1)]

        def main():
            fill[8, 1](a := np.zeros(8, np.int32), 1000)
            print(a.sum(), np.asarray(px.kernels.sum(a)))
            try:
                recurse[8, 1](a, 10**7)
            except px.KernelError as error:
                print(error.message)

        # Python 3.14 keeps half of 64 KiB in reserve, and cannot import `logging` in the rest.
        threading.stack_size(128 << 10 if sys.version_info >= (3, 14) else 64 << 10)
        (thread := threading.Thread(target=main)).start()
        thread.join()
    """
    lines = run_python("main.py", source=source, cwd=tmp_path).stdout.splitlines()
    assert lines[0] == "7992 7992" and "bytes of stack" in lines[1]
