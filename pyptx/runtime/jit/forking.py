"""Spreads compilations over the cores. They hold the GIL, so threads would not help."""

from __future__ import annotations

import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from pyptx import compiler
from pyptx.compiler import Job
from pyptx.errors import Error
from pyptx.runtime.support import store

IS_SAFE = sys.platform == "linux"  # Windows has no fork, and macOS's libraries do not survive one
_PATIENCE = 120  # seconds for one job; a forked child can inherit a lock that nobody will release


def spread(jobs: Sequence[Job], count: int, finish: Callable[[bytes, Job], None]) -> None:
    """Compile each job in one of `count` children, then `finish(its entry, job)` in a thread here.

    It is only a head start: a job that fails is dropped, and so is one that links other code.
    """
    compiler.preload()

    def collect(pipe: Connection, share: Sequence[Job]) -> None:
        with pipe, suppress(EOFError):
            for job in share:
                if not pipe.poll(_PATIENCE):
                    return
                if result := pipe.recv_bytes():
                    with suppress(Error):
                        finish(result, job)

    children: dict[int, tuple[Connection, Sequence[Job]]] = {}
    with ThreadPoolExecutor(count) as pool:
        try:
            with suppress(OSError), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of threads, which the children never touch
                for i in range(count):
                    reader, writer = Pipe(duplex=False)
                    with writer:
                        if not (child := os.fork()):
                            _serve(jobs[i::count], writer)
                    children[child] = reader, jobs[i::count]
            for future in [pool.submit(collect, *each) for each in children.values()]:
                future.result()
        finally:
            for child in children:
                with suppress(OSError):
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)


def _serve(jobs: Sequence[Job], pipe: Connection) -> NoReturn:
    try:
        for job in jobs:
            result = b""
            with suppress(Exception):
                if not (program := compiler.compile(job, store.memo)).links:
                    result = program.binary.encode(program.dependencies.steps)
            pipe.send_bytes(result)
    finally:
        os._exit(0)
