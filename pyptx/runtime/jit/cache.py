"""Finds the binary for a function and a signature: in memory, on disk, or by compiling.

What is known before compiling (the function, the signature, the options, the target and the
compiler) names a group. An entry in it records the reads that its compilation made, and is named
by them and by what they gave. Making those reads again tells whether it still applies.
"""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pyptx import compiler, stacks
from pyptx.abi.binary import Binary
from pyptx.abi.signature import Signature
from pyptx.capture.dependencies import Dependencies
from pyptx.compiler import Job
from pyptx.ir.digest import digest
from pyptx.runtime.devices.platform import Platform
from pyptx.runtime.support import locks, store
from pyptx.runtime.support.cores import worker_count

Entries = dict[str, tuple[Any, Binary]]  # by name: the reads, and the result
Answering = Callable[[Signature, Sequence[Any]], Signature]
_MAX_GROUPS = 1024
_MAX_IN_GROUP = 64


class Found(NamedTuple):
    binary: Binary
    dependencies: Dependencies
    was_compiled: bool


_groups: OrderedDict[str, Entries] = OrderedDict()


def obtain(job: Job, platform: Platform) -> Found:
    with locks.compiling:
        group, entries = _group(job, platform)
        found = _find(group, entries, job.roots)
        if found and (not job.with_texts or "ir" in found.binary.texts or found.binary.questions):
            return found
        program = compiler.compile(job, store.memo)
        binary = stacks.call(lambda: _linked(program, platform))
        _keep(group, entries, binary, program.dependencies)
        return Found(binary, program.dependencies, True)


def settle(job: Job, platform: Platform, answering: Answering) -> tuple[Job, Found]:
    """`obtain`, answering whatever the compiler asks."""
    while (found := obtain(job, platform)).binary.questions:
        job = replace(job, signature=answering(job.signature, found.binary.questions))
    return job, found


def _linked(program: compiler.Program, platform: Platform) -> Binary:
    return program.binary if program.binary.questions else platform.link(program)


def _group(job: Job, platform: Platform) -> tuple[str, Entries]:
    roots = Dependencies(job.roots).digest
    known = platform.key, job.options, job.signature, roots, bool(sys.flags.optimize)
    group = digest(store.compiler_fingerprint() + repr(known))
    entries = _groups[group] = _groups.pop(group, {})
    while len(_groups) > _MAX_GROUPS:
        _groups.popitem(last=False)
    return group, entries


def _find(group: str, entries: Entries, roots: Sequence[Any]) -> Found | None:
    in_memory = _search(group, entries, list(entries), roots)
    return in_memory or _search(group, entries, store.names(group), roots)


def _keep(group: str, entries: Entries, binary: Binary, dependencies: Dependencies) -> None:
    name = _name(dependencies)
    _remember(entries, name, (dependencies.steps, binary))
    store.write(group, name, binary.encode(dependencies.steps))


def prepare(
    jobs: Sequence[tuple[Job, Answering]], platform: Platform, on_ready: Callable[[], object]
) -> None:
    """Compile several jobs on all cores. Any that fails is left for `obtain` to explain."""
    from pyptx.runtime.jit import forking, spawning

    spread = forking.spread if forking.IS_SAFE else spawning.spread

    def finish(payload: bytes, job: Job) -> None:
        steps, unlinked = Binary.decode(payload)
        with locks.compiling:
            dependencies = Dependencies.replay(job.roots, steps)
        binary = _linked(compiler.Program(unlinked, dependencies), platform)
        with locks.compiling:
            _keep(*_group(job, platform), binary, dependencies)
        if not binary.questions:
            on_ready()

    def found(job: Job) -> Found | None:
        with locks.compiling:
            return _find(*_group(job, platform), job.roots)

    while jobs:
        missing = [job for job, _ in jobs if not found(job)]
        if (count := min(worker_count(), len(missing))) > 1:
            spread(missing, count, finish)
        jobs = [
            (replace(job, signature=answering(job.signature, known.binary.questions)), answering)
            for job, answering in jobs
            if (known := found(job)) and known.binary.questions
        ]


def _name(dependencies: Dependencies) -> str:
    return f"{digest(repr(dependencies.steps))}-{dependencies.digest}"


def _remember(entries: Entries, name: str, entry: tuple[Any, Binary]) -> None:
    entries[name] = entry
    if len(entries) > _MAX_IN_GROUP:
        del entries[next(iter(entries))]


def _search(group: str, entries: Entries, names: list[str], roots: Sequence[Any]) -> Found | None:
    def entry(name: str) -> tuple[Any, Binary] | None:
        if name not in entries and (payload := store.read(group, name)):
            _remember(entries, name, Binary.decode(payload))
        return entries.get(name)

    replayed = set()
    for name in names:
        if (reads := name.partition("-")[0]) not in replayed and (sample := entry(name)):
            replayed.add(reads)
            dependencies = Dependencies.replay(roots, sample[0])
            if (
                (wanted := _name(dependencies)) in names
                and (match := entry(wanted))
                and match[1].is_current()
            ):
                return Found(match[1], dependencies, False)
    return None
