"""Gives the results of an eager call their `grad_fn`, after it has run."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import torch

from pyptx.errors import Error
from pyptx.runtime.launch import autograd
from pyptx.runtime.memory.buffers import Buffer
from pyptx.runtime.ops.sites import Callee, Site, site_of
from pyptx.runtime.ops.trace import Match, Trace
from pyptx.runtime.ops.trees import Structure

if TYPE_CHECKING:
    from pyptx.runtime.ops.replay import Replay


def _forward(ctx: Any, notes: tuple[Any, ...], *inputs: Any) -> Any:
    ctx.backward_op, ctx.places, ctx.residuals, saved, results = notes
    ctx.save_for_backward(*saved)
    if len(results) > 1:
        ctx.set_materialize_grads(False)
    return results


def _backward(ctx: Any, *gradients: Any) -> Any:
    residuals = list(ctx.residuals)
    for place, tensor in zip(ctx.places, ctx.saved_tensors):  # noqa: B905 (it is quicker)
        residuals[place] = tensor
    return None, *ctx.backward_op.entry(*gradients, *residuals)


@cache
def _apply_for(name: str) -> Any:
    """A class for each name, as profiles and errors show it."""
    members = {"forward": staticmethod(_forward), "backward": staticmethod(_backward)}
    function = type(name, (torch.autograd.Function,), members)
    return super(torch.autograd.Function, function).apply  # without the checks for torch.func


def wanted_leaves(site: Site, leaves: Sequence[Any]) -> tuple[int, ...]:
    """Those whose gradients autograd will ask for. Where it loses any, this warns or refuses."""
    op, elements = site.op, site.outline.elements
    if not autograd.is_recording(leaves):
        return ()
    if op.is_library:
        if any(autograd.has_gradient(x.element) for x in site.results):
            autograd.warn(op, "call it from a function marked @px.op")
        return ()
    if not site.differentiable:
        unreturned = site.results[len(site.returned) :]
        if any(autograd.has_gradient(x.element) for x in unreturned):
            autograd.warn(op, "return the arrays that it writes from the @px.op")
        return ()
    wanted = tuple(
        i for i, x in enumerate(leaves) if elements[i] and getattr(x, "requires_grad", False)
    )
    if any(x.source in wanted and x.source in site.written and x.is_stopped for x in site.results):
        problem = f"`{op.__name__}` writes a tensor that requires a gradient, and gives it none"
        raise Error(problem, "return that array, or .detach() it")
    return wanted


def recorder_for(
    op: Callee, structure: Structure, leaves: Sequence[Any], inputs: Sequence[Any], trace: Trace
) -> Recorder | None:
    if not autograd.is_recording(leaves):
        return None
    site = site_of(op, structure, inputs, trace)
    if not (wanted := wanted_leaves(site, leaves)):
        return None
    if any(str(leaves[place].device) != str(trace.device) for place in wanted):
        problem = (
            f"`{op.__name__}` runs on {trace.device}, and a wanted gradient would not be there"
        )
        raise Error(problem, "move that tensor, or .detach() it")
    is_tensor = [True] * len(site.results) + [isinstance(x, torch.Tensor) for x in leaves]
    return Recorder(site, wanted, is_tensor)


class Recorder:
    def __init__(self, site: Site, wanted: tuple[int, ...], is_tensor: list[bool]) -> None:
        self.site, self._wanted, self._is_tensor = site, wanted, is_tensor
        self._apply = _apply_for(site.op.__name__)

    def record(
        self, match: Match, results: list[Any], leaves: list[Any], inputs: list[Any]
    ) -> None:
        self._apply(*self._arguments(match, results, leaves, inputs)[0])

    def plan(self, replay: Replay, match: Match, results: list[Any]) -> tuple[Any, ...]:
        """The function that the plan calls last, and its arguments."""
        args, guards = self._arguments(match, results, replay.leaves, replay.inputs)
        replay.plan.require_guards(guards)
        return self._apply, *args

    def _arguments(
        self, match: Match, results: list[Any], leaves: Sequence[Any], inputs: Sequence[Any]
    ) -> tuple[tuple[Any, ...], Any]:
        site, trace = self.site, match.trace
        made = [Buffer(0, match.result_layout(x), trace.device, False, None) for x in trace.results]
        things, described = [*results, *leaves], [*made, *inputs]
        saved, guards = site.saved(self._wanted, described, trace.device, trace.is_general)
        places = tuple([place for place in saved if self._is_tensor[place]])
        # Autograd holds the saved tensors, so that it can check their versions and free them.
        is_kept = [
            type(x) is not Buffer or (i in saved and i not in places)
            for i, x in enumerate(described)
        ]
        residuals = [
            x if keep else found.layout.shape
            for x, found, keep in zip(things, described, is_kept, strict=True)
        ]
        notes = (
            site.backward(self._wanted),
            places,
            tuple(residuals),
            tuple([things[place] for place in places]),
            tuple([results[i] for i in site.differentiable]),
        )
        return (notes, *[leaves[place] for place in self._wanted]), guards
