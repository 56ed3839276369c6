"""The LLVM IR around `@thread`: the loops over a block's threads and over the grid's blocks."""

from __future__ import annotations

import itertools
import math

from pyptx.abi import slots
from pyptx.abi.host import CLUSTER_STRIDE, FRAME_ALIGN, Launch
from pyptx.cpu import interruption, scheduler
from pyptx.cpu.gangs.block import block_text
from pyptx.cpu.gangs.emitter import GangEmitter
from pyptx.cpu.lowering import AXES, BLOCK_PARAMS, NEXT_ROW, THREAD_PARAMS, CpuEmitter

# For the loop over a row: LLVM would gain nothing by copying its body.
_AS_WRITTEN = (
    '!2 = distinct !{!2, !{!"llvm.loop.unroll.disable"}, !{!"llvm.loop.vectorize.width", i32 1}}'
)


def module_text(e: CpuEmitter) -> str:
    parts = [e.define_thread(), *(e.define_callee(f, "#0") for f in e.module.functions[1:])]
    if e.is_coroutine:
        warps = scheduler.WARP_FUNCTIONS if e.has_warp_ops else scheduler.NO_WARP_FUNCTIONS
        parts += [warps, scheduler.SCHEDULER]
    params = e.parameters(e.module.entry, noalias=not e.is_coroutine)
    signature = ", ".join([*BLOCK_PARAMS, "ptr %warps", "ptr %frames", "i64 %frame_size", *params])
    body = block_text(e) if isinstance(e, GangEmitter) else _each_thread(e)
    parts += [f"define internal void @block({signature}) #0 {{\n{body}\n}}", _AS_WRITTEN]
    parts += [_run(e), _frame_size(e), interruption.FUNCTIONS, *e.globals.values()]
    # Tail calls would hide runaway recursion from the stack check.
    attributes = 'nounwind "disable-tail-calls"="true"'
    return "\n".join([*parts, f"attributes #0 = {{ {attributes} }}\n"])


def _each_thread(e: CpuEmitter) -> str:
    """The body of `@block`, which runs each thread to its end or its first wait."""
    args = [*BLOCK_PARAMS, "i32 %x", "i32 %y", "i32 %z", "i32 %linear"]
    args += ["ptr %warps", "ptr %frame"] if e.is_coroutine else []
    args += map(e.typed, e.module.entry.body.params)
    return f"""\
entry:
  br label %row
row:
  %y = phi i32 [0, %entry], [%next_y, %row_end]
  %z = phi i32 [0, %entry], [%next_z, %row_end]
  %base = phi i32 [0, %entry], [%end, %row_end]
  br label %each
each:
  %x = phi i32 [0, %row], [%next_x, %each]
  %linear = add nuw nsw i32 %base, %x
  %index = zext nneg i32 %linear to i64
  %offset = mul i64 %index, %frame_size
  %frame = getelementptr i8, ptr %frames, i64 %offset
  call void @thread({", ".join(args)})
  %next_x = add nuw nsw i32 %x, 1
  %is_in_row = icmp slt i32 %next_x, %block_dim.x
  br i1 %is_in_row, label %each, label %row_end, !llvm.loop !2
row_end:
{NEXT_ROW}
  br i1 %more, label %row, label %done
done:
  ret void"""


def _load(name: str, type: str, base: str, offset: int) -> str:
    return (
        f"  {name}.at = getelementptr i8, ptr {base}, i32 {offset}\n"
        f"  {name} = load {type}, ptr {name}.at, align 1"
    )


def _cluster(e: CpuEmitter) -> str:
    """Runs the blocks at `%cluster.x`, `.y` and `.z`, and sets `%stuck` as `@schedule` does."""
    lines, corners = e.start_cluster(), list(itertools.product(*map(range, reversed(e.cluster))))
    for rank in range(len(corners) if e.is_coroutine else 0):
        lines += [
            f"%warps{rank} = getelementptr i8, ptr %warps, i32 {rank * scheduler.BLOCK_BYTES}",
            f"%rank{rank} = getelementptr i8, ptr %warps{rank}, i32 {scheduler.WARP['rank']}",
            f"%named{rank} = getelementptr i8, ptr %warps{rank}, i32 {scheduler.WARP['barriers']}",
            f"store i32 {rank}, ptr %rank{rank}",
            f"call void @llvm.memset(ptr %named{rank}, i8 0, i64 64, i1 0)",
        ]
    for rank, corner in enumerate(corners):
        for axis, size, place in zip(AXES, e.cluster, reversed(corner), strict=True):
            lines += [
                f"%first{rank}.{axis} = mul i32 %cluster.{axis}, {size}",
                f"%block{rank}.{axis} = add i32 %first{rank}.{axis}, {place}",
            ]
        args = [x.replace("%block_idx", f"%block{rank}") for x in BLOCK_PARAMS[1:]]
        warps = f"%warps{rank}" if e.is_coroutine else "null"
        args += [f"ptr {warps}", f"ptr %frames{rank}", "i64 %frame_size"]
        args += map(e.typed, e.module.entry.body.params)
        lines += [
            f"%scratch{rank} = getelementptr i8, ptr %scratch, i32 {rank * CLUSTER_STRIDE}",
            f"%frames{rank} = getelementptr [{rank} x i8], ptr %frames, i64 %block_frames",
            f"call void @block(ptr %scratch{rank}, {', '.join(args)})",
        ]
    settings = f"ptr %warps, i32 {len(corners)}, i32 %threads, ptr %frames, i64 %frame_size"
    lines.append(
        f"%stuck = {f'call i32 @schedule({settings})' if e.is_coroutine else 'add i32 -1, 0'}"
    )
    return "\n".join(f"  {line}" for line in lines)


def _run(e: CpuEmitter) -> str:
    params = e.module.entry.body.params
    offsets = slots.offsets(param.type for param in params)[0]
    loads = [
        _load(e.name(param), e.type(param.type), "%parameters", offset)
        for param, offset in zip(params, offsets, strict=True)
    ]
    for i, axis in enumerate(AXES):
        loads.append(_load(f"%grid_dim.{axis}", "i32", "%launch", Launch.grid.offset + 4 * i))
        loads.append(_load(f"%block_dim.{axis}", "i32", "%launch", Launch.block.offset + 4 * i))
    for name, type in (("blocks", "i64"), ("chunk", "i64"), ("dynamic_shared_bytes", "i32")):
        loads.append(_load(f"%{name}", type, "%launch", getattr(Launch, name).offset))
    for name in ("stuck_block", "stuck_thread", "stuck_site"):
        loads.append(
            f"  %{name} = getelementptr i8, ptr %launch, i32 {getattr(Launch, name).offset}"
        )
    state_bytes = math.prod(e.cluster) * scheduler.BLOCK_BYTES if e.is_coroutine else 0
    loads_text = "\n".join(loads)
    return f"""
define void @run(ptr %parameters, ptr %launch, ptr %alarm, ptr %scratch, ptr %frames) #0 {{
entry:
  %warps = alloca [{state_bytes} x i8], align 64
  call void @llvm.memset(ptr %warps, i8 0, i64 {state_bytes}, i1 0)
  %frame_size = call i64 @frame_size()
{loads_text}
  %area = mul i32 %block_dim.x, %block_dim.y
  %threads = mul i32 %area, %block_dim.z
  %many = zext i32 %threads to i64
  %block_frames = mul i64 %many, %frame_size
  %across = udiv i32 %grid_dim.x, {e.cluster[0]}
  %down = udiv i32 %grid_dim.y, {e.cluster[1]}
  br label %take
take:
  %first = atomicrmw add ptr %launch, i64 %chunk monotonic
  %limit = add i64 %first, %chunk
  %stop = call i64 @llvm.umin(i64 %limit, i64 %blocks)
  %any = icmp ult i64 %first, %blocks
  br i1 %any, label %locate, label %done
locate:
  %width = zext i32 %across to i64
  %first_row = udiv i64 %first, %width
  %first_column = urem i64 %first, %width
  %row.start = trunc i64 %first_row to i32
  %x.start = trunc i64 %first_column to i32
  br label %each
each:
  %number = phi i64 [%first, %locate], [%following, %go_on]
  %cluster.x = phi i32 [%x.start, %locate], [%x.next, %go_on]
  %row = phi i32 [%row.start, %locate], [%row.next, %go_on]
  %cluster.y = urem i32 %row, %down
  %cluster.z = udiv i32 %row, %down
{_cluster(e)}
  %fine = icmp slt i32 %stuck, 0
  br i1 %fine, label %next, label %deadlock
next:
  %right = add i32 %cluster.x, 1
  %carry = icmp eq i32 %right, %across
  %x.next = select i1 %carry, i32 0, i32 %right
  %step = zext i1 %carry to i32
  %row.next = add i32 %row, %step
  %following = add i64 %number, 1
  %is_stopped = call i1 @must_stop(ptr %alarm)
  br i1 %is_stopped, label %done, label %go_on
go_on:
  %more = icmp ult i64 %following, %stop
  br i1 %more, label %each, label %take
deadlock:
  store atomic i64 %blocks, ptr %launch monotonic, align 8
  %stuck_warp = lshr i32 %stuck, 5
  %stuck_lane = and i32 %stuck, 31
  %warp = getelementptr [{scheduler.WARP_BYTES} x i8], ptr %warps, i32 %stuck_warp
  %sites = getelementptr i8, ptr %warp, i32 {scheduler.WARP["site"]}
  %site.at = getelementptr i32, ptr %sites, i32 %stuck_lane
  %site = load i32, ptr %site.at
  %claim = cmpxchg ptr %stuck_site, i32 0, i32 %site monotonic monotonic
  %is_first = extractvalue {{i32, i1}} %claim, 1
  br i1 %is_first, label %report, label %done
report:
  store i64 %number, ptr %stuck_block
  store i32 %stuck, ptr %stuck_thread
  br label %done
done:
  ret void
}}"""


def _frame_size(e: CpuEmitter) -> str:
    if not e.is_coroutine:
        size = e.frame_size if isinstance(e, GangEmitter) else 0
        return f"define i64 @frame_size() #0 {{ ret i64 {size} }}"
    args = [
        "ptr %answer",
        "ptr null",
        *["i32 0"] * (len(THREAD_PARAMS) - 2),
        "ptr null",
        "ptr null",
    ]
    args += [f"{e.type(param.type)} poison" for param in e.module.entry.body.params]
    return f"""
define i64 @frame_size() noinline #0 {{
  %answer = alloca i64
  call void @thread({", ".join(args)})
  %size = load i64, ptr %answer
  %padded = add i64 %size, {FRAME_ALIGN - 1}
  %rounded = and i64 %padded, {-FRAME_ALIGN}
  ret i64 %rounded
}}"""
