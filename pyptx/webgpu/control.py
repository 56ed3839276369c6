"""Writes the IR's constructs and jumps with WGSL's, whose `break` leaves only one level."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from pyptx.ir import ops
from pyptx.ir.nodes import Function, Op, Region, receivers
from pyptx.webgpu.emitter import Emitter

Jump = tuple[ops.OpSpec, Op]


class Control:
    def __init__(self, emitter: Emitter, function: Function, emit: Callable[[Op], None]) -> None:
        self._e = emitter
        self._w = emitter.writer
        self._function = function
        self._emit = emit
        self._far: dict[Op, Jump] = {}  # the jumps that do not just run off the end of a region
        self._open: list[tuple[Op, dict[Jump, str]]] = []  # what `break` leaves; who passes through
        self._flags: dict[Jump, str] = {}
        self._find_far(function.body, frozenset(), {})
        self._broken = {target for _, target in self._far.values()}

    def _find_far(self, region: Region, ends: frozenset[Jump], nearer: dict[Jump, Jump]) -> None:
        """Reaching the end of the region amounts to any of `ends`, and a jump to its `nearer`."""
        for i, op in enumerate(region.ops):
            if op.spec in (ops.EXIT, ops.REPEAT) and (jump := (op.spec, op.target)) not in ends:
                self._far[op] = nearer.get(jump, jump)
            if not op.regions:
                continue
            after = ends if _only_ends(region.ops[i + 1 :], ends) else frozenset()
            for inner in op.regions:
                if op.spec is ops.LOOP:
                    breaks = dict.fromkeys(after, (ops.EXIT, op))
                    self._find_far(inner, frozenset([(ops.REPEAT, op)]), nearer | breaks)
                else:
                    self._find_far(inner, after | {(ops.EXIT, op)}, nearer)

    def region(self, region: Region) -> None:
        for op in region.ops:
            if op.regions:
                self._construct(op)
            elif op.spec is ops.RETURN:
                self._e.put(self._function, op.args)
                self._w.do("return;")
            elif op.spec in (ops.EXIT, ops.REPEAT):
                self._e.put(receivers(op) or [], op.args)
                if op in self._far:
                    self._go(self._far[op])
            elif op.spec is not ops.UNREACHABLE:
                self._emit(op)

    def _last_step(self, jump: Jump) -> str | None:
        spec, target = jump
        innermost, _ = self._open[-1]
        if innermost is not target:
            return None
        return "break;" if spec is ops.EXIT else "continue;"

    def _pass_through(self, jump: Jump, flag: str) -> None:
        """The innermost construct must look at `flag` after its end."""
        _, passing = self._open[-1]
        passing[jump] = flag

    def _go(self, jump: Jump) -> None:
        if step := self._last_step(jump):
            self._w.do(step)
            return
        if jump not in self._flags:
            self._flags[jump] = self._w.variable("bool", "leaving")
        self._pass_through(jump, self._flags[jump])
        self._w.do(f"{self._flags[jump]} = true; break;")

    def _construct(self, op: Op) -> None:
        passing: dict[Jump, str] = {}
        with ExitStack() as braces:
            if op.spec is ops.LOOP:
                self._e.put(op.regions[0].params, op.args)
                braces.enter_context(self._w.braces("loop"))
                self._e.take(op.regions[0].params)
                for value in op.regions[0].params:  # only a repeat writes their slots again
                    self._w.lasts_in(self._e.names[value], self._e.slot(value))
            elif op in self._broken:
                braces.enter_context(self._w.braces("switch 0 { default", "} }"))
            if op.spec is ops.LOOP or op in self._broken:
                self._open.append((op, passing))
                braces.callback(self._open.pop)
            if op.spec is ops.IF:
                self._branches(op)
            else:
                self.region(op.regions[0])
        for jump, flag in passing.items():
            if step := self._last_step(jump):
                self._w.do(f"if {flag} {{ {flag} = false; {step} }}")
            else:
                self._pass_through(jump, flag)
                self._w.do(f"if {flag} {{ break; }}")
        self._e.take(op.results)

    def _branches(self, op: Op) -> None:
        then, otherwise = op.regions
        with self._w.braces(f"if {self._e.name(op.args[0])}"):
            self.region(then)
        if any(x.args or x in self._far or x.spec is not ops.EXIT for x in otherwise.ops):
            with self._w.braces("else"):
                self.region(otherwise)


def _only_ends(rest: Sequence[Op], ends: frozenset[Jump]) -> bool:
    if len(rest) != 1:
        return False
    last = rest[0]
    is_end = last.spec in (ops.EXIT, ops.REPEAT) and (last.spec, last.target) in ends
    return last.spec is ops.UNREACHABLE or (is_end and not last.args)
