"""The LLVM IR that runs the threads of a block or a cluster, when they wait for each other.

Each thread is a coroutine. Before it suspends, it sets its lane's bit in one of its warp's
masks: `barrier`, `cluster` (at that barrier), `waiting` (at a warp operation), `spinning` or
`watching`. A waiting lane also leaves a key (the kind of operation over the lane mask) and a
value. Lanes with equal keys are released together, once all live lanes of the mask have come; each
then reads its group's values from `published`, which stays put until they have all run again. A
watching lane goes on when the word that its key points to no longer has its value.
"""

from __future__ import annotations

# Byte offsets in a warp's state. The first seven are lane masks. Of a block's first warp, `votes`
# counts for the coming barrier, `tally` has the last one's count, `rank` is the block's, and
# `barriers` models the named ones. The rest have a slot for each lane.
WARP = {
    "alive": 0,
    "ready": 4,
    "barrier": 8,
    "waiting": 12,
    "spinning": 16,
    "watching": 20,
    "cluster": 24,
    "votes": 28,
    "tally": 32,
    "rank": 36,
    "handle": 40,
    "group": 64,
    "site": 192,
    "key": 320,
    "value": 576,
    "published": 832,
    "barriers": 1088,
    "exchange": 1152,
}
EXCHANGE_BYTES = 1024
WARP_BYTES = WARP["exchange"] + EXCHANGE_BYTES
BLOCK_BYTES = 32 * WARP_BYTES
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

# `@advance_warp` runs lanes until all are blocked or have yielded, and `@advance_block` does that
# for each warp; both say whether anything ran. `@open` releases a barrier if all live threads of
# those blocks are at it. `@schedule` returns -1 when every thread has finished, or else a thread
# that can never go on.
SCHEDULER = f"""
define internal i32 @woken(ptr %warp) nounwind {{
entry:
{WARP_FIELDS}
  %watching = load i32, ptr %watching.at
  br label %next
next:
  %lanes = phi i32 [%watching, %entry], [%rest, %look]
  %woken = phi i32 [0, %entry], [%more, %look]
  %idle = icmp eq i32 %lanes, 0
  br i1 %idle, label %done, label %look
look:
  %lane = call i32 @llvm.cttz(i32 %lanes, i1 1)
  %key = getelementptr i64, ptr %key.at, i32 %lane
  %value = getelementptr i64, ptr %value.at, i32 %lane
  %word = load ptr, ptr %key
  %now = load i32, ptr %word
  %then = load i32, ptr %value
  %changed = icmp ne i32 %now, %then
  %flag = zext i1 %changed to i32
  %bit = shl i32 %flag, %lane
  %more = or i32 %woken, %bit
  %lower = add i32 %lanes, -1
  %rest = and i32 %lanes, %lower
  br label %next
done:
  %left = xor i32 %watching, %woken
  store i32 %left, ptr %watching.at
  ret i32 %woken
}}

define internal i1 @advance_warp(ptr %warp, ptr %frames, i64 %frame_size) nounwind {{
entry:
{WARP_FIELDS}
  %freed = load i32, ptr %ready.at
  %spinning = load i32, ptr %spinning.at
  store i32 0, ptr %ready.at
  store i32 0, ptr %spinning.at
  %woken = call i32 @woken(ptr %warp)
  %awake = or i32 %freed, %spinning
  %ready = or i32 %awake, %woken
  br label %next
next:
  %lanes = phi i32 [%ready, %entry], [%rest, %resume], [%released, %release]
  %ran = phi i1 [0, %entry], [1, %resume], [%ran, %release]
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
  ret i1 %ran
}}

define internal i1 @open(ptr %warps, i32 %blocks, i32 %count, i32 %mask) nounwind {{
entry:
  %total = mul i32 %blocks, %count
  br label %look
look:
  %i = phi i32 [0, %entry], [%following, %here]
  %before = phi i32 [0, %entry], [%anyone, %here]
  %warp = call ptr @warp_at(ptr %warps, i32 %count, i32 %i)
  %alive = load i32, ptr %warp
  %arrived.at = getelementptr i8, ptr %warp, i32 %mask
  %arrived = load i32, ptr %arrived.at
  %all = icmp eq i32 %arrived, %alive
  br i1 %all, label %here, label %shut
here:
  %anyone = or i32 %before, %alive
  %following = add i32 %i, 1
  %more = icmp ult i32 %following, %total
  br i1 %more, label %look, label %free
free:
  %j = phi i32 [0, %here], [%later, %free]
  %other = call ptr @warp_at(ptr %warps, i32 %count, i32 %j)
  %lanes.at = getelementptr i8, ptr %other, i32 %mask
  %ready.at = getelementptr i8, ptr %other, i32 {WARP["ready"]}
  %lanes = load i32, ptr %lanes.at
  store i32 %lanes, ptr %ready.at
  store i32 0, ptr %lanes.at
  %later = add i32 %j, 1
  %again = icmp ult i32 %later, %total
  br i1 %again, label %free, label %opened
opened:
  %useful = icmp ne i32 %anyone, 0
  ret i1 %useful
shut:
  ret i1 0
}}

define internal ptr @warp_at(ptr %warps, i32 %count, i32 %i) nounwind alwaysinline {{
  %rank = udiv i32 %i, %count
  %number = urem i32 %i, %count
  %warp = getelementptr [32 x [{WARP_BYTES} x i8]], ptr %warps, i32 %rank, i32 %number
  ret ptr %warp
}}

define internal i1 @advance_block(ptr %warps, i32 %count, ptr %frames, i64 %frame_size) nounwind {{
entry:
  %opened = call i1 @open(ptr %warps, i32 1, i32 %count, i32 {WARP["barrier"]})
  br i1 %opened, label %count_votes, label %each
count_votes:
  %votes.at = getelementptr i8, ptr %warps, i32 {WARP["votes"]}
  %tally.at = getelementptr i8, ptr %warps, i32 {WARP["tally"]}
  %votes = load i32, ptr %votes.at
  store i32 %votes, ptr %tally.at
  store i32 0, ptr %votes.at
  br label %each
each:
  %number = phi i32 [0, %entry], [0, %count_votes], [%following, %each]
  %before = phi i1 [0, %entry], [0, %count_votes], [%any, %each]
  %warp = getelementptr [{WARP_BYTES} x i8], ptr %warps, i32 %number
  %index = zext i32 %number to i64
  %offset = mul i64 %index, %frame_size
  %first_frame = getelementptr [32 x i8], ptr %frames, i64 %offset
  %ran = call i1 @advance_warp(ptr %warp, ptr %first_frame, i64 %frame_size)
  %any = or i1 %before, %ran
  %following = add i32 %number, 1
  %more = icmp ult i32 %following, %count
  br i1 %more, label %each, label %done
done:
  ret i1 %any
}}

define internal i32 @schedule(
    ptr %warps, i32 %blocks, i32 %threads, ptr %frames, i64 %frame_size) nounwind {{
entry:
  %padded = add i32 %threads, 31
  %count = lshr i32 %padded, 5
  %total = mul i32 %blocks, %count
  br label %round
round:
  %rank = phi i32 [0, %entry], [%wrapped, %round], [0, %quiet]
  %idle = phi i32 [0, %entry], [%idle_now, %round], [0, %quiet]
  %block = getelementptr [{BLOCK_BYTES} x i8], ptr %warps, i32 %rank
  %first = mul i32 %rank, %threads
  %index = zext i32 %first to i64
  %offset = mul i64 %index, %frame_size
  %first_frame = getelementptr i8, ptr %frames, i64 %offset
  %ran = call i1 @advance_block(ptr %block, i32 %count, ptr %first_frame, i64 %frame_size)
  %longer = add i32 %idle, 1
  %idle_now = select i1 %ran, i32 0, i32 %longer
  %following = add i32 %rank, 1
  %wrapped = urem i32 %following, %blocks
  %busy = icmp ult i32 %idle_now, %blocks
  br i1 %busy, label %round, label %quiet
quiet:
  %opened = call i1 @open(ptr %warps, i32 %blocks, i32 %count, i32 {WARP["cluster"]})
  br i1 %opened, label %round, label %search
search:
  %i = phi i32 [0, %quiet], [%later, %search]
  %worst = phi i32 [0, %quiet], [%worst_now, %search]
  %warp = call ptr @warp_at(ptr %warps, i32 %count, i32 %i)
{WARP_FIELDS}
  %watching = load i32, ptr %watching.at
  %waiting = load i32, ptr %waiting.at
  %at_cluster = load i32, ptr %cluster.at
  %watcher = call i32 @suspect(i32 %watching, i32 3, i32 %count, i32 %i, i32 %worst)
  %waiter = call i32 @suspect(i32 %waiting, i32 2, i32 %count, i32 %i, i32 %watcher)
  %worst_now = call i32 @suspect(i32 %at_cluster, i32 1, i32 %count, i32 %i, i32 %waiter)
  %later = add i32 %i, 1
  %more = icmp ult i32 %later, %total
  br i1 %more, label %search, label %done
done:
  %fine = icmp eq i32 %worst_now, 0
  %inverted = xor i32 %worst_now, -1
  %thread = and i32 %inverted, 65535
  %result = select i1 %fine, i32 -1, i32 %thread
  ret i32 %result
}}

; The likelier cause of a deadlock: the higher `kind` of wait, and then the lower thread.
define internal i32 @suspect(i32 %lanes, i32 %kind, i32 %count, i32 %i, i32 %worst) nounwind {{
  %rank = udiv i32 %i, %count
  %number = urem i32 %i, %count
  %lane = call i32 @llvm.cttz(i32 %lanes, i1 0)
  %block = shl i32 %rank, 10
  %warp = shl i32 %number, 5
  %first = or i32 %block, %warp
  %thread = or i32 %first, %lane
  %inverted = xor i32 %thread, 65535
  %weight = shl i32 %kind, 16
  %score = or i32 %weight, %inverted
  %higher = call i32 @llvm.umax(i32 %score, i32 %worst)
  %nobody = icmp eq i32 %lanes, 0
  %result = select i1 %nobody, i32 %worst, i32 %higher
  ret i32 %result
}}
"""
