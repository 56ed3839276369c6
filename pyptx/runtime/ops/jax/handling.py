"""What XLA calls when its program comes to an op."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax

from pyptx.abi.layout import Layout, dense
from pyptx.abi.types import u8
from pyptx.runtime.devices.device import Device
from pyptx.runtime.devices.streams import borrowed_stream
from pyptx.runtime.launch.native.plans import Plans
from pyptx.runtime.launch.requests import Request
from pyptx.runtime.memory.buffers import Buffer, device_at
from pyptx.runtime.ops import running, trees
from pyptx.runtime.ops.jax import xla
from pyptx.runtime.ops.libraries import OURS
from pyptx.runtime.ops.sites import Site, changed_error
from pyptx.runtime.ops.trace import Match, Trace

if TYPE_CHECKING:
    from pyptx.runtime.launch.native.assembler import Plan

_TARGET = "pyptx_op"


class _Call:
    """One place in a compiled program. Only the addresses change from one run to the next."""

    def __init__(self, site: Site, inputs: list[Any], results: list[Layout], scratch: int) -> None:
        self._site, self._inputs, self._results, self._scratch_bytes = (
            site,
            inputs,
            results,
            scratch,
        )
        self._structure = trees.flat_structure(inputs)
        self._plans = Plans()
        self.run: Callable[..., None] = self._run_in_python

    def _buffers(
        self, addresses: Sequence[int], model: Buffer
    ) -> tuple[list[Any], list[Buffer], Buffer]:
        """The inputs, the results and the scratch memory."""
        rest = iter(addresses)
        inputs = [
            model._replace(address=next(rest), layout=x.layout) if type(x) is Buffer else x
            for x in self._inputs
        ]
        results = [model._replace(address=next(rest), layout=x) for x in self._results]
        for place in self._site.written:
            inputs[place] = inputs[place]._replace(address=next(rest))
        return inputs, results, model._replace(address=next(rest, 0))

    def _run_in_python(self, stream: int | None, *addresses: int) -> None:
        if stream is None:
            model, device = Buffer(0, dense(u8, (0,)), None, False, None), Device("cpu")
        elif any(addresses):
            device = device_at(max(addresses))
            model = Buffer(
                0, dense(u8, (0,)), device, False, None, borrowed_stream(device, stream), True
            )
        else:
            return  # every array is empty
        inputs, results, scratch = self._buffers(addresses, model)
        match = self._site.mutating.traces.find(self._structure, inputs, device)
        with device:
            if not self._fits(match):
                raise changed_error(self._site.op)
            starts, size = match.arena()
            is_enough = size <= self._scratch_bytes  # it may not be, on another kind of device
            arena = (
                scratch if is_enough else running.described(OURS.make(dense(u8, (size,)), device))
            )
            slots = [arena._replace(address=arena.address + start) for start in starts]
            arrays = {place: x for place, x in enumerate(inputs) if type(x) is Buffer}
            requests = running.launch(match, arrays, results, slots)
        write = functools.partial(self._write_plan, match.trace, requests, stream, addresses)
        if is_enough and self._plans.consider(match.trace, device, write):
            self.run = self._plans.launcher(self._run_in_python)

    def _fits(self, match: Match) -> bool:
        return [match.result_layout(x) for x in match.trace.results] == self._results

    def _write_plan(
        self, trace: Trace, requests: list[Request], stream: int | None, addresses: Sequence[int]
    ) -> Plan:
        from pyptx.runtime.launch.native.assembler import Assembler
        from pyptx.runtime.launch.native.launches import Launches
        from pyptx.runtime.ops import replay

        plan = Assembler((stream, *addresses), {})
        launches = Launches(plan, trace.device)
        plan.require_type(plan.args[0])
        launches.arrays.belong_to_xla(0 if stream is None else plan.integer(plan.args[0]))
        model = Buffer(0, dense(u8, (0,)), trace.device, False, None)
        inputs, results, scratch = self._buffers([*map(plan.integer, plan.args[1:])], model)
        match = replay.follow(plan, trace, inputs)
        slots = [scratch._replace(address=scratch.address + start) for start in match.arena()[0]]
        replay.add_steps(plan, launches, match, requests, inputs, results, slots)
        launches.require_surroundings()
        launches.commit()
        return plan.finish(None)


_calls: dict[int, _Call] = {}
_numbers: dict[object, int] = {}
_next_number = itertools.count().__next__


def number_for(site: Site, inputs: list[Any], results: list[Layout], scratch_bytes: int) -> int:
    """It stays valid for ever, as nothing says when JAX has dropped a program."""
    described = [x.layout if type(x) is Buffer else (type(x), repr(x)) for x in inputs]
    number = _numbers.setdefault((site, *described, *results, scratch_bytes), _next_number())
    _calls.setdefault(number, _Call(site, inputs, results, scratch_bytes))
    return number


def _run(call: xla.Call) -> None:
    _calls[call.number].run(call.stream, *call.addresses)


@functools.cache
def _handlers() -> list[Any]:
    handlers = [xla.handler(_run, on_gpu) for on_gpu in (False, True)]
    for handler, platform in zip(handlers, ("cpu", "CUDA"), strict=True):
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler), platform=platform)
    return handlers


def target() -> str:
    _handlers()
    return _TARGET
