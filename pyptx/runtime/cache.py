"""Finds the binary for a function and a signature: in memory, on disk, or by compiling.

What is known before compiling (the function, the signature, the options, the target and the
compiler) names a group. An entry in it records the reads that its compilation made, and is named
by them and by what they gave. Making those reads again tells whether it still applies.
"""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pyptx.frontend.dependencies import Dependencies
from pyptx.ir.digest import digest
from pyptx.ir.nodes import Options
from pyptx.lang.signature import Signature
from pyptx.runtime import locks, stacks, store
from pyptx.runtime.binary import Binary, store_span
from pyptx.runtime.devices.base import Compiler

Entries = dict[str, tuple[Any, Binary]]  # by name: the reads, and the result
_MAX_GROUPS = 1024
_MAX_IN_GROUP = 64


class Found(NamedTuple):
    binary: Binary
    dependencies: Dependencies
    was_compiled: bool


_groups: OrderedDict[str, Entries] = OrderedDict()


def obtain(
    roots: Sequence[Any],
    signature: Signature,
    options: Options,
    compiler: Compiler,
    with_texts: bool = False,
) -> Found:
    with locks.compiling:
        group, entries = _group(roots, signature, options, compiler)
        found = _find(group, entries, roots)
        if found and (not with_texts or "ir" in found.binary.texts):
            return found
        binary, dependencies = _compile(roots, signature, options, compiler, with_texts)
        _keep(group, entries, binary, dependencies)
        return Found(binary, dependencies, True)


def _group(
    roots: Sequence[Any], signature: Signature, options: Options, compiler: Compiler
) -> tuple[str, Entries]:
    known = compiler.key, options, signature, Dependencies(roots).digest, bool(sys.flags.optimize)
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
    wanted: Sequence[tuple[Sequence[Any], Signature]],
    options: Options,
    compiler: Compiler,
    on_ready: Callable[[], object],
) -> None:
    """Compile several variants on all cores. Any that fails is left for `obtain` to explain."""
    from pyptx.runtime import forking

    def start(roots: Sequence[Any], signature: Signature) -> bytes:
        binary, dependencies = _compile(roots, signature, options, compiler.before_linking(), False)
        return binary.encode(dependencies.steps)

    def finish(payload: bytes, roots: Sequence[Any], signature: Signature) -> None:
        steps, unlinked = Binary.decode(payload)
        if binary := compiler.link(unlinked):
            with locks.compiling:
                place = _group(roots, signature, options, compiler)
                _keep(*place, binary, Dependencies.replay(roots, steps))
        on_ready()

    with locks.compiling:
        missing = [x for x in wanted if not _find(*_group(*x, options, compiler), x[0])]
    forking.spread(start, finish, missing)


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


def _compile(
    roots: Sequence[Any],
    signature: Signature,
    options: Options,
    compiler: Compiler,
    with_texts: bool,
) -> tuple[Binary, Dependencies]:
    from pyptx.frontend import entry
    from pyptx.ir.text import to_text

    with entry.room_to_compile():
        result = entry.translate(roots, signature, options, compiler.target)
        texts = {"ir": to_text(result.module)} if with_texts else {}
        output = stacks.call(
            lambda: compiler.compile(result.module, result.dependencies, with_texts)
        )
    binary = Binary(
        output.code,
        output.entry,
        result.written,
        result.reads,
        [(site.template, store_span(site.span, result.dependencies)) for site in result.sites],
        result.has_log,
        result.shared_bytes,
        result.dynamic_shared_bytes,
        result.needs_stack,
        result.tensor_maps,
        output.details,
        texts | output.texts,
        output.files,
    )
    return binary, result.dependencies
