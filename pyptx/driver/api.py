"""The one place where the driver is loaded and called, and its status codes become exceptions."""

from __future__ import annotations

import os
import threading
from typing import Any

from pyptx.errors import DriverError, OutOfMemoryError

_OLDEST_DRIVER = 12000
_OUT_OF_MEMORY = 2
NOT_READY = 600
# After one of these, every later call in the process fails too.
_FATAL = frozenset({214, 700, 702, 710, 714, 715, 716, 717, 718, 719})
_LOST_HINT = (
    "the CUDA context is lost, so this process cannot use the GPU again. The fault may come from "
    "an "
    "earlier launch: run with CUDA_LAUNCH_BLOCKING=1 to see which, and under compute-sanitizer "
    "with PYPTX_LINEINFO=1 to find the line"
)

_bindings: Any = None
_failure: DriverError | None = None
_lock = threading.Lock()


def bindings() -> Any:
    """`cuda.bindings.driver`, with the driver started."""
    global _bindings, _failure
    if _bindings is None:
        with _lock:
            if _bindings is None and _failure is None:
                try:
                    _bindings = _start()
                except DriverError as error:
                    _failure = error
            if _failure:
                raise DriverError(_failure.message, _failure.hint)
    return _bindings


def _start() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DriverError(
            f"cuda-bindings is not installed ({error})", "pip install cuda-bindings"
        ) from None
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise DriverError(
            "no NVIDIA driver was found", "install one, or set PYPTX_DEVICE=cpu"
        ) from None
    if status:
        raise DriverError(
            f"the NVIDIA driver did not start ({status.name})",
            "check nvidia-smi and CUDA_VISIBLE_DEVICES",
        )
    if (found := driver.cuDriverGetVersion()[1]) < _OLDEST_DRIVER:
        raise DriverError(
            f"the driver supports only CUDA {found // 1000}", "install driver 525 or later"
        )
    return driver


def is_usable() -> bool:
    """Whether the driver has started, in this very process."""
    return _bindings is not None


def _after_fork() -> None:
    global _bindings, _failure, _lock
    _lock = threading.Lock()
    if _bindings is not None:
        _bindings = None
        _failure = DriverError(
            "this process was forked after CUDA had started, so it cannot use the GPU",
            'start processes with multiprocessing.get_context("spawn")',
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def attempt(name: str, *args: Any) -> tuple[Any, ...]:
    """The call's status, and then its results."""
    try:
        result: tuple[Any, ...] = getattr(_bindings or bindings(), name)(*args)
    except (AttributeError, RuntimeError) as error:
        hint = "update the NVIDIA driver and cuda-bindings"
        raise DriverError(f"the driver has no function {name} ({error})", hint) from None
    return result


def call(name: str, *args: Any) -> Any:
    """The call's result, or a tuple of them if it has several."""
    result = attempt(name, *args)
    if result[0]:
        raise failure(name, result[0])
    return result[1] if len(result) == 2 else result[1:]


def failure(name: str, status: Any) -> DriverError:
    text = (attempt("cuGetErrorString", status)[1] or b"unknown error").decode()
    message = f"{name} failed: {text} ({getattr(status, 'name', status)})"
    if status == _OUT_OF_MEMORY:
        return OutOfMemoryError(message, "free some arrays, or use smaller ones")
    return DriverError(message, _LOST_HINT if status in _FATAL else None)


def enum(kind: str, name: str) -> Any:
    return getattr(getattr(bindings(), kind), name)


def structure(kind: str, **fields: Any) -> Any:
    value = getattr(bindings(), kind)()
    for name, field in fields.items():
        setattr(value, name, field)
    return value


def address_of(name: str) -> int:
    """The C function, for callers that are not Python."""
    return int(call("cuGetProcAddress", name.encode(), _OLDEST_DRIVER, 0)[0])


def version() -> int:
    """The newest CUDA release that the driver supports, as 1000 * major + 10 * minor."""
    return int(call("cuDriverGetVersion"))


def device_count() -> int:
    return int(call("cuDeviceGetCount"))
