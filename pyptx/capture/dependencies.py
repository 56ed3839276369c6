"""Records every Python value that a compilation reads, so that its result is never stale.

A read is a step: a kind, an object that an earlier step (or a root) produced, and a key.
Replaying the steps, in this process or another, gives the same digest exactly when the same
code would be generated. Each step also leaves a guard, which a launch checks in nanoseconds.

CPython runs some calls for the compiler. If a survey finds all that such a call could read, those
reads are the steps. Otherwise the call is itself a step, and its guard makes it again.
"""

from __future__ import annotations

import functools
import io
import operator
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from pyptx.capture import reads
from pyptx.capture.descriptions import describe, is_atom
from pyptx.capture.origins import is_builtin_to_pyptx, is_written_in_pyptx
from pyptx.capture.reads import MISSING, READERS
from pyptx.capture.survey import Survey
from pyptx.errors import CompileError
from pyptx.ir.digest import digest

Step = tuple[str, int, Any]

_SLOW_GUARD_SECONDS = 1e-3
_SLOW_CHECKS_BEFORE_WARNING = 8
ITEM_GUARD, ATTRIBUTE_GUARD, CALL_GUARD = range(3)


class Guard(NamedTuple):
    """Holds while `subject[key]`, or `subject.key`, is `expected`; or while `subject()` is true."""

    kind: int
    subject: Any
    key: Any = None
    expected: Any = None

    def holds(self) -> bool:
        if self.kind == ITEM_GUARD:
            return self.subject.get(self.key, MISSING) is self.expected
        if self.kind == ATTRIBUTE_GUARD:
            return reads.attribute(self.subject, self.key) is self.expected
        return bool(self.subject())


class Call(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    keywords: dict[str, Any]

    def make(self) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # kernels overflow in silence
            return self.function(*self.args, **self.keywords)


class Dependencies:
    def __init__(self, roots: Sequence[Any]) -> None:
        self.roots = tuple(roots)
        self.objects: list[Any] = []
        self.steps: list[Step] = []
        self.guards: list[Guard] = []
        self._numbers: dict[int, int] = {}
        self._values: dict[Step, Any] = {}
        self._descriptions = [self._register(root) for root in roots]
        self._is_replayed_whole = False  # at each launch, in place of all other guards
        self._made_by_calls: set[int] = set()
        self._history, self._history_length = "", 0
        self._surveyed: dict[tuple[int, ...], Call] = {}

    @classmethod
    def replay(cls, roots: Sequence[Any], steps: Iterable[Sequence[Any]]) -> Dependencies:
        """Read again what a compilation read. If the program has changed, the digest differs."""
        dependencies = cls(roots)
        try:
            for kind, number, key in steps:
                if kind == "call":
                    dependencies._repeat_call(key)
                else:
                    dependencies.read(kind, dependencies.objects[number], key)
        except Exception:  # an object is no longer of the kind that a later step expects
            dependencies._descriptions.append("<diverged>")
        return dependencies

    @property
    def digest(self) -> str:
        return digest(repr((self.steps, self._descriptions)))

    def unchanged(self) -> bool:
        return all(guard.holds() for guard in self.guards)

    def first_difference(self, other: Dependencies) -> str:
        labels = ["the function"] * len(self.roots)
        for kind, _, key in self.steps:
            if kind == "call":
                labels.append(f"the result of `{key.split()[0]}`")
            else:
                labels.append("a captured container" if key is None else f"`{key}`")
        rows = zip(labels, self._descriptions, other._descriptions, strict=False)
        return next((label for label, mine, theirs in rows if mine != theirs), "a captured value")

    def read(self, kind: str, subject: Any, key: Any = None) -> Any:
        """Read from `subject`, and depend on the answer. Gives MISSING where Python would raise."""
        number = self._numbers.get(id(subject))
        if number is None:  # it derives from what is already recorded
            return READERS[kind](subject, key)
        step = (kind, number, key)
        if step in self._values:
            return self._values[step]
        value = READERS[kind](subject, key)
        if not _is_fixed_by_version(subject, value):
            self._values[step] = value
            is_code = isinstance(subject, (ModuleType, FunctionType, type))
            if is_code and is_written_in_pyptx(subject):  # nobody changes it while it is loaded
                self._record(step, value, [])
            else:
                self._record(step, value, _guards_for_read(kind, subject, key, value))
        return value

    def call(self, call: Call) -> Any:
        """Have CPython make a call, and depend on whatever could change its answer."""
        inputs = [call.function, *call.args, *call.keywords.values()]
        identity = tuple(id(x) for x in inputs if not _is_constant(x))
        if identity in self._surveyed:
            return call.make()
        survey = Survey(lambda thing: id(thing) in self._numbers)
        survey.explore(inputs)
        if not survey.is_complete:
            self._refuse_iterators(survey.objects.values())
            return self._record_call(call, self._key_for(call))
        for read in survey.reads:
            self.read(*read)
        self._surveyed[identity] = call  # which keeps the identities taken
        return call.make()

    def _register(self, value: Any) -> str:
        if is_atom(value) or (isinstance(value, tuple) and not hasattr(value, "__dict__")):
            return describe(value, self._register)
        if id(value) in self._numbers:
            return f"@{self._numbers[id(value)]}"
        self._numbers[id(value)] = len(self.objects)
        self.objects.append(value)
        return describe(value, self._register)

    def _record(self, step: Step, value: Any, guards: list[Guard] | None) -> None:
        """`guards` is None if each read gives a new object, so that later steps need it anew."""
        self.steps.append(step)
        self._descriptions.append(self._register(value))
        if self._is_replayed_whole:
            return
        if guards is None:
            self._is_replayed_whole = True
            self.guards = [self._watched(self._replays_alike)]
        else:
            self.guards += guards

    def _replays_alike(self) -> bool:
        return Dependencies.replay(self.roots, self.steps)._descriptions == self._descriptions

    def _refuse_iterators(self, things: Iterable[object]) -> None:
        """The guard would take items from it."""
        for thing in things:
            is_captured = id(thing) in self._numbers and id(thing) not in self._made_by_calls
            if is_captured and isinstance(thing, Iterator):
                problem = f"a kernel cannot capture a {type(thing).__name__}, which gets used up"
                raise CompileError(problem, "capture a tuple of its items instead")

    def _key_for(self, call: Call) -> str:
        """The callee's name, a digest of all earlier reads, and the call as a pickle."""
        data, numbers = io.BytesIO(), self._numbers

        class Pickler(pickle.Pickler):
            def persistent_id(self, thing: object) -> int | None:
                return numbers.get(id(thing))

        try:
            Pickler(data).dump(tuple(call))
            encoded = data.getvalue().hex()
        except Exception:
            encoded = "unrepeatable"  # so the kernel is compiled for each launch
        name = str(getattr(call.function, "__name__", type(call.function).__name__))
        return f"{''.join(name.split())} {self._digest_so_far()} {encoded}"

    def _digest_so_far(self) -> str:
        latest = self._descriptions[self._history_length :]
        self._history = digest(self._history + repr(latest))
        self._history_length = len(self._descriptions)
        return self._history

    def _repeat_call(self, key: str) -> None:
        _, history, encoded = key.split(" ")
        if history != self._digest_so_far():
            raise LookupError("this program would not have made the call")
        objects = self.objects

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> object:
                return objects[number]

        self._record_call(Call(*Unpickler(io.BytesIO(bytes.fromhex(encoded))).load()), key)

    def _record_call(self, call: Call, key: str) -> Any:
        inputs = [call.function, *call.args, *call.keywords.values()]
        can_be_made_again = all(id(x) in self._numbers or _is_constant(x) for x in inputs)
        value, count = call.make(), len(self.objects)

        def gives_the_same() -> bool:
            try:
                return _equivalent(call.make(), value)
            except Exception:
                return False

        is_simple = can_be_made_again and _is_constant(value)
        self._record(
            ("call", 0, key), value, [self._watched(gives_the_same)] if is_simple else None
        )
        self._made_by_calls.update(map(id, self.objects[count:]))
        return value

    def _watched(self, test: Callable[[], bool]) -> Guard:
        """A guard that says so if it keeps slowing launches down."""
        slow_checks = 0

        def timed() -> bool:
            nonlocal slow_checks
            start, holds = time.thread_time(), test()
            seconds = time.thread_time() - start
            slow_checks += seconds > _SLOW_GUARD_SECONDS
            if slow_checks == _SLOW_CHECKS_BEFORE_WARNING:
                slow_checks += 1
                code = self.roots[0].__code__
                message = (
                    f"each launch of `{code.co_name}` takes {seconds * 1e3:.0f} ms to see whether "
                    "a compile-time call still gives the same; make that call outside the kernel"
                )
                warnings.warn_explicit(
                    message, RuntimeWarning, code.co_filename, code.co_firstlineno
                )
            return holds

        return Guard(CALL_GUARD, timed)


def _is_fixed_by_version(subject: object, value: object) -> bool:
    """Whether a read stays within the kernel language, which the compiler's fingerprint covers."""
    if isinstance(subject, ModuleType) and subject.__name__ == "pyptx":
        return is_builtin_to_pyptx(value)
    is_code = isinstance(subject, (ModuleType, FunctionType, type))
    return is_code and is_builtin_to_pyptx(subject)


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else is_atom(value)


def _guards_for_read(kind: str, subject: Any, key: Any, value: Any) -> list[Guard] | None:
    reader = READERS[kind]
    if kind == "annotation":
        return []
    if kind == "global":
        return [Guard(ITEM_GUARD, subject.__globals__, key, subject.__globals__.get(key, MISSING))]
    if kind == "cell":
        return [Guard(ATTRIBUTE_GUARD, reads.cell_named(subject, key), "cell_contents", value)]
    if kind == "item" and type(subject) is dict:
        return [Guard(ITEM_GUARD, subject, key, value)]
    if kind == "content" and isinstance(subject, (np.ndarray, np.void)):
        return [Guard(CALL_GUARD, lambda: reader(subject, key) == value)]
    if kind == "content" and not value:
        return [Guard(CALL_GUARD, functools.partial(operator.not_, subject))]
    if kind == "content":
        return [Guard(CALL_GUARD, lambda: _identical(reader(subject, key), value))]
    again = reader(subject, key)
    if again is value and kind == "attribute":
        return [Guard(ATTRIBUTE_GUARD, subject, sys.intern(key), value)]
    if _equivalent(again, value):
        return [Guard(CALL_GUARD, lambda: _equivalent(reader(subject, key), value))]
    return None


def _identical(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _equivalent(a: Any, b: Any) -> bool:
    """For values that are made anew at each read, such as bound methods and computed numbers."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_equivalent, a, b))
    if isinstance(a, (MethodType, BuiltinMethodType, MethodWrapperType)):
        return bool(a == b)
    return is_atom(a) and describe(a) == describe(b)
