"""`@px.autotune`."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pyptx.capture.dependencies import Dependencies
from pyptx.capture.descriptions import describe
from pyptx.errors import CompileError, Error, KernelError, LaunchError
from pyptx.ir.digest import digest
from pyptx.runtime.arrays.array import Array
from pyptx.runtime.arrays.creation import borrow
from pyptx.runtime.devices.device import Device, backend_of, current_queue, refuse_in_capture
from pyptx.runtime.devices.streams import Stream, current_stream, queue_of
from pyptx.runtime.jit import cache
from pyptx.runtime.jit.reflection import Operand
from pyptx.runtime.launch import requests
from pyptx.runtime.launch.kernel import Kernel, jit_of
from pyptx.runtime.support import geometry, host_views, store
from pyptx.runtime.support.callers import call_site, reraise
from pyptx.runtime.tools.bench import bench

Configuration = dict[str, Any]
_SETTINGS = ("grid", "block", "shared", "cluster", "cooperative")
_TRIAL_SECONDS = 0.02
_MAX_REMEMBERED = 4096


class _Trial(NamedTuple):
    number: int
    values: tuple[Any, ...]
    settings: dict[str, Any]


class Tuned:
    """Call it with the arguments that are not tuned. `best` is the last call's configuration."""

    def __init__(
        self,
        kernel: Kernel,
        configurations: list[Configuration],
        settings: dict[str, Any],
        key: Callable[..., Any] | None,
        progress: bool | None,
    ) -> None:
        functools.update_wrapper(self, kernel, updated=())
        self.kernel, self.configurations = kernel, configurations
        self.best: Configuration | None = None
        self._settings, self._key, self._progress = settings, key, progress
        self._winners: dict[Any, int] = {}

    def __call__(self, /, *args: Any, stream: Any = None, **keywords: Any) -> None:
        try:
            number = self._winner(args, keywords, stream and Stream.borrow(stream))
            trial = self._trial(number, args, keywords)
        except Error as error:
            reraise(error)
        self.best = dict(self.configurations[number])
        self._launch(trial, stream)

    def _launch(self, trial: _Trial, stream: Any) -> None:
        parameters = jit_of(self.kernel).parameters
        count = parameters.code.co_argcount
        named = dict(zip(parameters.names[count:], trial.values[count:], strict=True))
        self.kernel.launch(*trial.values[:count], stream=stream, **trial.settings, **named)

    def _named(self, number: int, args: Any, keywords: dict[str, Any]) -> dict[str, Any]:
        parameters, chosen = jit_of(self.kernel).parameters, self.configurations[number]
        free = [name for name in parameters.names if name not in chosen]
        if len(args) > len(free) or keywords.keys() & {*chosen, *free[: len(args)]}:
            hint = f"pass ({', '.join(free)}), each once"
            raise LaunchError(f"{self.kernel.__name__}() got too many arguments", hint)
        given = dict(zip(free, args, strict=False)) | keywords
        given |= {name: x for name, x in chosen.items() if name in parameters.names}
        count = parameters.code.co_posonlyargcount
        leading = tuple(given.pop(name) for name in parameters.names[:count] if name in given)
        return dict(zip(parameters.names, parameters.bind(leading, given), strict=True))

    def _trial(self, number: int, args: Any, keywords: dict[str, Any]) -> _Trial:
        named, chosen = self._named(number, args, keywords), self.configurations[number]
        settings = self._settings | {name: x for name, x in chosen.items() if name in _SETTINGS}
        for name in reversed(_SETTINGS):  # so that the grid can depend on the block
            if callable(settings.get(name)):
                settings[name] = _call_by_name(settings[name], settings | named)
        return _Trial(number, tuple(named.values()), settings)

    def _winner(self, args: Any, keywords: dict[str, Any], stream: Stream | None) -> int:
        named = self._named(0, args, keywords)
        seen = jit_of(self.kernel).parameters.reflect(tuple(named.values()))
        device = requests.device_for(seen.arrays, seen.resources, stream)
        shapes = [x.buffer.layout for x in seen.arrays]
        case = seen.signature(True), repr(_call_by_name(self._key, named) if self._key else shapes)
        if (number := self._winners.get((device, case))) is not None:
            return number
        space = [{name: describe(x) for name, x in c.items()} for c in self.configurations]
        code = Dependencies([jit_of(self.kernel).function]).digest, jit_of(self.kernel).options
        name = digest(repr((store.compiler_fingerprint(), device.name, code, space, case)))
        if stored := store.read("tuning", name):
            number = int(stored)
        else:
            refuse_in_capture(
                (queue_of(stream) if stream else current_queue(device)), "tune a kernel"
            )
            number = self._tune(device, args, keywords)
            store.write("tuning", name, str(number).encode())
        if len(self._winners) >= _MAX_REMEMBERED:
            self._winners.clear()
        return self._winners.setdefault((device, case), number)

    def _tune(self, device: Device, args: Any, keywords: dict[str, Any]) -> int:
        kernel, count = self.kernel, len(self.configurations)
        progress, failures = _Progress(kernel.__name__, count, self._progress), list[Error]()
        platform, trials, jobs = backend_of(device).platform, [], []
        for number in range(count):
            with _noting(failures):
                trial = self._trial(number, args, keywords)
                seen = jit_of(kernel).parameters.reflect(trial.values)
                signature = seen.signature(*geometry.geometry(**trial.settings).mode)
                jobs.append(
                    platform.job(jit_of(kernel).roots(seen), signature, jit_of(kernel).options)
                )
                trials.append((trial, seen, signature))
        cache.prepare(jobs, platform, lambda: progress.step("compiled"))
        device.synchronize()
        times: dict[int, float] = {}
        with current_stream(device) as stream:
            for trial, seen, signature in trials:
                with _noting(failures):
                    written = (
                        jit_of(kernel)
                        .variants.find(backend_of(device), signature, seen)
                        .binary.written
                    )
                    with _restoring([seen.arrays[i] for i in written], device):
                        work = functools.partial(self._launch, trial, stream)
                        times[trial.number] = bench(work, seconds=_TRIAL_SECONDS).seconds
                progress.step("timed")
        if not times:
            progress.finish("no configuration works")
            raise failures[0]
        best = min(times, key=times.__getitem__)
        refused = f"; {len(failures)} did not work" if failures else ""
        progress.finish(f"{self.configurations[best]} takes {times[best] * 1e6:.1f} µs{refused}")
        return best


@contextmanager
def _noting(failures: list[Error]) -> Iterator[None]:
    try:
        yield
    except (CompileError, LaunchError, KernelError) as error:
        failures.append(error)


@contextmanager
def _restoring(operands: list[Operand], device: Device) -> Iterator[None]:
    arrays: list[Any] = []
    for buffer in (x.buffer for x in operands if not x.buffer.readonly):
        if buffer.device is None:
            arrays.append(host_views.as_numpy(buffer.address, buffer.layout, buffer.owner))
        else:
            arrays.append(buffer.owner if isinstance(buffer.owner, Array) else borrow(buffer))
    copies = [array.copy() for array in arrays]
    try:
        yield
    finally:
        try:
            device.synchronize()
        finally:
            for array, copy in zip(arrays, copies, strict=True):
                array[...] = copy
            device.synchronize()


_parameters_of = functools.lru_cache(256)(lambda function: inspect.signature(function).parameters)


def _call_by_name(function: Callable[..., Any], available: dict[str, Any]) -> Any:
    parameters = _parameters_of(function)
    for name, parameter in parameters.items():
        if name not in available and parameter.default is parameter.empty:
            problem = f"a function given to @px.autotune has the unknown parameter `{name}`"
            raise LaunchError(problem, f"choose from {', '.join(available)}")
    return function(**{name: available[name] for name in parameters if name in available})


class _Progress:
    def __init__(self, name: str, total: int, is_shown: bool | None) -> None:
        is_watched = (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self._is_shown = is_watched if is_shown is None else is_shown
        self._prefix, self._total, self._width = f"tuning {name}: ", total, 0
        self._counters = {"compiled": itertools.count(1), "timed": itertools.count(1)}

    def step(self, phase: str) -> None:
        self._show(f"{phase} {next(self._counters[phase])} of {self._total}", "")

    def finish(self, text: str) -> None:
        self._show(text, "\n")

    def _show(self, text: str, end: str) -> None:
        if self._is_shown:
            self._width = max(self._width, len(text))
            print(f"\r{self._prefix}{text:{self._width}}", end=end, file=sys.stderr, flush=True)


def _configurations(space: Any) -> list[Configuration]:
    try:
        if isinstance(space, Mapping):
            rows = itertools.product(*space.values())
            space = [dict(zip(space, row, strict=True)) for row in rows]
        found = [dict(each) for each in space]
    except (TypeError, ValueError):
        found = []
    if not found or any(each.keys() != found[0].keys() for each in found):
        hint = "pass a dict with a list for each name, or a list of dicts with the same names"
        raise CompileError("@px.autotune has nothing to choose from", hint, call_site())
    return found


def autotune(
    space: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]],
    *,
    key: Callable[..., Any] | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Callable[[Kernel], Tuned]:
    """Make a kernel a function that launches it in the fastest of several configurations.

    `space` names parameters and launch settings. `settings` are those of `launch` that it leaves
    out, each a value or a function of parameters and settings, by name. There is a winner for each
    device, signature and set of array shapes; `key`, also such a function, replaces the shapes.
    """
    configurations = _configurations(space)

    def decorate(kernel: Kernel) -> Tuned:
        if not isinstance(kernel, Kernel):
            hint = "put it above @px.kernel"
            raise CompileError(f"@px.autotune cannot take {kernel!r}", hint, call_site())
        parameters, given = jit_of(kernel).parameters, {*configurations[0], *settings}
        unknown = given - {*_SETTINGS, *(configurations[0].keys() & set(parameters.names))}
        problem = None
        if unknown:
            problem = f"`{min(unknown)}` is neither a parameter in `space` nor a launch setting"
        elif missing := {"grid", "block"} - given:
            problem = f"@px.autotune needs `{max(missing)}`"
        elif parameters.code.co_flags & inspect.CO_VARARGS:
            problem = "a kernel with `*args` cannot be tuned"
        if problem:
            hint = f"name each parameter, and choose settings from {', '.join(_SETTINGS)}"
            raise CompileError(problem, hint, call_site())
        return Tuned(kernel, configurations, settings, key, progress)

    return decorate
