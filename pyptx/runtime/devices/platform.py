"""What a device's code is compiled for, and the last step after the compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyptx import compiler
from pyptx.abi.binary import Binary
from pyptx.abi.machine import Machine
from pyptx.abi.signature import Signature
from pyptx.abi.target import Target
from pyptx.ir.nodes import Options


class Platform:
    def __init__(self, target: Target, machine: Machine) -> None:
        self.target, self.machine = target, machine
        self.key = f"{target} {machine}"  # for the cache: all that affects the code

    def job(
        self, roots: Sequence[Any], signature: Signature, options: Options, with_texts: bool = False
    ) -> compiler.Job:
        return compiler.Job(
            compiler.Roots(roots),
            signature,
            options,
            self.target,
            self.machine,
            with_texts=with_texts,
        )

    def link(self, program: compiler.Program) -> Binary:
        """The binary as the device loads it. This needs no lock."""
        return program.binary
