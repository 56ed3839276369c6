"""The passes that every kernel goes through, between the front end and a back end.

A back end then adds its own, for what it lacks: see `passes/expand.py` and `passes/splitting.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pyptx.ir.nodes import Module
from pyptx.ir.passes.aliasing import mark_noalias
from pyptx.ir.passes.dead_code import remove_dead_code
from pyptx.ir.passes.flatten import flatten_branches
from pyptx.ir.passes.forwarding import forward_aliases
from pyptx.ir.passes.narrow import narrow
from pyptx.ir.passes.singles import prefer_singles
from pyptx.ir.verify import verify


class Pass(NamedTuple):
    name: str
    run: Callable[[Module], None]
    is_optimisation: bool = True  # so `optimize=False` leaves it out


PASSES = (
    Pass("frontend", lambda module: None),  # a name for the IR as it arrives
    Pass("dead_code", remove_dead_code, is_optimisation=False),
    Pass("narrow", narrow),
    Pass("singles", prefer_singles),
    Pass("forward", forward_aliases),
    Pass("tidy", remove_dead_code),
    Pass("flatten", flatten_branches),
    Pass("noalias", mark_noalias),
)


def run(module: Module, after_each: Callable[[str], None] = lambda name: None) -> None:
    for each in PASSES:
        if module.options.optimize or not each.is_optimisation:
            each.run(module)
        after_each(each.name)
    verify(module)
