"""The body of `@block` for gangs: a loop over them, repeated while any waits at a barrier."""

from __future__ import annotations

from pyptx.cpu.gangs.emitter import FINISHED, STOPPED, GangEmitter
from pyptx.cpu.lowering import BLOCK_PARAMS, NEXT_ROW


def block_text(e: GangEmitter) -> str:
    """Without barriers there is one round, and all gangs can use the same frame."""
    waits = int(bool(e.lifetimes.barriers))
    args = [*BLOCK_PARAMS, "i32 %x", "i32 %y", "i32 %z", "i32 %linear", "i32 %state", "ptr %frame"]
    args += ["ptr %frame", "ptr %votes", *map(e.typed, e.module.entry.body.params)]
    return f"""\
entry:
  %votes = alloca [2 x i32]
  %tally = getelementptr i32, ptr %votes, i32 1
  store i64 0, ptr %votes
  br label %round
round:
  %is_first = phi i1 [1, %entry], [0, %round_end]
  br label %row
row:
  %y = phi i32 [0, %round], [%next_y, %row_end]
  %z = phi i32 [0, %round], [%next_z, %row_end]
  %base = phi i32 [0, %round], [%end, %row_end]
  %row_frame = phi ptr [%frames, %round], [%next_frame, %row_end]
  %row_waits = phi i1 [0, %round], [%waits, %row_end]
  br label %each
each:
  %x = phi i32 [0, %row], [%next_x, %next]
  %frame = phi ptr [%row_frame, %row], [%next_frame, %next]
  %waited = phi i1 [%row_waits, %row], [%waits, %next]
  %linear = add nuw nsw i32 %base, %x
  %saved = {"load i32, ptr %frame" if waits else "add i32 0, 0"}
  %state = select i1 %is_first, i32 0, i32 %saved
  %is_finished = icmp eq i32 %state, {FINISHED}
  br i1 %is_finished, label %next, label %run
run:
  %after = call i32 @gang({", ".join(args)})
  {"store i32 %after, ptr %frame" * waits}
  %is_waiting = icmp sgt i32 %after, 0
  %now_waits = or i1 %waited, %is_waiting
  %is_stopped = icmp eq i32 %after, {STOPPED}
  br i1 %is_stopped, label %done, label %next
next:
  %waits = phi i1 [%waited, %each], [%now_waits, %run]
  %next_frame = getelementptr i8, ptr %frame, i64 {e.frame_size * waits}
  %next_x = add nuw nsw i32 %x, {e.size}
  %is_in_row = icmp slt i32 %next_x, %block_dim.x
  br i1 %is_in_row, label %each, label %row_end, !llvm.loop !2
row_end:
{NEXT_ROW}
  br i1 %more, label %row, label %round_end
round_end:
  %count = load i32, ptr %votes
  store i32 %count, ptr %tally
  store i32 0, ptr %votes
  %again = and i1 %waits, {waits}
  br i1 %again, label %round, label %done
done:
  ret void"""
