"""`@px.autotune`."""

from __future__ import annotations

import functools
import inspect
import itertools
import json
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from pyptx.abi.annotations import signature_of
from pyptx.abi.layout import survey
from pyptx.abi.signature import VECTOR_BYTES, Signature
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
from pyptx.runtime.launch import launchable, requests
from pyptx.runtime.launch.kernel import Kernel, jit_of, with_options
from pyptx.runtime.launch.native.plans import Plans
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.operation import Operation
from pyptx.runtime.ops.tracer import Tracer
from pyptx.runtime.support import geometry, host_views, pytorch, store
from pyptx.runtime.support.callers import call_site, reraise
from pyptx.runtime.support.tracing import Shape, current_tracer, refuse_in_op
from pyptx.runtime.tools.bench import bench
from pyptx.runtime.tools.tuning_report import Progress, Result, fastest_first

if TYPE_CHECKING:
    from pyptx.runtime.launch.native.assembler import Plan

Configuration = dict[str, Any]
Caller = Callable[..., Any]  # of a function and its arguments
_Case = tuple[Signature, str]  # what has a winner of its own
_Measured = list[tuple[float | None, str | None]]  # of each configuration: seconds, or a problem
_OPTIONS = ("stages", "max_registers")  # of `@px.kernel`
_SETTINGS = ("grid", "block", "shared", "cluster", "cooperative")
_TRIAL_SECONDS = 0.02
_MAX_REMEMBERED = 4096


class _Trial(NamedTuple):
    number: int
    values: tuple[Any, ...]
    settings: dict[str, Any]


class _Outcome(NamedTuple):
    winner: int
    measured: _Measured


class Tuned:
    """Call it with the arguments that are not tuned."""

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
        self._kernels = _kernels_for(kernel, configurations)
        self._last: tuple[Configuration | None, _Measured] = None, []
        self._settings, self._key, self._progress = settings, key, progress
        self._outcomes: dict[Any, _Outcome] = {}
        self._plans = Plans()
        self._operations: dict[int, Operation] = {}  # each launches one configuration
        self._entry: Callable[..., None] = self._call_in_python

    @property
    def best(self) -> Configuration | None:
        """The last call's configuration."""
        configuration, _ = self._last
        return None if configuration is None else dict(configuration)

    @best.setter
    def best(self, configuration: Configuration | None) -> None:
        self._last = configuration, []  # this chooses nothing: the next call replaces it

    @property
    def timings(self) -> list[Result]:
        """How every configuration did when `best` was chosen, the fastest first."""
        _, measured = self._last
        return fastest_first(self._results(measured)) if measured else []

    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        """`stream=` chooses a stream. Other keywords go to the kernel."""
        self._entry(*args, **keywords)

    def _call_in_python(self, /, *args: Any, **keywords: Any) -> None:
        stream = keywords.pop("stream", None)
        if pytorch.is_dynamo_tracing() and stream is None:
            pytorch.Hooks.launch_as_op(self, None, args, keywords)
        elif pytorch.is_dynamo_tracing() or pytorch.is_dynamo_waiting():
            pytorch.outside_dynamo(self._call_in_python, *args, stream=stream, **keywords)
        elif tracer := cast(Tracer, current_tracer.get()):
            if stream is not None:
                refuse_in_op("choose a stream", "call the op inside `with stream:`")
            with tracer.launching():
                self._note(tracer, args, keywords)
        else:
            self._call_now(args, keywords, stream)

    __call__._torchdynamo_inline = _call_in_python  # type: ignore[attr-defined]

    def _call_now(self, args: tuple[Any, ...], keywords: dict[str, Any], stream: Any) -> None:
        try:
            device, outcome = self._outcome(args, keywords, stream and Stream.borrow(stream))
            trial = self._trial(number := outcome.winner, args, keywords)
        except pytorch.NeedsOpError:
            pytorch.Hooks.launch_as_op(self, None, args, keywords)
            return
        except Error as error:
            reraise(error)
        self._last = self.configurations[outcome.winner], outcome.measured
        self._launch(trial, stream)
        if stream is None:
            if number not in self._operations:
                self._operations[number] = self._operation_for(number)
            write = functools.partial(self._write_plan, trial, device, args, keywords)
            if self._plans.consider(self._operations[number], device, write):
                self._entry = self._plans.launcher(self._call_in_python)

    def _operation_for(self, number: int) -> Operation:
        def launch(*args: Any, **keywords: Any) -> None:
            tracer = cast(Tracer, current_tracer.get())
            self._traced_case(tracer, self._named(number, args, keywords))
            self._launch(self._trial(number, args, keywords, tracer.run), None)

        return Operation(cast(FunctionType, launch))

    def _write_plan(
        self, trial: _Trial, device: Device, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Plan:
        from pyptx.runtime.ops import replay

        shape = _geometry_of(trial.settings)
        request = launchable.prepare(self._kernels[trial.number], shape, trial.values)
        last_call = setattr, self, "_last", self._last
        return replay.of_launch(self._operations[trial.number], request, args, keywords, last_call)

    def _note(self, tracer: Tracer, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Inside an op. Tuning needs real arrays, so without a winner, the call is put off."""
        case = self._traced_case(tracer, self._named(0, args, keywords))
        if outcome := self._known_outcome(tracer.device, case):
            self._last = self.configurations[outcome.winner], outcome.measured
            self._launch(self._trial(outcome.winner, args, keywords, tracer.run), None)
            return
        failures: dict[int, Error] = {}
        for number in range(len(self.configurations)):  # any of them shows what it writes
            with _noting(failures, number):
                trial = self._trial(number, args, keywords, tracer.run)
                shape = Shape(_geometry_of, (trial.settings,))
                request = tracer.rehearse(self._kernels[number], shape, trial.values)
                if tracer.is_differentiating:  # which needs one kernel now, and any will do
                    self._launch(trial, None)
                else:
                    tracer.add_step(self, None, (args, keywords), request, call_site())
                return
        raise failures[0]

    def _traced_case(self, tracer: Tracer, named: dict[str, Any]) -> _Case:
        """It pins all that the choice of a winner depends on."""
        arrays = [tracer.own(x) for x in trees.flatten(named)[0] if trees.is_any_array(x)]
        for array in arrays:
            *_, bits, _, _ = survey(array.shape, list(array.strides), array.ndim, array.itemsize)
            bool((array.address | bits) % VECTOR_BYTES)
        seen = jit_of(self.kernel).parameters.reflect(tracer.examples(tuple(named.values())))
        key = (
            _call_by_name(self._key, named, tracer.run) if self._key else [x.layout for x in arrays]
        )
        return seen.signature(True), repr(key)

    def _launch(self, trial: _Trial, stream: Any) -> None:
        parameters = jit_of(self.kernel).parameters
        count = parameters.code.co_argcount
        named = dict(zip(parameters.names[count:], trial.values[count:], strict=True))
        kernel = self._kernels[trial.number]
        kernel.launch(*trial.values[:count], stream=stream, **trial.settings, **named)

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

    def _trial(
        self, number: int, args: Any, keywords: dict[str, Any], call: Caller = operator.call
    ) -> _Trial:
        named, chosen = self._named(number, args, keywords), self.configurations[number]
        settings = self._settings | {name: x for name, x in chosen.items() if name in _SETTINGS}
        for name in reversed(_SETTINGS):  # so that the grid can depend on the block
            if callable(settings.get(name)):
                settings[name] = _call_by_name(settings[name], settings | named, call)
        return _Trial(number, tuple(named.values()), settings)

    def _outcome(
        self, args: Any, keywords: dict[str, Any], stream: Stream | None
    ) -> tuple[Device, _Outcome]:
        named = self._named(0, args, keywords)
        seen = jit_of(self.kernel).parameters.reflect(tuple(named.values()))
        device = requests.device_for(seen.arrays, seen.resources, stream)
        shapes = [x.buffer.layout for x in seen.arrays]
        case = seen.signature(True), repr(_call_by_name(self._key, named) if self._key else shapes)
        if (outcome := self._known_outcome(device, case)) is None:
            refuse_in_capture(
                queue_of(stream) if stream else current_queue(device), "tune a kernel"
            )
            outcome = self._tune(device, args, keywords)
            store.write("tuning", self._stored_name(device, case), json.dumps(outcome).encode())
            self._remember(device, case, outcome)
        return device, outcome

    def _known_outcome(self, device: Device, case: _Case) -> _Outcome | None:
        if (outcome := self._outcomes.get((device, case))) is None:
            if stored := store.read("tuning", self._stored_name(device, case)):
                self._remember(device, case, outcome := _Outcome(*json.loads(stored)))
        return outcome

    def _stored_name(self, device: Device, case: _Case) -> str:
        space = [{name: describe(x) for name, x in c.items()} for c in self.configurations]
        code = Dependencies([jit_of(self.kernel).function]).digest, jit_of(self.kernel).options
        return digest(repr((store.compiler_fingerprint(), device.name, code, space, case)))

    def _remember(self, device: Device, case: _Case, outcome: _Outcome) -> None:
        if len(self._outcomes) >= _MAX_REMEMBERED:
            self._outcomes.clear()
        self._outcomes[device, case] = outcome

    def _tune(self, device: Device, args: Any, keywords: dict[str, Any]) -> _Outcome:
        count = len(self.configurations)
        progress = Progress(self.kernel.__name__, count, self._progress)
        failures: dict[int, Error] = {}
        platform, trials, jobs = backend_of(device).platform, [], []
        for number in range(count):
            with _noting(failures, number):
                trial, jit = self._trial(number, args, keywords), jit_of(self._kernels[number])
                seen, shape = jit.parameters.reflect(trial.values), _geometry_of(trial.settings)
                job = platform.job(jit.roots(seen), seen.signature(*shape.mode), jit.options)
                jobs.append((job, functools.partial(seen.answered, shape.block)))
                trials.append((trial, seen, shape))
        cache.prepare(jobs, platform, lambda: progress.step("compiled"))
        device.synchronize()
        times: dict[int, float] = {}
        with current_stream(device) as stream:
            for trial, seen, shape in trials:
                with _noting(failures, trial.number):
                    request = launchable.prepare(self._kernels[trial.number], shape, trial.values)
                    with _restoring([seen.arrays[i] for i in request.written], device):
                        work = functools.partial(self._launch, trial, stream)
                        times[trial.number] = bench(work, seconds=_TRIAL_SECONDS).seconds
                progress.step("timed")
        measured: _Measured = [
            (None, failures[n].message.partition("\n")[0]) if n in failures else (times[n], None)
            for n in range(count)
        ]
        progress.finish(self._results(measured))
        if len(failures) == count:
            raise next(iter(failures.values()))
        return _Outcome(min(sorted(times.keys() - failures), key=times.__getitem__), measured)

    def _results(self, measured: _Measured) -> list[Result]:
        return [Result(dict(c), *x) for c, x in zip(self.configurations, measured, strict=True)]


@contextmanager
def _noting(failures: dict[int, Error], number: int) -> Iterator[None]:
    try:
        yield
    except (CompileError, LaunchError, KernelError) as error:
        failures[number] = error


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


def _geometry_of(settings: dict[str, Any]) -> geometry.Geometry:
    return geometry.geometry(**settings)


_parameters_of = functools.lru_cache(256)(lambda function: signature_of(function).parameters)


def _call_by_name(
    function: Callable[..., Any], available: dict[str, Any], call: Caller = operator.call
) -> Any:
    parameters = _parameters_of(function)
    for name, parameter in parameters.items():
        if name not in available and parameter.default is parameter.empty:
            problem = f"a function given to @px.autotune has the unknown parameter `{name}`"
            raise LaunchError(problem, f"choose from {', '.join(available)}")
    return call(function, **{name: available[name] for name in parameters if name in available})


def _kernels_for(kernel: Kernel, configurations: list[Configuration]) -> list[Kernel]:
    """The kernel with each one's options. A parameter that has an option's name hides it."""
    parameters = jit_of(kernel).parameters.names
    names = [name for name in _OPTIONS if name in configurations[0] and name not in parameters]
    changes = [{name: each[name] for name in names} for each in configurations]
    made = {repr(x): with_options(kernel, x) if x else kernel for x in changes}
    return [made[repr(x)] for x in changes]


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

    `space` names parameters, launch settings, and the options `stages` and `max_registers`.
    `settings` are those of `launch` that it leaves out, each a value or a function of parameters
    and settings, by name. There is a winner for each device, signature and set of array shapes;
    `key`, also such a function, replaces the shapes. A configuration that cannot be compiled or
    launched is skipped. The function's `.best` is the last winner, and `.timings` has them all.
    """
    configurations = _configurations(space)

    def decorate(kernel: Kernel) -> Tuned:
        if not isinstance(kernel, Kernel):
            hint = "put it above @px.kernel"
            raise CompileError(f"@px.autotune cannot take {kernel!r}", hint, call_site())
        parameters, given = jit_of(kernel).parameters, {*configurations[0], *settings}
        unknown = given - {*_SETTINGS, *(configurations[0].keys() & {*parameters.names, *_OPTIONS})}
        problem = None
        if unknown:
            problem = f"`{min(unknown)}` is neither a parameter in `space` nor a launch setting"
        elif missing := {"grid", "block"} - given:
            problem = f"@px.autotune needs `{max(missing)}`"
        elif parameters.code.co_flags & inspect.CO_VARARGS:
            problem = "a kernel with `*args` cannot be tuned"
        if problem:
            hint = (
                f"name each parameter, and choose settings from {', '.join(_SETTINGS)}; "
                f"`space` may also have {' and '.join(_OPTIONS)}"
            )
            raise CompileError(problem, hint, call_site())
        return Tuned(kernel, configurations, settings, key, progress)

    return decorate
