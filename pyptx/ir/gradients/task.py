"""What is to be differentiated, and the steps that both modes begin and end with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pyptx.errors import CompileError
from pyptx.ir import ops, tiles
from pyptx.ir.analysis.unrolling import sure_hint
from pyptx.ir.builder import Builder
from pyptx.ir.gradients import marks, pointers, slopes
from pyptx.ir.gradients.activity import Activity
from pyptx.ir.gradients.memory import GIVEN, UNKNOWN, Memories
from pyptx.ir.gradients.shapes import Survey
from pyptx.ir.gradients.sharing import share_values
from pyptx.ir.gradients.structuring import structured
from pyptx.ir.nodes import Function, Op, Region, Value
from pyptx.ir.passes.closing import close_scopes
from pyptx.ir.passes.dead_code import sweep_function
from pyptx.ir.types import PTR


class Argument(NamedTuple):
    """An array of a kernel's, and its *shadow*: one of the same shape, for its derivatives."""

    shadow: Value  # in f32, if the array has narrower floats
    ratio: int  # of the shadow's item size to the array's
    axes: Sequence[tuple[Value, Value]]  # lengths and strides; none if its elements may overlap
    is_first_write: bool  # nobody wants the gradient of what it held before
    is_zeroed: bool  # its shadow holds only zeros


class Launch(NamedTuple):
    arguments: Mapping[Value, Argument]  # by address
    overlaps: Sequence[tuple[Value, Value]]
    coordinates: frozenset[str]  # the registers that tell its threads apart
    most_of: Callable[[Value], int | None] = lambda value: None  # if it is an argument's length
    has_real_warps: bool = False  # whose lanes add to one place more slowly than they shuffle


class Task(NamedTuple):
    """Of a function, whose region returns its outputs; or of a whole kernel, with its `launch`."""

    region: Region
    level: int  # which tells nested differentiations apart
    log: Value
    max_turns: int
    max_unknown_turns: int  # of a loop whose bounds are not constants
    is_last: bool  # no derivative will be taken of this one, so only its values matter
    inputs: Sequence[Value] = ()
    launch: Launch | None = None


class Prepared(NamedTuple):
    task: Task
    survey: Survey  # of the task's code, with plain control flow
    memories: Memories
    active: Activity


_OWN_BACKWARD = "launch the kernel from a @px.op that has a backward"
_UNKNOWN_EFFECTS = {
    **dict.fromkeys(
        (ops.SHARED_ADDRESS, ops.SHARED_POINTER, ops.TENSOR_MAP),
        "tensor cores or asynchronous copies",
    ),
    **dict.fromkeys((ops.WAIT_WHILE, ops.MODEL_STATE), "tensor cores or named barriers"),
    **dict.fromkeys((ops.PEER, ops.CLUSTER_BARRIER), "clusters"),
    **dict.fromkeys((ops.LAUNCH, ops.CALL_ADDRESS), "a launch from a kernel"),
}


def prepare(task: Task) -> Prepared:
    for op in task.region.walk():
        _refuse_unknown_effect(op, task.log)
        if "unroll" in op.attrs:  # before its ways out become one
            op.attrs["unroll"] = sure_hint(op)
    function = Function("")
    function.body = task.region
    sweep_function(function)
    close_scopes(function)
    pointers.carry_numbers_instead(function.body)
    root = structured(function.body)
    launch = task.launch or Launch({}, (), frozenset())
    share_values(root, Memories(Survey(root), launch.overlaps, task.log))
    survey = Survey(root)
    memories = Memories(survey, launch.overlaps, task.log)
    for memory in memories:
        if memory.writes and memory.space == UNKNOWN:
            problem = "there is no gradient of code that writes to memory at any address"
            raise CompileError(problem, _OWN_BACKWARD, memory.writes[0].span)
        is_outside = memory.space == GIVEN or ops.DYNAMIC_SHARED in memory.starts
        if memory.writes and is_outside and not task.launch:
            problem = "a function that is differentiated in a kernel can write only its own arrays"
            raise CompileError(problem, "return the value instead", memory.writes[0].span)
    active = Activity(survey, memories, task.level, task.inputs, launch.arguments)
    return Prepared(task, survey, memories, active)


def conclude(task: Task, root: Region) -> Region:
    """The last step of both modes. Back ends want each local array to be named once."""
    slopes.expand_multiples(root, task.is_last)
    b, arrays = Builder(Region()), {}
    for op in root.walk():
        if op.spec is marks.CARRY and op.attrs["level"] == task.level:
            op.spec, op.args, op.attrs = ops.CONVERT, op.args[:1], {}
        elif op.spec is ops.LOCAL:
            if (buffer := op.attrs["buffer"]) not in arrays:
                b.span = op.span
                arrays[buffer] = b.value(ops.LOCAL, [], PTR, buffer=buffer)
            op.spec, op.args, op.attrs = ops.CONVERT, [arrays[buffer]], {}
    root.ops[:0] = b.region.ops
    return root


def _refuse_unknown_effect(op: Op, log: Value) -> None:
    if op.spec in tiles.ALL:
        problem = "a function that is differentiated in a kernel cannot use tiles"
        raise CompileError(problem, "differentiate the whole kernel, on the host", op.span)
    what = _UNKNOWN_EFFECTS.get(op.spec)
    if op.spec in (ops.ASM, ops.EXTERN) and not op.results:
        what = "px.asm or px.extern for its effect"
    elif op.spec is ops.ADDRESS and not op.attrs.get("read_only"):
        what = "an array's address"
    elif op.spec in (ops.CALL, ops.EXTERN) and any(x.type is PTR and x is not log for x in op.args):
        what = "a call that takes an array, and that cannot be inlined"
    if what:
        raise CompileError(f"there is no gradient of code that uses {what}", _OWN_BACKWARD, op.span)
