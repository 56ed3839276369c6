"""`@px.kernel`."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

from pyptx.abi import questions
from pyptx.abi.annotations import annotations_of
from pyptx.abi.signature import MAX_THREADS, Derivation, KernelBase, Rays, with_gradient
from pyptx.capture.dependencies import Guard
from pyptx.capture.source import remember_sources
from pyptx.errors import CompileError, Error, LaunchError
from pyptx.ir.nodes import Options
from pyptx.runtime.devices import tensor_maps
from pyptx.runtime.devices.device import Device, backend_of, is_available, platform_for
from pyptx.runtime.devices.streams import Stream
from pyptx.runtime.jit import cache, variants
from pyptx.runtime.jit.compiled import Compiled
from pyptx.runtime.jit.function import JitFunction
from pyptx.runtime.jit.parameters import is_method
from pyptx.runtime.jit.reflection import get_ready
from pyptx.runtime.launch import requests
from pyptx.runtime.launch.launchable import Launchable, Launcher
from pyptx.runtime.support.callers import call_site, reraise, user_frame
from pyptx.runtime.support.geometry import Geometry, geometry

_LIMITS = {
    "max_threads": (1, MAX_THREADS),
    "min_blocks": (1, 32),
    "max_registers": (24, 255),
    "stages": (1, 8),
    "max_turns": (1, 1 << 17),
}


class Kernel(Launchable, KernelBase):
    """A function that runs on a device, once for each thread. `@px.kernel` makes one."""

    def __init__(
        self, function: Any, options: Options = Options(), namespace: dict[str, Any] | None = None
    ) -> None:
        if isinstance(function, staticmethod):
            function = function.__func__
        if not isinstance(function, FunctionType):
            hint = "decorate a `def` or a lambda, and pass options by name"
            raise CompileError(f"@px.kernel cannot take {function!r}", hint, call_site())
        remember_sources(function)
        functools.update_wrapper(self, function)
        super().__init__(min(256, options.max_threads or 256))
        if os.environ.get("PYPTX_CHECK", "0") not in ("", "0"):
            options = options._replace(check=True)
        self._function = function
        self._options = options
        self._jit = JitFunction(function, options, namespace or {})

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """A kernel that is a method gets its instance as `self`."""
        if instance is None or not is_method(self._function):
            return self
        return BoundKernel(self, instance)

    def _bind_arguments(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        return self._jit.bind(args, keywords)

    def _guards_for_defaults(self) -> list[Guard]:
        return self._jit.parameters.guards_for_defaults()

    def _rays_on(self, device: Device | None) -> Rays | None:
        """Without a device, it is being compiled for a GPU that is not here."""
        if not self._jit.max_depth:
            return None
        from pyptx.runtime.devices.cuda import optix

        return Rays(self._jit.max_depth, device is None or optix.is_chosen(backend_of(device).gpu))

    def _prepare(
        self, shape: Geometry, stream: Stream | None, values: tuple[Any, ...]
    ) -> requests.Request:
        reflection, max_threads = self._jit.reflect(values), self._options.max_threads
        device = requests.device_for(reflection.arrays, reflection.resources, stream)
        rays = self._rays_on(device)
        if get_ready(reflection.resources, bool(rays and rays.uses_optix)):
            reflection = self._jit.reflect(values)
        signature = reflection.signature(*shape.mode)
        signature = signature._replace(derivations=self._jit.derivations, rays=rays)
        variant, guards = self._jit.variants.find(
            backend_of(device), signature, reflection, shape.block
        )
        binary, data = variant.binary, reflection.data
        if shape.covers and any(x.kind == questions.BLOCK for x, _ in variant.signature.answers):
            problem = (
                f"`{self.__name__}` has tiles, which belong to blocks, and `over` counts threads"
            )
            raise LaunchError(problem, f"write {self.__name__}[blocks, 128](...)")
        if shape.covers:
            fitted = self._fitted(
                shape, min(variant.program.suggest_threads(0), max_threads or MAX_THREADS)
            )
            if fitted is not shape:
                return self._prepare(fitted._replace(covers=None), stream, values)
        requests.check_dynamic_shared(shape, binary.dynamic_shared_bytes)
        if binary.tensor_maps and shape.blocks:
            tensor_maps.check(binary.tensor_maps, [x.name for x in reflection.arrays], bytes(data))
        if binary.has_log:
            data.add_log(backend_of(device).log_address(), variant.log_number)
        request = requests.Request(
            self,
            variant.program,
            shape,
            device,
            bytes(data),
            reflection.arrays,
            binary.written,
            shape.cooperative,
            reflection.resources,
            requests.Recipe(
                reflection.leaves, binary, guards, max_threads, variant.signature.answers
            ),
        )
        requests.check(request, binary.shared_bytes)
        return request

    def compile(
        self,
        /,
        *args: Any,
        arch: str | None = None,
        cluster: Any = 1,
        cooperative: bool = False,
        **keywords: Any,
    ) -> Compiled:
        """Compile for example arguments, or for types such as `px.f32` and `px.Array[px.f32, 2]`.

        `arch` is "cpu", "webgpu" or a GPU's, as in "sm_90". By default it is the launch's.
        A kernel with tiles is compiled for `block=` threads, by default 128. With `gradient=True`,
        it is the kernel that pyptx derives for the gradient by all its arrays of floats.
        """
        try:
            block = self._jit.usual_block()
            if "block" in keywords and "block" not in self._jit.parameters.names:
                block = geometry(1, keywords.pop("block")).block
            is_own = "gradient" in self._jit.parameters.names
            wants_gradient = not is_own and keywords.pop("gradient", False)
            reflection, signature = self._jit.specialize(args, keywords, cluster, cooperative)
            signature = with_gradient(signature) if wants_gradient else signature
            device = (
                _device_with(arch)
                if arch is not None
                else requests.device_for(reflection.arrays, reflection.resources, None)
            )
            platform = backend_of(device).platform if device else platform_for(arch or "")
            if rays := self._rays_on(device):
                uses_optix = rays.uses_optix and platform.target.has_ptx
                signature = signature._replace(rays=rays._replace(uses_optix=uses_optix))
            job = platform.job(
                self._jit.roots(reflection), signature, self._options, with_texts=True
            )
            job, found = cache.settle(job, platform, functools.partial(reflection.answered, block))
            program = None
            if device:
                program = variants.load(backend_of(device), found.binary, found.dependencies)
        except Error as error:
            reraise(error)
        return Compiled(job, found.binary, program)

    def __reduce__(self) -> tuple[Any, ...]:
        from pyptx.runtime.jit.pickling import reduce_kernel

        return reduce_kernel(self, self._function, self._options, self._jit.parameters.namespace)

    def __repr__(self) -> str:
        return f"<kernel {self._function.__qualname__}>"


class BoundKernel:
    """`instance.kernel`, which is launched and compiled as the kernel is."""

    def __init__(self, kernel: Kernel, instance: object) -> None:
        self._kernel, self._instance = kernel, instance

    def __getitem__(self, configuration: Any) -> Launcher:
        return self._passing_self(self._kernel[configuration])

    def over(self, extent: Any) -> Launcher:
        return self._passing_self(self._kernel.over(extent))

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._kernel, name)
        return self._passing_self(found) if name in ("launch", "compile") else found

    def __call__(self, *args: Any, **keywords: Any) -> None:
        self._kernel(*args, **keywords)

    def _passing_self(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **keywords: Any) -> Any:
            if self._has_self(args, keywords):
                return function(*args, **keywords)
            return function(self._instance, *args, **keywords)

        return call

    def _has_self(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        """`sim.step[1, 1](sim)` passes `self` itself, which a program may also do."""
        if not args:
            return "self" in keywords
        function = self._kernel._function
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        given = len(args) + sum(name in keywords for name in names)
        if given >= len(names) and not function.__code__.co_flags & inspect.CO_VARARGS:
            return True
        return args[0] is self._instance and given >= len(names) - len(function.__defaults__ or ())


def jit_of(kernel: Kernel) -> JitFunction:
    return kernel._jit


def with_options(kernel: Kernel, changes: dict[str, Any]) -> Kernel:
    """The same function as another kernel, with some options of `@px.kernel` changed."""
    _check_options(changes)
    options = kernel._options._replace(**changes)
    return Kernel(kernel._function, options, kernel._jit.parameters.namespace)


def derived(kernel: Kernel, derivation: Derivation, threads: int) -> Kernel:
    """Its derivative, for blocks of this size, which more registers must not make too large."""
    if kernel._jit.max_depth:
        problem = f"`{kernel.__name__}` is a raygen function, which has no derived gradient"
        raise CompileError(problem, "give its op a backward, or use scene.closest in a kernel")
    made = with_options(kernel, {"max_threads": threads})
    made._jit.derivations = (*kernel._jit.derivations, derivation)
    made._is_numbered = kernel._is_numbered
    return made


def own_kernel(function: Callable[..., None]) -> Kernel:
    """One that the runtime launches for itself, and that a graph therefore does not number."""
    made = Kernel(function)
    made._is_numbered = False
    return made


def _device_with(arch: str) -> Device | None:
    if arch == "cpu":
        return Device("cpu")
    return Device("cuda:0") if is_available() and Device("cuda:0").arch == arch else None


def _check_options(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in Options._fields:
            hint = f"the options are {', '.join(Options._fields)}"
            raise CompileError(f"@px.kernel has no option `{name}`", hint, call_site())
        low, high = _LIMITS.get(name, (False, True))
        if not (
            (value is None and name in _LIMITS)
            or (type(value) is type(low) and low <= value <= high)
        ):
            hint = (
                f"use an integer from {low} to {high}" if name in _LIMITS else "use True or False"
            )
            raise CompileError(f"`{name}` cannot be {value!r}", hint, call_site())


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    *,
    check: bool = False,
    optimize: bool = True,
    fma: bool = True,
    fastmath: bool = False,
    wraparound: bool = True,
    max_threads: int | None = None,
    min_blocks: int | None = None,
    max_registers: int | None = None,
    stages: int | None = None,
    max_turns: int | None = None,
) -> Callable[[Callable[..., Any]], Kernel]: ...
@overload
def kernel(function: Callable[..., Any], /, **options: Any) -> Kernel: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Make a function a kernel. It is compiled at its first launch with each kind of arguments.

    `check=True` looks for bugs as it runs; `optimize=False` leaves most optimisation out.
    `fma=False` forbids fusing a multiply and an add; `fastmath=True` allows approximations.
    `wraparound=False` promises that no run-time index is negative. `max_threads`, `min_blocks` and
    `max_registers` are CUDA's launch bounds. `stages` is how many turns of a loop have their tiles
    loaded at once. `max_turns` is how many turns of a loop a gradient can keep: by default up to
    1024, or 64 on WebGPU.
    """
    _check_options(options)

    def decorate(function: Any) -> Kernel:
        annotations = annotations_of(function) if isinstance(function, FunctionType) else {}
        written = " ".join(x for x in annotations.values() if isinstance(x, str))
        around = user_frame().f_locals if written else {}
        return Kernel(
            function, Options(**options), {name: x for name, x in around.items() if name in written}
        )

    return decorate if function is None else decorate(function)
