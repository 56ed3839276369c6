"""The specialisations of one kernel, and the choice among them."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from pyptx.abi.binary import Binary
from pyptx.abi.signature import Signature
from pyptx.capture.dependencies import Dependencies, Guard
from pyptx.ir.nodes import Options
from pyptx.runtime.devices.protocols import Backend, Program
from pyptx.runtime.jit import cache
from pyptx.runtime.jit.reflection import Reflection
from pyptx.runtime.support import locks, log

_MAX_SIGNATURES = 512
_MAX_FOR_SIGNATURE = 8
_MAX_PROGRAMS = 2048
_RECOMPILES_BEFORE_WARNING = 8

_programs: OrderedDict[tuple[Backend, int], tuple[Binary, Program]] = OrderedDict()


def load(backend: Backend, binary: Binary, dependencies: Dependencies) -> Program:
    with locks.compiling:
        key = backend, id(binary)
        if key not in _programs:
            _programs[key] = binary, backend.load(binary, dependencies)
        _programs.move_to_end(key)
        entry = _programs[key]
        while len(_programs) > _MAX_PROGRAMS:
            _programs.popitem(last=False)
        return entry[1]


class Variant:
    def __init__(
        self, backend: Backend, signature: Signature, binary: Binary, dependencies: Dependencies
    ) -> None:
        self.binary = binary
        self.dependencies = dependencies
        self.signature = signature
        if not binary.questions:
            self.program = load(backend, binary, dependencies)
        self.log_number = log.register(binary, dependencies) if binary.has_log else 0


def _same(a: Any, b: Any) -> bool:
    """For constants that the signature already describes alike."""
    if isinstance(a, tuple) and not hasattr(a, "__dict__"):
        return type(a) is type(b) and all(map(_same, a, b))
    return (
        a is b
        or type(a) in (int, float, complex, str, bytes, range)
        or isinstance(a, (np.generic, np.dtype))
    )


def roots_of(function: FunctionType, reflection: Reflection) -> tuple[Any, ...]:
    return function, *reflection.constants, *reflection.classes


class Variants:
    def __init__(self, function: FunctionType, options: Options) -> None:
        self._function = function
        self._options = options
        self._known: dict[tuple[Backend, Signature], list[Variant]] = {}
        self._recompiles = 0

    def find(
        self, backend: Backend, signature: Signature, reflection: Reflection, block: Sequence[int]
    ) -> tuple[Variant, list[Guard]]:
        """Also gives all that the choice depends on."""
        guards: list[Guard] = []
        while True:
            variant = self._find(backend, signature, reflection)
            guards += variant.dependencies.guards
            if not (asked := variant.binary.questions):
                return variant, guards
            signature = reflection.answered(block, signature, asked)

    def _find(self, backend: Backend, signature: Signature, reflection: Reflection) -> Variant:
        roots, candidates = (
            roots_of(self._function, reflection),
            self._known.get((backend, signature), []),
        )
        for variant in candidates:
            if _same(variant.dependencies.roots, roots) and variant.dependencies.unchanged():
                return variant
        with locks.compiling:
            job = backend.platform.job(roots, signature, self._options)
            found = cache.obtain(job, backend.platform)
            variant = Variant(backend, signature, found.binary, found.dependencies)
            self._known[backend, signature] = [variant, *candidates[: _MAX_FOR_SIGNATURE - 1]]
            if len(self._known) > _MAX_SIGNATURES:
                del self._known[next(iter(self._known))]
        if found.was_compiled and candidates:
            self._count_recompile(found.dependencies.first_difference(candidates[0].dependencies))
        return variant

    def latest(self) -> tuple[tuple[Any, ...], Signature] | None:
        """The roots and the signature of the last new kind of launch."""
        for (_, signature), found in reversed(self._known.items()):
            return found[0].dependencies.roots, signature
        return None

    def _count_recompile(self, what: str) -> None:
        self._recompiles += 1
        if self._recompiles == _RECOMPILES_BEFORE_WARNING:
            code = self._function.__code__
            message = (
                f"kernel `{self._function.__name__}` has been recompiled {self._recompiles} "
                "times, most recently "
                f"because {what} changed; pass it as an argument instead"
            )
            warnings.warn_explicit(message, RuntimeWarning, code.co_filename, code.co_firstlineno)
