"""The one place where the driver is loaded and called, and its status codes become exceptions."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

from pyptx.driver import direct
from pyptx.errors import DriverError, OutOfMemoryError

_NO_DEVICE = 100
_OUT_OF_MEMORY = 2
NOT_READY = 600
# After one of these, every later call in the process fails too.
_FATAL = frozenset({214, 700, 702, 710, 714, 715, 716, 717, 718, 719})
_LOST_HINT = (
    "the CUDA context is lost, so this process cannot use the GPU again. The fault may come from "
    "an earlier launch: run with CUDA_LAUNCH_BLOCKING=1 to see which, and under compute-sanitizer "
    "with PYPTX_LINEINFO=1 to find the line"
)
_UNSUPPORTED_PTX = 222
HINTS = {
    **dict.fromkeys(_FATAL, _LOST_HINT),
    _UNSUPPORTED_PTX: "the PTX is newer than the driver: update the NVIDIA driver",
}
# The functions that pyptx calls and CUDA 12.0 lacks, each with the hint for such a driver.
LATER_FUNCTIONS = {
    "cuFuncGetParamInfo": "clusters, TMA, cooperative launches, `graph.update` and foreign kernels "
    "need NVIDIA driver 550 or later"
}

_library: direct.Library | None = None
_functions: dict[str, Callable[..., tuple[Any, ...]]] = {}
_failure: DriverError | None = None
_lock = threading.RLock()


def _started() -> direct.Library:
    global _library, _failure
    with _lock:
        if _library is None and _failure is None:
            try:
                library = direct.Library()
                (status,) = library.function("cuInit")(0)
                if status == _NO_DEVICE:
                    raise DriverError("the NVIDIA driver sees no GPU", "check CUDA_VISIBLE_DEVICES")
                if status:
                    raise DriverError(
                        f"the NVIDIA driver did not start (error {status})", "check nvidia-smi"
                    )
                _library = library
            except DriverError as error:
                _failure = error
        if _failure:
            raise DriverError(_failure.message, _failure.hint)
        assert _library
        return _library


def bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DriverError(
            f"cuda-bindings is not installed ({error})", "pip install cuda-bindings"
        ) from None
    return driver


def is_usable() -> bool:
    """Whether the driver has started, in this very process."""
    return _library is not None


def _after_fork() -> None:
    global _library, _failure, _lock
    _lock = threading.RLock()
    if _library is not None:
        _library = None
        _functions.clear()
        _failure = DriverError(
            "this process was forked after CUDA had started, so it cannot use the GPU",
            'start processes with multiprocessing.get_context("spawn")',
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def attempt(name: str, *args: Any) -> tuple[Any, ...]:
    """The call's status, and then its results."""
    try:
        if (function := _functions.get(name)) is None:
            library = _started()
            function = (
                library.function(name) if name in direct.SIGNATURES else getattr(bindings(), name)
            )
            _functions[name] = function
        return function(*args)
    except (AttributeError, RuntimeError) as error:
        hint = LATER_FUNCTIONS.get(name, "update the NVIDIA driver and cuda-bindings")
        raise DriverError(f"the driver has no function {name} ({error})", hint) from None


def call(name: str, *args: Any) -> Any:
    """The call's result, or a tuple of them if it has several."""
    result = attempt(name, *args)
    if result[0]:
        raise failure(name, result[0])
    return result[1] if len(result) == 2 else result[1:]


def failure(name: str, status: Any) -> DriverError:
    name = name.removesuffix("_raw")
    status = bindings().CUresult(status)
    text = (attempt("cuGetErrorString", status)[1] or b"unknown error").decode()
    message = f"{name} failed: {text} ({getattr(status, 'name', status)})"
    if status == _OUT_OF_MEMORY:
        return OutOfMemoryError(message, "free some arrays, or use smaller ones")
    return DriverError(message, HINTS.get(int(status)))


def enum(kind: str, name: str) -> Any:
    """Those in `direct.CONSTANTS` are plain numbers, for the functions there."""
    known = direct.CONSTANTS.get(name)
    return getattr(getattr(bindings(), kind), name) if known is None else known


def structure(kind: str, **fields: Any) -> Any:
    value = getattr(bindings(), kind)()
    for name, field in fields.items():
        setattr(value, name, field)
    return value


def address_of(name: str) -> int:
    """The C function, for callers that are not Python."""
    return _started().address_of(name)


def version() -> int:
    """The newest CUDA release that the driver supports, as 1000 * major + 10 * minor."""
    return int(call("cuDriverGetVersion"))


def release() -> tuple[int, int]:
    """`version()`, as its major and minor numbers."""
    major, rest = divmod(version(), 1000)
    return major, rest // 10


def device_count() -> int:
    """How many CUDA GPUs the driver shows."""
    return int(call("cuDeviceGetCount"))
