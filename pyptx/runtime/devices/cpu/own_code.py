"""Compiles the parts of the runtime that are written in pyptx: the monitor and the launcher."""

from __future__ import annotations

import platform
from types import FunctionType

from pyptx import compiler
from pyptx.abi import target
from pyptx.abi.machine import Machine
from pyptx.abi.signature import ConstArg, NumberArg, Signature
from pyptx.abi.types import i64
from pyptx.ir.nodes import Options
from pyptx.runtime.support import locks, store


def compile_own(
    function: FunctionType, form: compiler.Form, machine: Machine, *constants: object
) -> bytes:
    """`function` takes i64s and then `constants`, and gives an i64."""
    count = function.__code__.co_argcount - len(constants)
    signature = Signature((*[NumberArg(i64)] * count, *[ConstArg("")] * len(constants)), (), True)
    roots = compiler.Roots((function, *constants))
    job = compiler.Job(roots, signature, Options(wraparound=False), target.CPU, machine, form)
    name = f"{function.__module__}.{function.__name__}{constants} {platform.machine()} {machine}"
    with locks.compiling:
        return store.memo(name, lambda: compiler.compile(job, store.memo).binary.code)
