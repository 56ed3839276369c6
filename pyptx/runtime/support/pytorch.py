"""Lets calls notice torch.compile and torch.export, without importing PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from pyptx.errors import LaunchError


class NeedsOpError(LaunchError):
    """Only an op can make this launch: it has a traced tensor, or a list of arrays."""


class Hooks:
    """`runtime.ops.entrances` sets them, as ops are built on launches and so lie above this."""

    launch_as_op: Callable[..., None]  # of a kernel, a Shape or None, its arguments and keywords
    call_in_dynamo: Callable[..., Any]  # of an operation, its arguments and its keywords


def is_dynamo_tracing() -> bool:
    """Whether this code is being read by torch.compile, and not run."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_dynamo_compiling())


def is_dynamo_waiting() -> bool:
    """After a graph break, torch.compile tries to trace every function that is called."""
    if "torch._dynamo" not in sys.modules:
        return False
    return bool(sys.modules["torch"]._C._dynamo.eval_frame.get_eval_frame_callback())


def has_symbols(value: object) -> bool:
    """Under torch.export, a tensor's lengths are objects of PyTorch's."""
    if isinstance(value, (tuple, list)):
        return any(map(has_symbols, value))
    return type(value).__name__ == "SymInt"


def outside_dynamo(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    return sys.modules["torch"].compiler.disable(function)(*args, **keywords)
