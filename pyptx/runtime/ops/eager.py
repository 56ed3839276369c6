"""A call of an op that no plan has taken: it goes to a framework's tracing, or it runs now."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyptx.errors import Error, LaunchError
from pyptx.runtime.arrays.creation import asarray
from pyptx.runtime.launch import requests
from pyptx.runtime.memory.buffers import Buffer, is_tensor
from pyptx.runtime.ops import libraries, running, trees
from pyptx.runtime.ops.libraries import JAX, Library
from pyptx.runtime.ops.sites import Callee, site_of
from pyptx.runtime.ops.trace import Trace
from pyptx.runtime.ops.traced import ValueReadError
from pyptx.runtime.ops.trees import Structure

if TYPE_CHECKING:
    from pyptx.runtime.launch.native.assembler import Plan
    from pyptx.runtime.ops.torch.recording import Recorder


class _Done(NamedTuple):
    """A call that Python has made, for a plan to be modelled on."""

    op: Callee
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    structure: Structure
    trace: Trace
    library: Library
    requests: list[requests.Request]
    recorder: Recorder | None


def call(op: Callee, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    leaves, structure = trees.flatten((args, keywords))
    jax = sys.modules.get("jax")
    if jax and any(isinstance(x, jax.Array) for x in leaves):
        from pyptx.runtime.ops.jax import calls

        if calls.needs_xla(leaves):
            return calls.traced(op, structure, leaves)
    has_tensors = any(map(is_tensor, leaves))
    if has_tensors:
        from pyptx.runtime.ops.torch import modes, operators, recording

        if converted := modes.prepared(op, leaves):
            args, keywords = trees.unflatten(structure, converted)
            return op.entry(*args, **keywords)
        modes.refuse_forward_mode(op, leaves)
        if modes.are_traced(leaves):
            return operators.traced(op, structure, leaves)

    inputs = _described(op, leaves)
    buffers = {place: x for place, x in enumerate(inputs) if type(x) is Buffer}
    device, library = libraries.place([(leaves[i], x) for i, x in buffers.items()], op.is_library)
    if library is JAX:  # what the op writes will be a copy
        for place in [i for i in buffers if libraries.library_of(leaves[i]) is JAX]:
            inputs[place] = buffers[place] = buffers[place]._replace(readonly=False)
    try:
        match = op.traces.find(structure, inputs, device)
    except ValueReadError as error:
        if not op.is_library or error.leaf is None:
            raise
        leaves[error.leaf] = _values_of(leaves[error.leaf])
        args, keywords = trees.unflatten(structure, leaves)
        return call(op, args, keywords)
    trace = match.trace
    if library is JAX and trace.written_inputs:
        from pyptx.runtime.ops.jax import calls

        return calls.on_copies(site_of(op, structure, inputs, trace), match, leaves)
    recorder = None
    if has_tensors and (recorder := recording.recorder_for(op, structure, leaves, inputs, trace)):
        if not recorder.site.is_plain:
            return operators.traced(op, structure, leaves)

    results, made = running.run(match, buffers, library)
    if recorder:
        recorder.record(match, results, leaves, inputs)
    done = _Done(op, args, keywords, structure, trace, library, made, recorder)
    op.plans.consider(trace, device, functools.partial(_write_plan, done), len(made) or 1)
    return trees.unflatten(trace.structure, match.outputs(leaves, results))


class _Values:
    """Host data that is no argument for a kernel, as a row in a list for px.asarray."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self._array = array

    def __float__(self) -> float:
        return float(self._array.item())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray[Any, Any]:
        return self._array


def _values_of(array: Any) -> Any:
    """The library takes a setting such as `eps` from an array too, and a list of rows."""
    values = asarray(array).numpy()
    return _Values(values) if values.ndim else values[()]


def _described(op: Callee, leaves: Sequence[Any]) -> list[Any]:
    """A Buffer for each array."""
    inputs, device = [], None
    for leaf in leaves:
        if not trees.is_any_array(leaf):
            inputs.append(leaf)
            continue
        if op.is_library and isinstance(leaf, np.ndarray) and not leaf.dtype.isnative:
            leaf = leaf.astype(leaf.dtype.newbyteorder("="))
            leaf.flags.writeable = False  # it is a copy
        try:
            buffer = running.described(leaf)
        except Error as error:
            raise LaunchError(f"{op.__name__}: {error.message}", error.hint) from None
        device = device or buffer.device
        if device and buffer.device and not requests.can_use(device, buffer.device):
            problem = f"{op.__name__}: one array is on {device}, but another is on {buffer.device}"
            raise LaunchError(problem, "move one with px.asarray(array, device=...)")
        inputs.append(buffer)
    return inputs


def _write_plan(done: _Done) -> Plan:
    from pyptx.runtime.ops.replay import Replay, follow

    replay = Replay(done.args, done.keywords, done.structure, done.trace.device)
    match = follow(replay.plan, done.trace, replay.inputs)
    if tensors := replay.launches.arrays.tensors:
        from pyptx.runtime.ops.torch import modes

        modes.require_as_now(replay.plan, done.op, tensors)
    results = replay.add_launches(match, done.library, done.requests)
    last_call = done.recorder.plan(replay, match, results) if done.recorder else None
    return replay.finish(match, results, last_call)
