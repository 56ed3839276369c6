"""Replaces a kernel's ops on tiles by what each thread does."""

from __future__ import annotations

import math
from functools import partial

from pyptx.abi import questions
from pyptx.errors import CompileError, locate
from pyptx.frontend.core.context import Context, Restart
from pyptx.frontend.core.values import Value
from pyptx.frontend.tiles import budgets, copies, ordering, reductions, tidying, uniformity
from pyptx.frontend.tiles.choices import Choices, ask_about_launch
from pyptx.frontend.tiles.code import TRUE, Code, Values
from pyptx.frontend.tiles.holding import Held, Holdings, broadcast_look
from pyptx.frontend.tiles.layouts import SECTOR_BYTES, WARP, Layout, by_rows
from pyptx.frontend.tiles.pipelines import CopiedStages, EarlyNumbers, Prefetch, Stages, TmaStages
from pyptx.frontend.tiles.plans import Unit
from pyptx.frontend.tiles.products import Products
from pyptx.frontend.tiles.staging import Arena, NoRoom
from pyptx.frontend.tiles.survey import Survey, tile_operands
from pyptx.frontend.tiles.windows import Access
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.ir.analysis.shared_memory import lay_out_shared
from pyptx.ir.builder import constant

_WIDEST_PADDED_BYTES = 9  # of an element in shared memory
_MBARRIER_BYTES = 1024  # with the gap that aligns the tiles after them


def lower(cx: Context, module: ir.Module) -> None:
    tidying.tidy(module)
    survey = Survey(module)
    uniformity.check(survey)
    ordering.refuse_writes_by_elements(survey)
    answers = ask_about_launch(cx, survey)
    threads = _threads([n for x, n in answers.items() if x.kind == questions.BLOCK], survey)
    bound = min(threads, module.options.max_threads or threads)
    module.options = module.entry.options = module.options._replace(max_threads=bound)
    room = cx.target.shared_limit - lay_out_shared(module).size
    choices = Choices(cx, survey, answers, threads, room)
    budgets.check_registers(cx, survey, choices, threads)
    room -= _MBARRIER_BYTES if choices.formats else 0
    try:
        _Lowering(cx, survey, choices, threads, room).run()
    except NoRoom as full:
        most = max((x.stages for x in choices.rings.values()), default=1)
        if most == 1 or cx.options.stages:
            raise budgets.shared_memory_error(full, room) from None
        cx.decisions.most_stages = most - 1
        raise Restart from None


def _threads(block: list[int], survey: Survey) -> int:
    if block[0] % WARP or block[1:] != [1, 1]:
        raise CompileError(
            f"a kernel with tiles cannot have a block of {tuple(block)}",
            f"use a multiple of {WARP} threads along x, such as 128",
            next((x.span for x in survey.all_of(*tiles.ALL)), None),
        )
    return block[0]


class _Lowering:
    def __init__(
        self, cx: Context, survey: Survey, choices: Choices, threads: int, room: int
    ) -> None:
        self._cx, self._survey, self._choices = cx, survey, choices
        self._barriers = ordering.find(cx, survey)
        self._body = survey.module.entry.body
        self._pending, self._body.ops = self._body.ops, []
        cx.b.region = self._body
        self._code = code = Code(cx, threads)
        self._arena = Arena(code, room)
        self._holdings = Holdings(code, self._arena, survey, choices.layouts)
        self._products = Products(code, self._arena, survey, self._holdings)
        self._pipes: dict[ir.Op, Value] = {}
        self._stages: dict[ir.Op, Stages] = {}  # by loop
        self._prefetches: dict[ir.Op, Prefetch] = {}  # by load
        self._early_numbers: dict[ir.Op, EarlyNumbers] = {}  # by load
        self._receivers: dict[ir.Op, Values] = {}  # as they were, by the op that jumps go to

    def run(self) -> None:
        plans = self._choices.plans.values()
        rings = [x for x in self._choices.rings.values() if x.sources]
        self._arena.feeds_async_reads = bool(rings) or any(x.unit is Unit.WARPGROUP for x in plans)
        if any(x.unit is not Unit.THREAD for x in plans):
            self._code.prepare_uniform_digits()
        self._pipes = {x.loop.op: TmaStages.make_pipe(self._code, x) for x in rings}
        self._lower_all(self._pending)

    def _lower_all(self, pending: list[ir.Op]) -> None:
        b = self._cx.b
        for op in pending:
            self._arena.position, b.span = self._survey.position[op], op.span or b.span
            try:
                if op in self._barriers.before and not self._arena.has_just_met:
                    self._arena.barrier()
                self._lower(op)
                if op.regions or op in self._barriers.accesses:
                    self._arena.has_just_met = False
                if op in self._barriers.after:
                    self._arena.barrier()
            except CompileError as error:
                locate(error, op.span)
                raise

    def _lower(self, op: ir.Op) -> None:
        if op.spec in ops.TERMINATORS:
            self._jump(op)
        elif op.regions:
            self._construct(op)
        elif early := self._early_numbers.get(op):
            early.take()
        elif op not in self._survey.concerned:
            self._cx.b.region.ops.append(op)
        elif op.spec is tiles.LOAD:
            self._load(op)
        elif op.spec is tiles.STORE:
            self._store(op)
        elif op.spec is tiles.VISIT:
            self._visit(op)
        elif op.spec is tiles.REDUCE:
            reductions.reduce(self._code, self._holdings, op)
        elif op.spec is tiles.SCAN:
            reductions.scan(self._code, self._holdings, op)
        elif op.spec is tiles.PRODUCT:
            self._product(op)
        elif op.spec in (tiles.MAP, ops.SELECT) and not self._survey.is_free(op.result):
            self._map(op)
        for result in op.results if op.spec in tiles.ALL else ():
            self._store_before_loops(result)

    # Elements

    def _map(self, op: ir.Op) -> None:
        layout = self._choices.layouts[op.result]
        columns = self._holdings.mapped(op, layout, broadcast_look(layout.shape, len(layout.shape)))
        for result, values in zip(op.results, columns, strict=True):
            self._holdings.held[result] = Held(layout, dict(zip(layout.slots, values, strict=True)))

    def _visit(self, op: ir.Op) -> None:
        """Padding must not reach memory, and only one copy of an element may write it."""
        code, layout = self._code, self._layout_for_visit(op)
        columns = [self._holdings.elements(x, layout) for x in tile_operands(op)]
        is_inside = code.inside(layout)
        may_act = TRUE if op.attrs["read_only"] else code.is_first_copy(layout)
        zeros: Values = [constant(0, tiles.type_of(x).element) for x in op.results]
        rows = {}
        for slot in layout.slots:
            visit = partial(code.apply, op.attrs["body"], [x[slot] for x in columns])
            rows[slot] = code.branch(code.both(may_act, is_inside(slot)), visit, zeros.copy)
        for i, result in enumerate(op.results):
            self._holdings.held[result] = Held(layout, {slot: x[i] for slot, x in rows.items()})

    def _layout_for_visit(self, op: ir.Op) -> Layout:
        shape = op.attrs["shape"]
        has_room = math.prod(shape) * _WIDEST_PADDED_BYTES < self._arena.room_after_op
        if op.attrs.get("is_atomic") and self._cx.target.capability and has_room:
            return by_rows(shape, 1, self._code.threads)  # a warp's atomics then share sectors
        alike = [
            x for x in (*op.results, *tile_operands(op)[::-1]) if tiles.type_of(x).shape == shape
        ]
        known = (self._choices.layouts[x] for x in alike if x in self._choices.layouts)
        return next(known, None) or by_rows(shape, 1, self._code.threads)

    # Memory

    def _load(self, op: ir.Op) -> None:
        code, tile, window = self._code, op.result, self._choices.windows[op]
        loop = self._survey.loops[op][-1:]
        if loop and loop[0] in self._stages and op in self._stages[loop[0]].loads:
            self._begin_turn(self._stages[loop[0]], op)
        elif tile in self._choices.formats:
            stored = self._arena.allocate(self._choices.formats[tile], self._survey.last_use(tile))
            copies.start_copy(code, self._arena, window, stored)
            self._arena.note_writes(are_copies=True)
            self._holdings.stored[tile] = stored
        elif op in self._prefetches:
            self._holdings.held[tile] = self._prefetches[op].take()
        else:
            layout = self._memory_layout(op, self._choices.layouts[tile], SECTOR_BYTES // 2)
            access = Access(code, window, layout)
            self._holdings.held[tile] = Held(layout, access.elements(access.start_load()))

    def _begin_turn(self, stages: Stages, load: ir.Op) -> None:
        if load is stages.loads[0]:
            stages.begin_turn()

    def _store(self, op: ir.Op) -> None:
        tile, window = op.args[-1], self._choices.windows[op]
        layout = window.own_layout(self._code.threads)
        if tile in self._choices.layouts and tile not in self._holdings.stored:
            layout = self._memory_layout(op, self._holdings.layout_of(tile), SECTOR_BYTES)
        Access(self._code, window, layout).store(self._holdings.elements(tile, layout))

    def _memory_layout(self, op: ir.Op, wanted: Layout, least_bytes: int) -> Layout:
        """On a GPU, scattered accesses cost more than a trip through shared memory."""
        window = self._choices.windows[op]
        own = window.own_layout(self._code.threads)
        has_room = window.type.count * (window.element_bytes + 1) < self._arena.room_after_op
        is_better = window.suits(own, least_bytes) and not window.suits(wanted, least_bytes)
        return own if self._cx.target.capability and is_better and has_room else wanted

    # Products

    def _product(self, op: ir.Op) -> None:
        loop = self._survey.loops[op][-1:]
        stages = self._stages.get(loop[0]) if loop else None
        goes_on = stages is not None and op in stages.ring.running
        self._products.lower(op, self._choices.plans[op], waits=not goes_on)
        is_at_top = stages and self._survey.region[op] is stages.loop.op.regions[0]
        if (
            stages
            and is_at_top
            and self._survey.position[stages.loads[0]] < self._survey.position[op]
        ):
            stages.after_product()

    def _store_before_loops(self, tile: ir.Value) -> None:
        """A factor that a loop does not change goes to shared memory only once."""
        if tile not in self._holdings.held:
            return
        depth = len(self._survey.loops[self._survey.maker[tile]])
        for product, side, is_transposed in self._choices.factor_uses(tile):
            plan, factor = self._choices.plans[product], product.args[side]
            stays = not side and self._products.stays_in_registers(product, plan)
            if len(self._survey.loops[product]) > depth and not stays:
                stored = self._products.store(factor, plan, side, self._survey.last_use(tile))
                self._holdings.stored[tile] = stored.transposed if is_transposed else stored
                return

    # Control

    def _expanded(self, receivers: Values, args: Values) -> Values:
        """With a thread's elements in place of each tile."""
        values: Values = []
        for receiver, arg in zip(receivers, args, strict=True):
            if tiles.is_tile(receiver):
                values += self._holdings.elements(arg, self._choices.layouts[receiver]).values()
            else:
                values.append(arg)
        return values

    def _received(self, receivers: Values) -> Values:
        values: Values = []
        for receiver in receivers:
            if tiles.is_tile(receiver):
                layout, element = self._choices.layouts[receiver], tiles.type_of(receiver).element
                held = Held(layout, {slot: ir.Value(element) for slot in layout.slots})
                self._holdings.held[receiver] = held
                values += held.elements.values()
            else:
                values.append(receiver)
        return values

    def _jump(self, op: ir.Op) -> None:
        target = op.attrs.get("target")
        if target in self._receivers:
            op.args = self._expanded(self._receivers[target], op.args)
        if op.spec is ops.REPEAT:
            self._arena.settle()
            if stages := self._stages.get(op.target):
                stages.end_turn()
            op.args += [x for carrier in self._carriers(op.target) for x in carrier.carried]
        self._arena.settle()
        self._cx.b.region.ops.append(op)

    def _carriers(self, loop: ir.Op) -> list[Stages | Prefetch | EarlyNumbers]:
        loads = self._choices.prefetches.get(loop, (None, []))[1]
        stages = [self._stages[loop]] if loop in self._stages else []
        numbers = [x for x in self._early_numbers.values() if x.loop.op is loop]
        return [*stages, *(self._prefetches[x] for x in loads), *numbers]

    def _construct(self, op: ir.Op) -> None:
        b, outer = self._cx.b, self._cx.b.region
        if op not in self._survey.concerned:
            if any(
                x.spec in ops.TERMINATORS and x.attrs.get("target") in self._receivers
                for x in self._survey.inside(op)
            ):
                self._arena.settle()
            outer.ops.append(op)
            return
        if op.spec is ops.LOOP:
            self._enter_loop(op)
        else:
            self._receivers[op], op.results = op.results, self._received(op.results)
        if op.spec is not ops.BLOCK:
            self._arena.settle()
        outer.ops.append(op)
        is_being_read = self._arena.is_being_read or op.spec is ops.LOOP
        has_met = self._arena.has_met_this_turn
        self._arena.loop_depth += op.spec is ops.LOOP
        for region in op.regions:
            pending, region.ops, b.region = region.ops, [], region
            self._arena.is_being_read, self._arena.has_just_met = is_being_read, False
            self._arena.has_met_this_turn = has_met and op.spec is not ops.LOOP
            with self._holdings.inside_region():
                self._lower_all(pending)
        self._arena.loop_depth -= op.spec is ops.LOOP
        self._arena.is_being_read, self._arena.has_met_this_turn = True, has_met
        if stages := self._stages.get(op):
            self._leave_loop(stages)
        b.region = outer

    def _enter_loop(self, op: ir.Op) -> None:
        code, choices, body = self._code, self._choices, op.regions[0]
        op.args = self._expanded(body.params, op.args)
        if ring := choices.rings.get(op):
            kind = TmaStages if ring.sources else CopiedStages
            end = self._survey.end[op]
            stages = self._stages[op] = kind(code, self._arena, self._holdings, choices, ring, end)
            if isinstance(stages, TmaStages):
                stages.pipe = self._pipes[op]
            stages.begin()
        loop, loads = choices.prefetches.get(op, (None, []))
        for load in loads:
            assert loop is not None
            self._prefetches[load] = Prefetch(code, choices, loop, load)
        for load in loop.number_loads if loop and loads else ():
            assert loop is not None
            self._early_numbers[load] = EarlyNumbers(code, loop, load)
        self._receivers[op], body.params = body.params, self._received(body.params)
        for carrier in self._carriers(op):
            op.args += carrier.carried
            carrier.carried = [ir.Value(x.type) for x in carrier.carried]
            body.params += carrier.carried
        if not op.attrs.get("unroll"):  # each turn has enough to do
            op.attrs["unroll"] = op.attrs["copies"] = 1

    def _leave_loop(self, stages: Stages) -> None:
        self._cx.b.region = way_out = stages.loop.way_out
        jump = way_out.ops.pop()
        for product in stages.ring.running:
            self._products.finish(product.args[2], self._choices.plans[product])
        stages.end()
        way_out.ops.append(jump)
