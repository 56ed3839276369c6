"""The LLVM IR that runs the threads of one block, when they have to wait for each other.

Each thread is a coroutine. Before it suspends, it sets its lane's bit in one of its warp's
masks: `barrier`, `waiting` (at a warp operation) or `spinning`. A waiting lane also leaves a key
(the kind of operation over the lane mask) and a value. Lanes with equal keys are released
together, once all live lanes of the mask have come; each then reads its group's values from
`published`, which stays put until they have all run again.
"""

from __future__ import annotations

# Byte offsets in a warp's state. The first five are lane masks. The first warp's `votes` counts
# for the coming barrier, and its `tally` has the last one's count. The rest have a slot per lane.
WARP = {
    "alive": 0,
    "ready": 4,
    "barrier": 8,
    "waiting": 12,
    "spinning": 16,
    "votes": 20,
    "tally": 24,
    "handle": 32,
    "group": 64,
    "site": 192,
    "key": 320,
    "value": 576,
    "published": 832,
}
WARP_BYTES = 1088
WARP_FIELDS = "\n".join(
    f"  %{name}.at = getelementptr i8, ptr %warp, i32 {offset}" for name, offset in WARP.items()
)

# `@lanes_equal` gives the lanes whose slot holds `%wanted`. A key with an empty mask is
# `active_mask()`, which waits for nobody.
WARP_FUNCTIONS = f"""
define internal i32 @lanes_equal(ptr %slots, i64 %wanted) nounwind {{
  %all = load <32 x i64>, ptr %slots, align 8
  %first = insertelement <32 x i64> poison, i64 %wanted, i32 0
  %splat = shufflevector <32 x i64> %first, <32 x i64> poison, <32 x i32> zeroinitializer
  %equal = icmp eq <32 x i64> %all, %splat
  %lanes = bitcast <32 x i1> %equal to i32
  ret i32 %lanes
}}

define internal i32 @release_groups(ptr %warp) nounwind {{
entry:
{WARP_FIELDS}
  %alive = load i32, ptr %alive.at
  %waiting = load i32, ptr %waiting.at
  %values = load <32 x i64>, ptr %value.at, align 8
  store <32 x i64> %values, ptr %published.at, align 8
  br label %next
next:
  %pending = phi i32 [%waiting, %entry], [%rest, %next]
  %before = phi i32 [0, %entry], [%released, %next]
  %lane = call i32 @llvm.cttz(i32 %pending, i1 1)
  %slot = getelementptr i64, ptr %key.at, i32 %lane
  %key = load i64, ptr %slot
  %same = call i32 @lanes_equal(ptr %key.at, i64 %key)
  %group = and i32 %same, %pending
  %mask = trunc i64 %key to i32
  %needed = and i32 %mask, %alive
  %came = and i32 %needed, %group
  %complete = icmp eq i32 %came, %needed
  %go = select i1 %complete, i32 %group, i32 0
  %members = bitcast i32 %go to <32 x i1>
  %first = insertelement <32 x i32> poison, i32 %group, i32 0
  %splat = shufflevector <32 x i32> %first, <32 x i32> poison, <32 x i32> zeroinitializer
  %old = load <32 x i32>, ptr %group.at, align 8
  %new = select <32 x i1> %members, <32 x i32> %splat, <32 x i32> %old
  store <32 x i32> %new, ptr %group.at, align 8
  %released = or i32 %before, %go
  %rest = xor i32 %pending, %group
  %more = icmp ne i32 %rest, 0
  br i1 %more, label %next, label %done
done:
  %left = xor i32 %waiting, %released
  store i32 %left, ptr %waiting.at
  ret i32 %released
}}
"""

NO_WARP_FUNCTIONS = "define internal i32 @release_groups(ptr %warp) nounwind { ret i32 0 }"

# `@advance_warp` runs lanes until all are blocked or have yielded. `@schedule` returns -1 when
# every thread has finished, or else a thread that can never go on.
SCHEDULER = f"""
define internal void @advance_warp(ptr %warp, ptr %frames, i64 %frame_size) nounwind {{
entry:
{WARP_FIELDS}
  %ready = load i32, ptr %ready.at
  br label %next
next:
  %lanes = phi i32 [%ready, %entry], [%rest, %resume], [%released, %release]
  %idle = icmp eq i32 %lanes, 0
  br i1 %idle, label %blocked, label %resume
resume:
  %lane = call i32 @llvm.cttz(i32 %lanes, i1 1)
  %index = zext i32 %lane to i64
  %offset = mul i64 %index, %frame_size
  %frame = getelementptr i8, ptr %frames, i64 %offset
  call void @llvm.coro.resume(ptr %frame)
  %lower = add i32 %lanes, -1
  %rest = and i32 %lanes, %lower
  br label %next
blocked:
  %waiting = load i32, ptr %waiting.at
  %nobody = icmp eq i32 %waiting, 0
  br i1 %nobody, label %done, label %release
release:
  %released = call i32 @release_groups(ptr %warp)
  %stuck = icmp eq i32 %released, 0
  br i1 %stuck, label %done, label %next
done:
  %spinning = load i32, ptr %spinning.at
  store i32 %spinning, ptr %ready.at
  store i32 0, ptr %spinning.at
  ret void
}}

define internal i32 @schedule(ptr %warps, i32 %threads, ptr %frames, i64 %frame_size) nounwind {{
entry:
  br label %round
round:
  %open = phi i1 [0, %entry], [0, %tally], [1, %quiet]
  br label %each
each:
  %base = phi i32 [0, %round], [%following, %advance]
  %any_ready = phi i32 [0, %round], [%ready_now, %advance]
  %any_alive = phi i32 [0, %round], [%alive_now, %advance]
  %waiter = phi i32 [-1, %round], [%waiter_now, %advance]
  %number = lshr i32 %base, 5
  %warp = getelementptr [{WARP_BYTES} x i8], ptr %warps, i32 %number
{WARP_FIELDS}
  br i1 %open, label %open_barrier, label %advance
open_barrier:
  %arrived = load i32, ptr %barrier.at
  store i32 %arrived, ptr %ready.at
  store i32 0, ptr %barrier.at
  br label %advance
advance:
  %index = zext i32 %base to i64
  %offset = mul i64 %index, %frame_size
  %first_frame = getelementptr i8, ptr %frames, i64 %offset
  call void @advance_warp(ptr %warp, ptr %first_frame, i64 %frame_size)
  %ready = load i32, ptr %ready.at
  %ready_now = or i32 %any_ready, %ready
  %alive = load i32, ptr %alive.at
  %alive_now = or i32 %any_alive, %alive
  %waiting = load i32, ptr %waiting.at
  %lane = call i32 @llvm.cttz(i32 %waiting, i1 0)
  %thread = add i32 %base, %lane
  %waits = icmp ne i32 %waiting, 0
  %waiter_now = select i1 %waits, i32 %thread, i32 %waiter
  %following = add i32 %base, 32
  %more = icmp ult i32 %following, %threads
  br i1 %more, label %each, label %tally
tally:
  %busy = icmp ne i32 %ready_now, 0
  br i1 %busy, label %round, label %quiet
quiet:
  %block_votes = getelementptr i8, ptr %warps, i32 {WARP["votes"]}
  %block_tally = getelementptr i8, ptr %warps, i32 {WARP["tally"]}
  %votes = load i32, ptr %block_votes
  store i32 %votes, ptr %block_tally
  store i32 0, ptr %block_votes
  %finished = icmp eq i32 %alive_now, 0
  %deadlock = icmp sge i32 %waiter_now, 0
  %stop = or i1 %finished, %deadlock
  br i1 %stop, label %done, label %round
done:
  ret i32 %waiter_now
}}
"""
