"""Lowers matrix products, to tensor cores or to plain arithmetic."""

from __future__ import annotations

from pyptx.abi.types import BY_NAME
from pyptx.frontend.core.array_values import Shape
from pyptx.frontend.core.values import Const, Number, Tuple, Value, wrap
from pyptx.frontend.tiles import layouts
from pyptx.frontend.tiles.code import Code, Values
from pyptx.frontend.tiles.holding import Held, Holdings
from pyptx.frontend.tiles.layouts import WARP, Digit, Slot
from pyptx.frontend.tiles.plans import DEPTH_BYTES, FP8, Plan, Unit
from pyptx.frontend.tiles.staging import Arena, Stored, suits
from pyptx.frontend.tiles.survey import Survey
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.ir.builder import constant
from pyptx.ir.types import I32
from pyptx.lang.tile import fragments, lowered

_UNROLLED_DEPTH = 8  # of the plain loop, on a GPU


def shared_tile(
    code: Code, arena: Arena, stored: Stored, corner: list[ir.Value | int], shape: Shape
) -> Value:
    """A part of it, as a `SharedTile`. Along the inner axis, a run-time corner starts a panel."""
    across, down = corner[stored.inner], corner[1 - stored.inner]
    start, left = stored.start, 0
    if isinstance(across, int):
        panels, left = divmod(across * stored.size, stored.swizzle)
        start = code.add(start, panels * stored.panel_bytes)
    else:
        start = code.add(
            start, code.scaled(across, stored.size * stored.panel_bytes // stored.swizzle)
        )
    rows = down if isinstance(down, ir.Value) else constant(down, I32)
    address = Number(arena.address(code.add(start, code.scaled(rows, stored.swizzle))))
    form = shape, BY_NAME[stored.element.name], stored.swizzle, not stored.inner, stored.panel_bytes
    return code.cx.call_function(lowered.tile_at, *map(wrap, form), address, Const(left))


class Products:
    def __init__(self, code: Code, arena: Arena, survey: Survey, holdings: Holdings) -> None:
        self._code, self._arena, self._survey, self._holdings = code, arena, survey, holdings

    def lower(self, op: ir.Op, plan: Plan, waits: bool = True) -> None:
        """Unless it `waits`, a wgmma is still running, and `finish` must follow."""
        code, element = self._code, tiles.type_of(op.result).element
        sums = dict.fromkeys(plan.layout.slots, constant(0, element))
        addend = self._holdings.elements(op.args[2], plan.layout) if len(op.args) > 2 else None
        # Hopper adds fp8 products in too few bits for a long sum.
        adds_apart = plan.unit is Unit.WARPGROUP and tiles.type_of(op.args[0]).element in FP8
        first = addend if addend and not adds_apart else None
        if plan.unit is Unit.THREAD:
            result = self._by_threads(op, plan, first or sums)  # type: ignore[arg-type]
        else:
            result = self._by_tensor_cores(op, plan, first, waits)
        if addend and adds_apart:
            result = {slot: code.add(addend[slot], x) for slot, x in result.items()}
        self._holdings.held[op.result] = Held(plan.layout, result)

    def finish(self, tile: ir.Value, plan: Plan) -> None:
        slots, elements = _in_order(plan), self._holdings.held[tile].elements
        values = self._call(
            lowered.finished, _numbers([elements[x] for x in slots]), wrap(plan.part)
        )
        self._holdings.held[tile] = Held(plan.layout, dict(zip(slots, values, strict=True)))

    def _call(self, function: object, *args: Value) -> Values:
        result = self._code.cx.call_function(function, *args)
        assert isinstance(result, Tuple)
        return [x.ir for x in result.items if isinstance(x, Number)]

    # Factors

    def stays_in_registers(self, op: ir.Op, plan: Plan) -> bool:
        left = op.args[0]
        wanted = plan.left_layout(tiles.type_of(left))
        is_stored = self._survey.without_transpose(left)[0] in self._holdings.stored
        return not is_stored and self._holdings.layout_of(left) == wanted

    def store(self, factor: ir.Value, plan: Plan, side: int, until: int) -> Stored:
        """The factor in shared memory, as this plan can read it."""
        source, is_transposed = self._survey.without_transpose(factor)
        type = tiles.type_of(factor)
        if known := self._holdings.stored.get(source):
            known = known.transposed if is_transposed else known
            if plan.unit is Unit.THREAD:
                if not known.swizzle and known.shape == type.shape:
                    return known
            elif suits(known, plan.format_for(side, type.element, known.inner)):
                return known
        layout = self._holdings.layout_of(source)
        elements = self._holdings.elements(source, layout)
        if is_transposed:
            layout = layout.seen_as(type.shape, (1, 0))
            elements = {slot[::-1]: x for slot, x in elements.items()}
        if plan.unit is Unit.THREAD:
            stored = self._arena.plain(type.shape, type.element, side, until)
        else:
            inner = max((1, 0), key=layout.span_of_warp)
            stored = self._arena.allocate(plan.format_for(side, type.element, inner), until)
        if stored.shape != type.shape:
            whole = layouts.blocked(
                stored.shape, (stored.inner, 1 - stored.inner), [8], self._code.threads
            )
            self._arena.write(stored, whole, dict.fromkeys(whole.slots, constant(0, type.element)))
            self._arena.settle()
        self._arena.write(stored, layout, elements)
        return stored

    # Without tensor cores

    def _by_threads(
        self, op: ir.Op, plan: Plan, first: dict[Slot, ir.Value]
    ) -> dict[Slot, ir.Value]:
        code, layout, element = self._code, plan.layout, tiles.type_of(op.result).element
        factors = [self.store(op.args[side], plan, side, self._arena.position) for side in (0, 1)]
        self._arena.before_reading()
        origin = code.origin(layout)

        def read(side: int, k: ir.Value) -> dict[int, ir.Value]:
            """A column of the left factor, or a row of the right. Padding repeats its last item."""
            stored, offsets, last = factors[side], layout.offsets(side), layout.shape[side] - 1
            inside = [n for n in offsets if n + layout.reach(side) <= last]
            grain = layout.run(side) if stored.inner == side else 1

            def at(index: ir.Value, distances: list[int], grain: int) -> Values:
                slots = [(0, n) if side else (n, 0) for n in distances]
                found = self._arena.read(stored, [k, index] if side else [index, k], slots, grain)
                return [code.converted(found[slot], element) for slot in slots]

            values = at(origin[side], inside, grain)
            for n in offsets[len(inside) :]:
                values += at(code.b.apply(ops.MIN, code.add(origin[side], n), last), [0], 1)
            return dict(zip(offsets, values, strict=True))

        def step(k: ir.Value, sums: Values) -> Values:
            column, row = read(0, k), read(1, k)
            products = [code.scaled(column[i], row[j]) for i, j in layout.slots]
            return [code.add(x, y) for x, y in zip(sums, products, strict=True)]

        unroll = _UNROLLED_DEPTH if code.cx.target.has_ptx else 1
        depth = tiles.type_of(op.args[0]).shape[1]
        sums = code.repeat(depth, step, [first[slot] for slot in layout.slots], unroll)
        return dict(zip(layout.slots, sums, strict=True))

    # With them

    def _by_tensor_cores(
        self, op: ir.Op, plan: Plan, first: dict[Slot, ir.Value] | None, waits: bool
    ) -> dict[Slot, ir.Value]:
        code, until, slots = self._code, self._arena.position, _in_order(plan)
        zero = constant(0, tiles.type_of(op.result).element)
        sums = [(first or {}).get(slot, zero) for slot in slots]
        words = self._left_words(op.args[0], plan) if self.stays_in_registers(op, plan) else None
        left = None if words else self.store(op.args[0], plan, 0, until)
        right = self.store(op.args[1], plan, 1, until)
        self._arena.before_reading()
        unit = WARP * plan.warps
        starts = [
            code.scaled(
                code.uniform_digit(Digit(side, 1, plan.splits[side], thread)), plan.part[side]
            )
            for side, thread in enumerate((unit, unit * plan.splits[0]))
        ]
        element, (rows, columns) = tiles.type_of(op.args[0]).element, plan.part
        step = plan.depth if plan.unit is Unit.WARPGROUP else DEPTH_BYTES // element.size
        for k in range(0, plan.depth, step):
            b = shared_tile(code, self._arena, right, [k, starts[1]], (step, columns))
            if left:
                a = shared_tile(code, self._arena, left, [starts[0], k], (rows, step))
            else:
                assert words is not None
                own = [x for (_, column), x in words.items() if k <= column < k + step]
                form = (rows, step), BY_NAME[element.name], plan.warps
                a = code.cx.call_function(lowered.left_operand, *map(wrap, form), _numbers(own))
            if plan.unit is Unit.WARP:
                sums = self._call(lowered.by_warp, _numbers(sums), a, b)
            else:
                sums = self._call(lowered.by_warpgroup, _numbers(sums), a, b, Const(bool(first)))
        if plan.unit is Unit.WARPGROUP and waits:
            sums = self._call(lowered.finished, _numbers(sums), wrap(plan.part))
        found = dict(zip(slots, sums, strict=True))
        return {slot: found[slot] for slot in plan.layout.slots}

    def _left_words(self, tile: ir.Value, plan: Plan) -> dict[Slot, ir.Value]:
        """Each pair of elements, in the order of an `Operand`."""
        layout = plan.left_layout(tiles.type_of(tile))
        assert layout is not None
        elements = self._holdings.elements(tile, layout)
        zero = constant(0, tiles.type_of(tile).element)
        slots = fragments.offsets((plan.part[0], plan.depth), plan.warps)
        words = self._code.packed([elements.get(slot, zero) for slot in slots], as_words=True)
        return dict(zip(slots[::2], words, strict=True))


def _in_order(plan: Plan) -> tuple[Slot, ...]:
    """A thread's slots, as the instructions take them."""
    rows, columns = plan.part
    return fragments.offsets((rows, columns), plan.warps)


def _numbers(values: Values) -> Tuple:
    return Tuple(tuple(map(Number, values)))
