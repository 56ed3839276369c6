"""Overlaps a loop's loads with its arithmetic.

Beside tensor cores, tiles go some turns ahead into a ring of stages in shared memory. Other tiles
go one turn ahead into registers, and further ahead into the L2 cache.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pyptx.abi.signature import VECTOR_BYTES
from pyptx.frontend.core.values import Const, Number, Tuple, Value
from pyptx.frontend.tiles import copies, staging
from pyptx.frontend.tiles.choices import Choices, Ring
from pyptx.frontend.tiles.code import Code, Values
from pyptx.frontend.tiles.holding import Held, Holdings
from pyptx.frontend.tiles.layouts import WARP
from pyptx.frontend.tiles.loops import CountedLoop
from pyptx.frontend.tiles.staging import Arena, Stored
from pyptx.frontend.tiles.windows import Access
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.copying import clone
from pyptx.ir.types import I32, I64, round_up
from pyptx.lang.cuda import cp_async
from pyptx.lang.tile import lowered
from pyptx.lang.tile.pipeline import Pipeline, pipeline

Later = dict[ir.Value, ir.Value]  # what a loop's values will be in another turn


class _Ahead:
    def __init__(self, code: Code, loop: CountedLoop, loads: list[ir.Op]) -> None:
        self.code, self.loop, self.loads = code, loop, loads

    def turn_after(self, counter: ir.Value, turns: ir.Value | int) -> ir.Value:
        code = self.code
        return code.b.apply(ops.ADD_SATURATING, counter, code.scaled(self.loop.step, turns))

    def exists(self, counter: ir.Value) -> ir.Value:
        pair = (counter, self.loop.stop) if self.loop.is_rising else (self.loop.stop, counter)
        return self.code.b.apply(ops.LT, *pair)

    def values_at(self, counter: ir.Value, loads: list[ir.Op]) -> Later:
        values, done = {self.loop.counter: counter}, set[ir.Op]()
        steps = self.loop.loads | self.loop.number_loads
        for op in (x for load in loads for x in steps[load]):
            if op not in done:
                done.add(op)
                self.code.b.region.ops.append(clone(op, values, {}))
        return values


class Prefetch(_Ahead):
    """One load, whose next tile is carried round the loop as it comes from memory."""

    def __init__(self, code: Code, choices: Choices, loop: CountedLoop, load: ir.Op) -> None:
        super().__init__(code, loop, [load])
        self._window, self._layout = choices.windows[load], choices.layouts[load.result]
        self._access = Access(code, self._window, self._layout)
        self.carried: Values = [constant(0, type) for type in self._access.carriers()]
        self.carried = self._load(loop.start)
        has_cache = code.cx.target.has_ptx and self._window.view.space == "global"
        self._hinted_turns = range(2, choices.most_stages if has_cache else 0)
        for turns in self._hinted_turns[:-1]:
            self._hint(self.turn_after(loop.start, turns))

    def _access_at(self, counter: ir.Value) -> Access:
        window = self._window.moved(self.values_at(counter, self.loads))
        return Access(self.code, window, self._layout)

    def _load(self, counter: ir.Value) -> Values:
        return self.code.branch(
            self.exists(counter), lambda: self._access_at(counter).start_load(), self.carried.copy
        )

    def _hint(self, counter: ir.Value) -> None:
        self.code.when(self.exists(counter), lambda: self._access_at(counter).hint())

    def take(self) -> Held:
        elements = self._access.elements(self.carried)
        self.carried = self._load(self.turn_after(self.loop.counter, 1))
        for turns in self._hinted_turns[-1:]:
            self._hint(self.turn_after(self.loop.counter, turns))
        return Held(self._layout, elements)


class EarlyNumbers(_Ahead):
    """A thread's own load. Left in its turn, it would hold up the tiles that came early."""

    def __init__(self, code: Code, loop: CountedLoop, load: ir.Op) -> None:
        super().__init__(code, loop, [load])
        self.carried: Values = [constant(0, x.type) for x in load.results]
        self.carried = self._load(loop.start)

    def _load(self, counter: ir.Value) -> Values:
        def load() -> Values:
            copy = clone(self.loads[0], self.values_at(counter, self.loads), {})
            # If ptxas saw one address for the warp, it would move the number to a uniform
            # register at once, and so wait for it. It cannot know that this is zero.
            zero = self.code.b.value(ops.REGISTER, [], I32, name="thread_idx.y", low=0, high=1)
            copy.args[0] = self.code.b.offset(copy.args[0], zero, VECTOR_BYTES)
            self.code.b.region.ops.append(copy)
            return list(copy.results)

        return self.code.branch(self.exists(counter), load, self.carried.copy)

    def take(self) -> None:
        for result, value in zip(self.loads[0].results, self.carried, strict=True):
            self.code.b.alias(result, value)
        self.carried = self._load(self.turn_after(self.loop.counter, 1))


class Stages(_Ahead):
    """The loads of a loop that go through shared memory."""

    def __init__(
        self, code: Code, arena: Arena, holdings: Holdings, choices: Choices, ring: Ring, end: int
    ) -> None:
        super().__init__(code, ring.loop, ring.loads)
        self._arena, self._holdings, self._choices, self.ring = arena, holdings, choices, ring
        self._first = {
            x: arena.allocate(choices.formats[x.result], end, ring.stages) for x in self.loads
        }
        self.carried: Values = []

    def in_stage(self, load: ir.Op, stage: ir.Value) -> Stored:
        first = self._first[load]
        nbytes = round_up(first.nbytes, staging.alignment(first))
        return replace(first, start=self.code.add(first.start, self.code.scaled(stage, nbytes)))

    def show(self, stage: ir.Value) -> None:
        for load in self.loads:
            self._holdings.stored[load.result] = self.in_stage(load, stage)

    def fill_first_stages(self, fill: Callable[[ir.Value, ir.Value], None]) -> None:
        def one(turn: ir.Value, _: Values) -> Values:
            fill(self.turn_after(self.loop.start, self.code.b.convert(turn, I64)), turn)
            return []

        self.code.repeat(self.ring.stages - 1, one, [], unroll=1)

    def last_turn_ahead(self) -> ir.Value:
        return self.turn_after(self.loop.counter, self.ring.stages - 1)

    def begin(self) -> None:
        """Before the loop."""

    def begin_turn(self) -> None:
        pass

    def after_product(self) -> None:
        pass

    def end_turn(self) -> None:
        pass

    def end(self) -> None:
        """On the way out, once every product has finished."""


class CopiedStages(Stages):
    """All threads copy by `cp.async`, and meet once in each turn."""

    def _fill(self, counter: ir.Value, stage: ir.Value) -> None:
        def copy() -> None:
            values = self.values_at(counter, self.loads)
            for load in self.loads:
                window = self._choices.windows[load].moved(values)
                copies.start_copy(self.code, self._arena, window, self.in_stage(load, stage))

        self.code.when(self.exists(counter), copy)
        self.code.cx.call_function(cp_async.cp_async_commit)

    def begin(self) -> None:
        self.fill_first_stages(self._fill)
        self.carried = [constant(0, I32)]

    def begin_turn(self) -> None:
        b, last, (stage,) = self.code.b, self.ring.stages - 1, self.carried
        self.code.cx.call_function(cp_async.cp_async_wait, Const(last - 1))
        self._arena.barrier()
        before = b.select(b.apply(ops.EQ, stage, 0), last, b.apply(ops.SUB, stage, 1))
        self._fill(self.last_turn_ahead(), before)
        self.show(stage)
        self.carried = [b.select(b.apply(ops.EQ, stage, last), 0, self.code.add(stage, 1))]


class TmaStages(Stages):
    """One thread has TMA copy, and mbarriers tell when a stage is full or free.

    No barrier holds the warps together, so one warpgroup can multiply while another does not.
    """

    pipe: Value

    @staticmethod
    def make_pipe(code: Code, ring: Ring) -> Value:
        return code.cx.call_function(pipeline, Const(ring.stages), Const(code.threads // WARP))

    def _fill(self, counter: ir.Value, _: object = None) -> None:
        cx = self.code.cx

        def copy() -> None:
            nbytes = sum(self._choices.formats[x.result].nbytes for x in self.loads)
            values = self.values_at(counter, self.loads)
            acquired = cx.call_function(Pipeline.acquire, self.pipe, Const(nbytes))
            assert isinstance(acquired, Tuple)
            stage, barrier = acquired.items
            for load, source in self.ring.sources.items():
                stored, window = (
                    self.in_stage(load, self._stage(stage)),
                    self._choices.windows[load],
                )
                copies.start_tma(self.code, self._arena, window, source, values, stored, barrier)

        self.code.when(
            self.code.both(self.exists(counter), self.code.is_in_first_warp()),
            partial(self._by_one_lane, copy),
        )

    def _by_one_lane(self, work: Callable[[], None]) -> None:
        is_elected = self.code.cx.call_function(lowered.elected)
        assert isinstance(is_elected, Number)
        self.code.when(is_elected.ir, work)
        self.code.cx.call_function(lowered.rejoin)

    def _stage(self, number: Value) -> ir.Value:
        assert isinstance(number, Number)
        return self.code.b.convert(number.ir, I32)

    def begin(self) -> None:
        self.fill_first_stages(self._fill)

    def begin_turn(self) -> None:
        self._has_filled = False
        if self.ring.stages == 2 and not self.ring.running:
            self._fill_once()
        self.show(self._stage(self.code.cx.call_function(Pipeline.wait, self.pipe)))

    def _fill_once(self) -> None:
        if not self._has_filled:
            self._has_filled = True
            self._fill(self.last_turn_ahead())

    def after_product(self) -> None:
        """By now, the other warps have most likely let go of the last turn's stage."""
        if not self.ring.running:
            self._fill_once()

    def end_turn(self) -> None:
        if self.ring.running:  # this turn's products go on, but the last turn's end
            self.code.cx.call_function(lowered.wait_for_products, Const(len(self.ring.running)))
            self.end()
        else:
            self._release()
        self._fill_once()

    def end(self) -> None:
        if self.ring.running:
            self.code.when(
                self.code.b.apply(ops.NE, self.loop.counter, self.loop.start), self._release
            )

    def _release(self) -> None:
        self.code.cx.call_function(Pipeline.release, self.pipe)
