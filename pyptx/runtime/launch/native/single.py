"""The plan for a launch that is written `kernel[grid, block](...)`, or in any of the other ways."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

from pyptx.capture.dependencies import Guard
from pyptx.runtime.launch import autograd
from pyptx.runtime.launch.native import format
from pyptx.runtime.launch.native.assembler import BYTES_CONTENTS, Assembler, Held, Plan
from pyptx.runtime.launch.native.launches import Launches
from pyptx.runtime.launch.requests import Request
from pyptx.runtime.support.geometry import Geometry

Bind = Callable[[tuple[Any, ...], dict[str, Any]], tuple[tuple[Any, ...], list[Guard]]]

_GEOMETRY, _STREAM = format.FALLBACK + 1, format.FALLBACK + 2  # among the launcher's settings


def write(
    request: Request, bind: Bind, stream: Any, args: tuple[Any, ...], keywords: dict[str, Any]
) -> Plan:
    plan = Assembler(args, keywords)
    launches = Launches(plan, request.device)
    geometry = _read_geometry(plan, request.geometry)
    sources, guards = bind(plan.args, plan.keywords)
    launches.add(request, geometry, [_held(plan, x) for x in sources])
    plan.require_guards(guards)
    finish(plan, launches, request, plan.setting(_STREAM, stream))
    return plan.finish(None)


def finish(plan: Assembler, launches: Launches, request: Request, stream: Held | None) -> None:
    launches.require_surroundings(stream)
    if autograd.could_warn(request):
        autograd.require_as_now(plan, launches.arrays.tensors)
    launches.commit()


def _held(plan: Assembler, value: Any) -> Any:
    """A default value may change inside, so it is read like an argument."""
    if type(value) is tuple:
        return tuple(_held(plan, x) for x in value)
    return plan.object(value)


def _read_geometry(plan: Assembler, model: Geometry) -> Geometry:
    packed, words = plan.setting(_GEOMETRY, None), struct.unpack("9q", model.packed())
    *sizes, mode, assumed_threads = plan.load_numbers(packed, BYTES_CONTENTS, words)
    plan.pin(mode)
    # The block size of `over` is a guess, until a launch has compiled the kernel.
    plan.pin(assumed_threads)
    return model._replace(grid=tuple(sizes[:3]), block=tuple(sizes[3:6]), shared=sizes[6])
