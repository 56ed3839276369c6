"""Spreads compilations over the cores where a process cannot fork.

A new process has none of the user's objects. So the front end runs here, for one job after another,
and the children run the back end.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

from pyptx import compiler
from pyptx.capture.dependencies import Step
from pyptx.compiler import Job
from pyptx.errors import Error
from pyptx.runtime.support import locks, store

_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def spread(jobs: Sequence[Job], count: int, finish: Callable[[bytes, Job], None]) -> None:
    """As `forking.spread`."""
    if getattr(sys, "frozen", False):  # `sys.executable` would start the application again
        return
    children: list[subprocess.Popen[bytes]] = []
    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def complete(job: Job, steps: list[Step], started: bytes) -> None:
        child = idle.get()
        entry = _ask(child, (store.compiler_fingerprint(), steps, started))
        idle.put(child)
        if entry:
            with suppress(Error):
                finish(entry, job)

    with ThreadPoolExecutor(count) as pool:
        try:
            for _ in range(count):
                try:
                    children.append(_new_child())
                except OSError:
                    return
                idle.put(children[-1])
            futures = []
            for job in jobs:
                with suppress(Exception), locks.compiling:
                    dependencies, started = compiler.start(job)
                    futures.append(pool.submit(complete, job, dependencies.steps, started))
            for future in futures:
                future.result()
        finally:
            for child in children:
                with suppress(OSError), child:  # leaving it closes the pipes, and waits
                    child.kill()


def _new_child() -> subprocess.Popen[bytes]:
    command, pipe = [sys.executable, "-c", _CHILD, *sys.path], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)


def _ask(child: subprocess.Popen[bytes], request: object) -> bytes:
    """Nothing, if the child failed or has died."""
    assert child.stdin and child.stdout
    try:
        pickle.dump(request, child.stdin)
        child.stdin.flush()
        return bytes(pickle.load(child.stdout))
    except Exception:
        child.kill()
        return b""


def serve() -> None:
    """A child's whole life."""
    while True:
        fingerprint, steps, started = pickle.load(sys.stdin.buffer)
        entry = b""
        if fingerprint == store.compiler_fingerprint():  # else pyptx has been updated meanwhile
            with suppress(Exception):
                if not (program := compiler.finish(started, store.memo)).links:
                    entry = program.binary.encode(steps)
        pickle.dump(entry, sys.stdout.buffer)
        sys.stdout.buffer.flush()
