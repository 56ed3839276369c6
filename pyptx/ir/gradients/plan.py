"""Decides how reverse mode gets back each value of the code that it goes back through.

Outside loops, values are still in registers. In a loop's turn, a value is computed again if it can
be, and else comes from that loop's *tape*. For loads to be made again, going back through a store
puts back what it replaced; so a loop over tiles in shared memory keeps each store, not each load.
"""

from __future__ import annotations

import math

from pyptx.errors import CompileError
from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.gradients import marks, together
from pyptx.ir.gradients.memory import LOG, WRITES, Memory
from pyptx.ir.gradients.shapes import Survey, Values, While, counters
from pyptx.ir.gradients.task import Prepared
from pyptx.ir.nodes import Constant, Op, Region, Value
from pyptx.ir.types import BOOL, I32, I64, UNSIGNED

_REPEATABLE = frozenset({*together.WARP_OPS, *together.BARRIERS, ops.IF, ops.ASSUME, marks.REQUIRE})
_CHANCY = {
    ops.ACTIVE_MASK: "px.warp.active_mask",
    ops.CLOCK: "px.clock",
    ops.FENCE: "a fence",
    **dict.fromkeys((ops.ATOMIC, ops.ATOMIC_CAS, ops.ATOMIC_LOAD), "the result of an atomic"),
}


class Plan:
    def __init__(self, prepared: Prepared) -> None:
        self._prepared, self._memories, self.survey = prepared, prepared.memories, prepared.survey
        self._refuse_chance()
        # Writes that nothing reads afterwards are left out.
        self.replayed = {op for x in self._memories for op in self._read_later(x)}
        self._stable = {op for x in self._memories for op in self._stable_loads(x)}
        self.reruns = set(filter(self._can_run_again, self.survey.all_of(ops.LOOP)))
        self.undone: dict[Op, tuple[Values, Value]] = {}  # a store's old values; did they change?
        self._notes: set[Value] = set()
        for memory in self._memories:
            self._note_old_values(memory)
        self.partings = together.require_agreement(prepared)
        for loop in self.survey.all_of(ops.LOOP):
            _count_turns(loop)
        self.survey = Survey(self.survey.root)
        self.counters = {
            x: y for op in self.survey.all_of(ops.LOOP) for x, y in counters(op).items()
        }

    def _refuse_chance(self) -> None:
        """A kernel's gradient runs its code again, and that must go as it did before."""
        used = {x for op in self.survey.root.walk() for x in op.args}
        for op in self.survey.all_of(*_CHANCY):
            if "private" not in op.attrs and not (op.results and used.isdisjoint(op.results)):
                raise CompileError(
                    f"there is no gradient of code that depends on {_CHANCY[op.spec]}, which may "
                    "differ when it runs again",
                    "let an earlier launch write such places or orders to an array of integers",
                    op.span,
                )

    def _read_later(self, memory: Memory) -> list[Op]:
        if memory.space == LOG:
            return [] if self._prepared.task.launch else memory.writes  # it has printed already
        last = max((self.survey.places[x] for x in memory.loads), default=-1)
        return [op for op in memory.writes if self.survey.earliest(op) <= last]

    def _stable_loads(self, memory: Memory) -> list[Op]:
        """Those that would give the same at the end of their loop's turn."""
        survey, writes = self.survey, self.replayed.intersection(memory.writes)
        if any(op.spec is not ops.STORE for op in writes):
            return []
        changes = list(writes)
        if writes and memory.space != "local":
            changes += survey.all_of(*together.BARRIERS, ops.WARP_SYNC)
        places = [survey.places[op] for op in changes]
        return [
            load
            for load in memory.loads
            for loop in survey.loops_around(load)[-1:]
            if not any(survey.places[load] < x < survey.end_of(loop) for x in places)
        ]

    def _can_run_again(self, loop: Op) -> bool:
        """If so, its tape is filled just before it is needed, and holds only one run."""

        def is_harmless(op: Op) -> bool:
            if op.spec is ops.LOAD:
                return op in self._stable
            if op.spec in WRITES:
                return op not in self.replayed
            return op.spec.effect is ops.Effect.PURE or op.spec in (*_REPEATABLE, ops.LOOP)

        return bool(self.survey.loops_around(loop)) and all(
            map(is_harmless, self.survey.inside(loop))
        )

    def _note_old_values(self, memory: Memory) -> None:
        survey = self.survey
        first = min(
            (survey.earliest(x) for x in memory.loads if x in self._stable), default=math.inf
        )
        for store in memory.writes:
            if store not in self.replayed or survey.places[store] < first:
                continue
            b, (pointer, *new) = Builder(Region()), store.args
            b.span = store.span
            old = b.emit(
                ops.LOAD, [pointer], [x.type for x in new], **store.attrs, quiet=True
            ).results
            # Several threads may store one value. Only those that saw the change may take it back.
            changed: Value = constant(memory.space == "local", BOOL)
            for pair in zip(old, new, strict=True):
                bits = [b.bitcast(x, UNSIGNED[x.type.bits]) for x in pair]
                changed = b.apply(ops.OR, changed, b.apply(ops.NE, *bits))
            self.undone[store] = old, changed
            self._notes.update([*old, changed])
            survey.insert_before(store, b.region.ops)

    def is_taped(self, value: Value) -> bool:
        """Of a value that a loop's turn defines."""
        op = self.survey.makers.get(value)
        if op is None:
            return value not in self.counters
        if op.spec is ops.LOAD:
            return op not in self._stable
        is_repeatable = op.spec.effect is ops.Effect.PURE or op.spec in _REPEATABLE
        return value in self._notes or not is_repeatable

    def known_turns(self, loop: Op) -> int | None:
        """Those of a `for`, if its test depends on nothing but a counter and constants."""
        plain, known = While.of(loop), set[Value]()
        for param, start in zip(plain.params, plain.initial, strict=True):
            step = self.counters.get(param)
            if step and isinstance(start, Constant) and isinstance(step.args[1], Constant):
                known.add(param)
        for op in plain.test:
            if all(x in known or isinstance(x, Constant) for x in op.args) and op.args:
                known.update(op.results)
        return loop.attrs.get("turns") if plain.goes in known else None

    def capacity(self, loop: Op, by_lengths: bool = False) -> tuple[int, float]:
        """How many turns its tape holds, and the most that there can be.

        With `by_lengths` the kernel may be specialised on the rough length of an argument.
        """
        nest = [loop] if loop in self.reruns else [*self.survey.loops_around(loop), loop]
        most = math.prod(
            x.attrs.get("turns") or (by_lengths and self._turns_by_length(x)) or math.inf
            for x in nest
        )
        task, is_known = self._prepared.task, all(x.attrs.get("turns") for x in nest)
        return int(min(most, task.max_turns if is_known else task.max_unknown_turns)), most

    def _turns_by_length(self, loop: Op) -> int | None:
        """The most, for `range(start, len(argument), step)` with a constant start and step."""
        plain, launch = While.of(loop), self._prepared.task.launch
        tests = map(self.survey.makers.get, self.survey.conjuncts(plain.goes))
        for counter, end in (x.args for x in tests if x and x.spec is ops.LT):
            if not (launch and counter in plain.params and (move := self.counters.get(counter))):
                continue
            start, step = plain.initial[plain.params.index(counter)], move.args[1]
            if not (isinstance(start, Constant) and isinstance(step, Constant)):
                continue
            if move.spec is not ops.SUB and step.value > 0:
                if most := launch.most_of(self.survey.without_conversions(end)):
                    return len(range(int(start.value), most, int(step.value))) or 1
        return None


def _count_turns(loop: Op) -> None:
    """Its last parameter is then the turn's number, and its last result how many there were."""
    type = I32 if (loop.attrs.get("turns") or math.inf) < I32.max else I64
    (region,), turn = loop.regions, Value(type)
    guard, repeat = region.ops[len(While.of(loop).test)], region.ops.pop()
    repeat.args.append(Builder(region).apply(ops.ADD, turn, 1))
    region.ops.append(repeat)
    guard.regions[1].ops[0].args.append(turn)
    region.params.append(turn)
    loop.args.append(constant(0, type))
    loop.results.append(Value(type))
