"""Writes `@gang`, which runs one gang from where it last waited to its next barrier or its end."""

from __future__ import annotations

from collections.abc import Sequence

from pyptx.cpu.gangs import operations
from pyptx.cpu.gangs.divergence import Divergence, Label, label_of
from pyptx.cpu.gangs.lifetimes import BARRIERS
from pyptx.cpu.gangs.values import LaneEmitter
from pyptx.cpu.lowering import THREAD_PARAMS
from pyptx.ir import ops
from pyptx.ir.nodes import Module, Op, Region, Value, receivers
from pyptx.ir.types import BOOL, I32

# A gang's state is 0 at its start, or the number of the barrier at which it waits, or one of these.
FINISHED, STOPPED = -1, -2
_ALIVE = 8  # where in its frame a waiting gang keeps its mask


class GangEmitter(LaneEmitter):
    """What a jump passes goes through variables, of which LLVM makes phis."""

    def __init__(self, module: Module, flow: Divergence, features: str) -> None:
        super().__init__(module, flow, features)
        self.is_coroutine = False
        self._variables: dict[Value | Label, str] = {}  # a label's has the lanes that arrive there
        self._waits = ["finished"]  # where to go on when no lane is left here: the last is nearest
        self._resumes: list[str] = []

    def define_thread(self) -> str:
        entry = self.function = self.module.entry
        extra = ["i32 %state", "ptr noalias align 64 %frame", "ptr %arrays", "ptr %votes"]
        params = ", ".join([*THREAD_PARAMS, *extra, *self.parameters(entry)])
        self.lines, self.block = [], "entry"
        for op in self.sources.values():
            self._bind_results(op, operations.emit_source(self, op))
        top, self.lines = self.lines, []
        self.start_block("start")
        xs = self.let(
            f"add {self.numbers(I32, range(self.size))}, {self.splat(I32, '%thread_idx.x')}"
        )
        self.mask = self.let(f"icmp slt {self.wide(I32)} {xs}, {self.splat(I32, '%block_dim.x')}")
        self._walk(entry.body)
        cases = " ".join(f"i32 {i}, label %{x}" for i, x in enumerate(self._resumes, 1))
        prologue, self.prologue = [f"  {line}" for line in self.prologue], []
        return "\n".join(
            [
                f"define internal i32 @gang({params}) alwaysinline #0 {{",
                "entry:",
                f"  %alive = getelementptr i8, ptr %frame, i32 {_ALIVE}",
                *prologue,
                *top,
                f"  switch i32 %state, label %start [{cases}]",
                *self.lines,
                f"finished:\n  ret i32 {FINISHED}\n}}",
            ]
        )

    def stop(self) -> None:
        if self.function is self.module.entry:
            self.do(f"ret i32 {STOPPED}")
        else:
            super().stop()

    def unrolling(self, loop: Op) -> int | str | None:
        """Where lanes leave at different turns, each copy would need its own masks."""
        return 1 if self.flow.labels(loop) else super().unrolling(loop)

    def _walk(self, region: Region) -> None:
        for op in region.ops:
            self.op = op
            self.locate(op)
            if op.regions:
                self._construct(op)
            elif op.spec in (ops.EXIT, ops.REPEAT):
                self._leave(op)
            elif op.spec is ops.RETURN:
                self.do(f"br label %{self._waits[-1]}")
            elif op.spec is ops.UNREACHABLE:
                self.do("unreachable")
            elif op.spec in BARRIERS:
                self._wait(op)
            elif not (op.results and op.result in self.sources):
                self._bind_results(op, operations.emit(self, op))

    def _bind_results(self, op: Op, found: operations.Results) -> None:
        names = [found] if isinstance(found, str) else found or []
        for result, name in zip(op.results, names, strict=True):
            self.bind(result, name)

    def _wait(self, op: Op) -> None:
        """`%votes` has the count for the coming barrier, and then that of the last one."""
        if op.spec is ops.BARRIER_COUNT:
            word, voters = f"i{self.size}", self.among_running(self.vector(op.args[0]))
            count = self.let(f"call {word} @llvm.ctpop({word} {self.bits(voters)})")
            if self.size < I32.bits:
                count = self.let(f"zext {word} {count} to i32")
            total = self.let(f"add i32 {self.let('load i32, ptr %votes')}, {count}")
            self.do(f"store i32 {total}, ptr %votes")
        self._resumes.append(self.fresh("resume"))
        self.do(f"store {self.wide(BOOL)} {self.mask}, ptr %alive")
        self.do(f"ret i32 {len(self._resumes)}")
        self.start_block(self._resumes[-1])
        self.mask = self.let(f"load {self.wide(BOOL)}, ptr %alive")
        if op.spec is ops.BARRIER_COUNT:
            tally = self.let("getelementptr i32, ptr %votes, i32 1")
            self.bind(op.result, self.let(f"load i32, ptr {tally}"))

    def _variable(self, key: Value | Label) -> str:
        if key not in self._variables:
            type = self.held_as(key) if isinstance(key, Value) else self.wide(BOOL)
            self._variables[key] = self.variable(type)
        return self._variables[key]

    def _text(self, label: Label) -> str:
        return f"{label.kind}{self.flow.position[label.construct]}"

    def _pass_on(self, op: Op, label: Label, joins_others: bool) -> None:
        flags = self.wide(BOOL)
        for target, arg in zip(receivers(op) or (), op.args, strict=True):
            type, variable = self.held_as(target), self._variable(target)
            value = self.held(arg) if self.flow[target].is_sure else self.vector(arg)
            if joins_others and not self.flow[target].is_sure:
                old = self.let(f"load {type}, ptr {variable}")
                value = self.let(f"select {flags} {self.mask}, {type} {value}, {type} {old}")
            self.do(f"store {type} {value}, ptr {variable}")
        lanes, variable = self.mask, self._variable(label)
        if joins_others:
            lanes = self.let(f"or {flags} {lanes}, {self.let(f'load {flags}, ptr {variable}')}")
        self.do(f"store {flags} {lanes}, ptr {variable}")

    def _leave(self, op: Op) -> None:
        label = label_of(op)
        self._pass_on(op, label, joins_others=label in self.flow.gathering)
        if label in self.flow.gathering:
            self.do(f"br label %{self._waits[-1]}")
        else:
            self.do(f"br label %{self._text(label)}{self.loop_hint(op)}")

    def _gather(self, label: Label) -> None:
        """Enter `label` if lanes are parked there, and else look further out."""
        self.start_block(self._waits.pop())
        lanes = self.let(f"load {self.wide(BOOL)}, ptr {self._variable(label)}")
        self.branch(self.has_any(lanes), self._text(label), self._waits[-1])

    def _enter(self, label: Label, values: Sequence[Value]) -> None:
        self.start_block(self._text(label))
        flags, variable = self.wide(BOOL), self._variable(label)
        self.mask = self.let(f"load {flags}, ptr {variable}")
        if label in self.flow.gathering:
            self.do(f"store {flags} zeroinitializer, ptr {variable}")
        for value in values:
            self.bind(value, self.let(f"load {self.held_as(value)}, ptr {self._variable(value)}"))

    def _construct(self, op: Op) -> None:
        gathering = self.flow.labels(op)
        self._waits += [f"{self._text(label)}.gather" for label in gathering]
        if op.spec is ops.IF:
            self._branch(op)
        else:
            if op.spec is ops.LOOP:
                head = Label(op, ops.REPEAT)
                self.start_loop(op)
                self._pass_on(op, head, joins_others=False)
                self.do(f"br label %{self._text(head)}")
                self._enter(head, op.regions[0].params)
            self._walk(op.regions[0])
        for label in reversed(gathering):
            self._gather(label)
        self._enter(Label(op, ops.EXIT), op.results)

    def _branch(self, op: Op) -> None:
        first, second = self.fresh("then"), self.fresh("else")
        condition, masks = op.args[0], [self.mask] * 2
        is_uniform = self.flow[condition].is_uniform
        if is_uniform:
            self.branch(self.held(condition), first, second)
        else:
            masks[0] = self.among_running(self.vector(condition))
            masks[1] = self.let(f"xor {self.wide(BOOL)} {masks[0]}, {self.mask}")
            self._waits.append(f"{second}.gather")
            self.branch(self.has_any(masks[0]), first, self._waits[-1])
        self.start_block(first)
        self.mask = masks[0]
        self._walk(op.regions[0])
        if not is_uniform:
            self.start_block(self._waits.pop())
            self.branch(self.has_any(masks[1]), second, self._waits[-1])
        self.start_block(second)
        self.mask = masks[1]
        self._walk(op.regions[1])
