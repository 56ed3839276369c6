"""Whose a function, class or module is: pyptx's, a standard library's, or the user's."""

from __future__ import annotations

import os
import sys
from types import FunctionType, ModuleType

STANDARD_LIBRARY = os.path.dirname(os.__file__)
_VOCABULARY = (
    "pyptx",
    "pyptx.cuda",
    "pyptx.random",
    "pyptx.tile",
    "pyptx.abi.types",
    "pyptx.abi.elements",
    "pyptx.abi.signature",
)


def module_of(subject: object) -> str:
    if isinstance(subject, FunctionType):  # `functools.wraps` makes `__module__` lie
        name = subject.__globals__.get("__name__")
    elif isinstance(subject, ModuleType):
        name = subject.__name__
    else:
        try:
            name = subject.__module__
        except Exception:
            name = None
    return name if isinstance(name, str) else ""


def is_builtin_to_pyptx(subject: object) -> bool:
    """Whether `subject` is a word of the kernel language, or an instance of one."""
    module = module_of(subject)
    return module in _VOCABULARY or module.startswith("pyptx.lang")


def is_library(subject: object) -> bool:
    """Whether the versions of Python, NumPy and pyptx settle what `subject` does."""
    package = module_of(subject).partition(".")[0]
    if package in sys.stdlib_module_names and isinstance(subject, FunctionType):
        return subject.__code__.co_filename.startswith((STANDARD_LIBRARY, "<frozen"))
    return package in ("numpy", "ml_dtypes", "builtins") or is_builtin_to_pyptx(subject)


def is_in_kernel_library(subject: object) -> bool:
    return module_of(subject).startswith("pyptx.kernels")


def is_written_in_pyptx(subject: object) -> bool:
    """Whether it is of a package of ours that is compiled as a user's code is."""
    return module_of(subject).startswith(
        ("pyptx.kernels", "pyptx.nn.", "pyptx.rt.", "pyptx.spatial.")
    )


def is_in_ray_library(subject: object) -> bool:
    return module_of(subject).startswith("pyptx.rt.")


def is_in_runtime(subject: object) -> bool:
    """Whether it is pyptx's own, and not a part that is written on the public API."""
    is_ours = module_of(subject).partition(".")[0] == "pyptx"
    return is_ours and not is_in_kernel_library(subject)
