"""vmap: an op's launches for one example, made to cover a whole batch.

A kernel whose grid has no z gets the batch along z, in one launch. Any other is launched for each
example in turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyptx.abi.layout import Layout, dense
from pyptx.abi.signature import MAX_GRID, VECTOR_BYTES
from pyptx.abi.types import u8
from pyptx.errors import CompileError, Error, LaunchError
from pyptx.runtime.launch.kernel import Kernel
from pyptx.runtime.memory.buffers import buffer_of
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.trace import Match, Step
from pyptx.runtime.ops.traced import Passing, Role, Storage, Traced
from pyptx.runtime.ops.tracer import Tracer
from pyptx.runtime.ops.traces import Traces, numbers_of
from pyptx.runtime.support.geometry import geometry
from pyptx.runtime.support.tracing import Shape


def run(
    tracer: Tracer, traces: Traces, size: int, leaves: Sequence[Any], is_batched: Sequence[bool]
) -> tuple[Traced, ...]:
    """`traces` are of a flat op that writes no input. The batch is each array's first axis."""
    with tracer.launching():
        inputs = [_one_example(*pair) for pair in zip(leaves, is_batched, strict=True)]
    structure = trees.flat_structure(inputs)
    trace = traces.find_for_symbols(structure, inputs, tracer.device, tracer.is_symbolic)
    trace.match(numbers_of(inputs), trace.for_shapes)  # so that only these pins shape the results
    with tracer.launching():
        match = trace.match(numbers_of(inputs), trace.for_running)
    assert match is not None
    tracer.guards += trace.guards
    tracer.is_reusable &= trace.is_reusable
    first_step = len(tracer.events)
    with tracer.launching():
        try:
            return _Batch(tracer, match, size, leaves, is_batched, align=1).run()
        except (CompileError, LaunchError):  # a kernel may need each example to be aligned
            del tracer.events[first_step:]
            return _Batch(tracer, match, size, leaves, is_batched, align=VECTOR_BYTES).run()


def _one_example(leaf: Any, is_batched: bool) -> Any:
    if not isinstance(leaf, Traced):
        return leaf
    buffer = buffer_of(leaf)
    assert buffer is not None
    if not is_batched:
        return buffer
    element, shape, strides = leaf.layout
    # The worst aligned of them is the first or the second.
    address = buffer.address if buffer.address % VECTOR_BYTES else buffer.address + strides[0]
    return buffer._replace(address=address, layout=Layout(element, shape[1:], strides[1:]))


class _Batch:
    def __init__(
        self,
        tracer: Tracer,
        match: Match,
        size: int,
        leaves: Sequence[Any],
        is_batched: Sequence[bool],
        align: int,
    ) -> None:
        self._tracer, self._match, self._size = tracer, match, size
        self._wholes: dict[Storage, tuple[Traced, int | None]] = {}  # and the batch's stride
        passed = [
            x.storage for step in match.trace.steps for x in step.leaves if isinstance(x, Traced)
        ]
        for storage in dict.fromkeys([*passed, *(x.array.storage for x in match.trace.arrays_out)]):
            if storage.role is Role.INPUT:
                whole = leaves[storage.source]
                stride = whole.strides[0] if is_batched[storage.source] else None
            elif storage.role is Role.FRESH:
                stride = (match.layout(storage.layout).nbytes + align - 1) // align * align
                whole = tracer.empty(dense(u8, (size * stride,)))
            elif storage.role is Role.HOLLOW:
                whole, stride = tracer.empty(dense(u8, (0,)), role=Role.HOLLOW), None
            else:
                whole, stride = tracer.own(storage.source), None
            self._wholes[storage] = whole, stride

    def run(self) -> tuple[Traced, ...]:
        for step in self._match.trace.steps:
            if any(x.role is not Role.FRESH for x in step.writes):
                problem = "under vmap, an op cannot write an array that is not its argument"
                raise Error(problem, "pass it in, and return it", step.site)
            if not self._launch_at_once(step):
                for index in range(self._size):
                    self._launch_one(step, index)
        return tuple(self._rows(x.array, 0, self._size) for x in self._match.trace.arrays_out)

    def _view(self, array: Traced, index: int) -> Traced:
        whole, stride = self._wholes[array.storage]
        offset = self._match.value(array.offset) + index * (0 if stride is None else stride)
        return whole.view_of(self._match.layout(array.layout), offset).passed_as(array.passing)

    def _rows(self, array: Traced, start: int, count: int) -> Traced:
        first, stride = self._view(array, start), self._wholes[array.storage][1]
        strides = (0 if stride is None else stride, *first.strides)
        return first.view_of(Layout(first.layout.element, (count, *first.shape), strides))

    def _arguments(self, step: Step, view: Any) -> Any:
        leaves = [view(x) if isinstance(x, Traced) else self._match.value(x) for x in step.leaves]
        return trees.unflatten(step.structure, leaves)

    def _launch_one(self, step: Step, index: int) -> None:
        values = self._arguments(step, lambda x: self._view(x, index))
        if step.shape is None:
            step.kernel(*values[0], **values[1])
        else:
            shape = Shape(step.shape.make, self._match.value(step.shape.settings))
            self._tracer.launch_bound(step.kernel, shape, values)

    def _launch_at_once(self, step: Step) -> bool:
        if step.shape is None or not isinstance(step.kernel, Kernel):
            return False
        arrays = [x for x in step.leaves if isinstance(x, Traced)]
        if step.lists_written or any(x.passing is not Passing.ARRAY for x in arrays):
            return False
        model = step.shape.make(*self._match.value(step.shape.settings))
        if model.grid[2] != 1 or model.cooperative:
            return False
        most = MAX_GRID[2]
        starts = range(0, self._size, most) if self._size > most else [0]
        try:
            for start in starts:
                count = min(self._size - start, most)
                grid = *model.grid[:2], count
                shape = Shape(geometry, (grid, model.block, model.shared, model.cluster))
                values = self._arguments(step, lambda x: self._marked(x, start, count))  # noqa: B023
                self._tracer.launch_bound(step.kernel, shape, values)
        except CompileError:  # such as TMA, which needs the array as it was passed
            return False
        return True

    def _marked(self, array: Traced, start: int, count: int) -> Traced:
        if self._wholes[array.storage][1] is None:
            return self._view(array, 0)
        return self._rows(array, start, count).passed_as(Passing.ROW)
