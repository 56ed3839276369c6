"""All that is chosen for a kernel's tiles before any code is written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from pyptx.abi import questions
from pyptx.abi.questions import Question
from pyptx.frontend.core import extents
from pyptx.frontend.core.context import Context
from pyptx.frontend.tiles import copies, layouts, loops, staging
from pyptx.frontend.tiles.layouts import Layout
from pyptx.frontend.tiles.loops import CountedLoop
from pyptx.frontend.tiles.plans import FP8, Plan, Unit, plan_for
from pyptx.frontend.tiles.staging import Stored
from pyptx.frontend.tiles.survey import Survey, axes_of_view, tile_operands, words_for
from pyptx.frontend.tiles.windows import Window, window_of
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles

Axes = tuple[int | None, ...]
_MAX_PREFETCHED_WORDS = 64  # for a thread, in one loop
_USUAL_STAGES, _MOST_STAGES = 3, 4
_SPARE_BYTES = 2048  # of shared memory, for mbarriers and what the system takes


@dataclass(eq=False)
class Ring:
    loop: CountedLoop
    loads: list[ir.Op]
    stages: int
    sources: dict[ir.Op, copies.Source]  # for all the loads, or for none
    running: list[ir.Op] = field(default_factory=list)  # products that go on into the next turn


def ask_about_launch(cx: Context, survey: Survey) -> dict[Question, int]:
    """All at once, as each time that the compiler asks, it must start again."""
    wanted = [Question(questions.BLOCK, axis=axis) for axis in range(3)]
    for op in survey.all_of(tiles.LOAD, tiles.STORE):
        view = op.attrs["array"]
        for length, stride in zip(view.shape, view.strides, strict=True):
            if isinstance(stride, ir.Constant) and (extent := cx.kernel.extents.get(length)):
                wanted.append(extent._replace(kind=questions.WHOLE_VECTORS))
        if survey.all_of(tiles.PRODUCT) and (found := cx.kernel.array_parameters.get(view.base)):
            wanted.append(Question(questions.HAS_ELEMENTS, found[0]))
    return dict(zip(wanted, extents.ask(cx, wanted), strict=True))


class Choices:
    def __init__(
        self, cx: Context, survey: Survey, answers: dict[Question, int], threads: int, room: int
    ) -> None:
        self._cx, self._survey, self._answers = cx, survey, answers
        self._threads, self._room = threads, room
        products = survey.all_of(tiles.PRODUCT)
        keeps_rows = len(products) > 1 or bool(survey.all_of(tiles.REDUCE, tiles.SCAN))
        self.plans = {op: plan_for(op, cx.target, threads, keeps_rows) for op in products}
        self.windows: dict[ir.Op, Window] = {
            op: window_of(survey, op, self._has_whole_vectors)
            for op in survey.all_of(tiles.LOAD, tiles.STORE)
        }
        self.formats: dict[ir.Value, Stored] = {}  # of loads that are copied into shared memory
        self.rings: dict[ir.Op, Ring] = {}  # by loop
        self.prefetches: dict[ir.Op, tuple[CountedLoop, list[ir.Op]]] = {}  # by loop
        self.layouts: dict[ir.Value, Layout] = {}
        self._choose_copies()
        found = [
            loops.counted(cx, survey, x) for x in survey.all_of(ops.LOOP) if x in survey.concerned
        ]
        most = min(cx.options.stages or _MOST_STAGES, cx.decisions.most_stages or 1 << 30)
        self.most_stages = most
        counted = [x for x in found if x and most > 1]
        for loop in counted:
            self._choose_ring(loop, most)
        self._choose_layouts()
        for loop in counted:
            self._choose_prefetches(loop)

    def _has_whole_vectors(self, length: ir.Value) -> bool:
        extent = self._cx.kernel.extents.get(length)
        return bool(extent and self._answers.get(extent._replace(kind=questions.WHOLE_VECTORS)))

    # Shared memory

    def factor_uses(self, tile: ir.Value) -> Iterator[tuple[ir.Op, int, bool]]:
        """Each product of which it is a factor, on which side, and whether transposed."""
        for op in dict.fromkeys(self._survey.readers(tile)):
            for side, factor in enumerate(op.args[:2] if op.spec is tiles.PRODUCT else ()):
                source, is_transposed = self._survey.without_transpose(factor)
                if source is tile:
                    yield op, side, is_transposed

    def _choose_copies(self) -> None:
        for op, window in self.windows.items():
            if op.spec is not tiles.LOAD or not copies.can_copy(window):
                continue
            wanted = []
            for product, side, is_transposed in self.factor_uses(op.result):
                if (plan := self.plans[product]).unit is not Unit.THREAD:
                    form = plan.format_for(side, window.type.element, window.inner ^ is_transposed)
                    wanted.append(form.transposed if is_transposed else form)
            is_as_it_lies = all(
                (x.shape, x.inner) == (window.type.shape, window.inner) for x in wanted
            )
            if wanted and is_as_it_lies and self._survey.is_steady(window.view.base):
                self.formats[op.result] = min(wanted, key=lambda x: x.swizzle)

    def _choose_ring(self, loop: CountedLoop, most: int) -> None:
        products = [x for x in self._survey.inside(loop.op) if x in self.plans]
        loads = [x for x in loop.loads if copies.can_copy(self.windows[x])]
        if not loads or all(self.plans[x].unit is Unit.THREAD for x in products):
            return
        for load in loads:
            window = self.windows[load]
            own = staging.swizzled(window.type.shape, window.type.element, window.inner)
            self.formats.setdefault(load.result, own)
        sources = {x: found for x in loads if (found := self._source_of(x))}
        ring = Ring(
            loop,
            loads,
            self._stages_for(loads, most),
            sources if len(sources) == len(loads) else {},
        )
        if ring.sources and all(self._can_go_on(x, ring) for x in products):
            ring.running = products
        self.rings[loop.op] = ring

    def _source_of(self, load: ir.Op) -> copies.Source | None:
        source = self._cx.target.capability >= 90 and copies.source_of(self._cx, self.windows[load])
        is_usable = source and self._answers[Question(questions.HAS_ELEMENTS, source.number)]
        return source if source and is_usable and self._is_all_aligned(source) else None

    def _is_all_aligned(self, source: copies.Source) -> bool:
        whole = source.whole
        strides = [x for x in whole.strides if not ir.is_constant(x, 1)]
        are_aligned = all((whole.unit << self._survey.fact(x).zeros) % 16 == 0 for x in strides)
        return are_aligned and len(strides) == len(whole.strides) - 1

    def _stages_for(self, loads: list[ir.Op], most: int) -> int:
        """Three if two blocks then share a multiprocessor; else as many as fit."""
        if self._cx.options.stages:
            return most
        nbytes = sum(self.formats[x.result].nbytes for x in loads)
        others = sum(x.nbytes for x in self.formats.values()) - nbytes
        if 2 * (others + _USUAL_STAGES * nbytes + _SPARE_BYTES) <= self._room:
            return min(most, _USUAL_STAGES)
        return max(2, min(most, (self._room - others - _SPARE_BYTES) // nbytes))

    def _can_go_on(self, product: ir.Op, ring: Ring) -> bool:
        """Whether nothing looks at its sums until the loop has ended."""
        survey, body = self._survey, ring.loop.op.regions[0]
        if self.plans[product].unit is not Unit.WARPGROUP or len(product.args) < 3:
            return False
        sums, repeat = product.args[2], body.ops[-1]
        if sums not in body.params or tiles.type_of(product.args[0]).element in FP8:
            return False
        own_uses = [x for x in survey.uses[sums] if ring.loop.op in survey.loops[x]]
        is_carried = repeat.args[body.params.index(sums)] is product.result
        is_alone = own_uses == [product] and survey.uses[product.result] == [repeat]
        factors = [survey.without_transpose(x) for x in product.args[:2]]
        are_staged = all(
            survey.maker.get(x) in ring.loads and self._is_read_as_copied(product, side, x, flips)
            for side, (x, flips) in enumerate(factors)
        )
        return is_carried and is_alone and are_staged and survey.region[product] is body

    def _is_read_as_copied(self, product: ir.Op, side: int, tile: ir.Value, flips: bool) -> bool:
        stored = self.formats[tile].transposed if flips else self.formats[tile]
        return staging.suits(
            stored, self.plans[product].format_for(side, stored.element, stored.inner)
        )

    def _choose_prefetches(self, loop: CountedLoop) -> None:
        loads, words = [], 0
        for load in (x for x in loop.loads if x.result not in self.formats):
            window, layout = self.windows[load], self.layouts[load.result]
            words += words_for(window.type, len(layout.slots))
            if words <= _MAX_PREFETCHED_WORDS and window.suits(layout, layouts.SECTOR_BYTES // 2):
                loads.append(load)
        if self._cx.target.capability:  # elsewhere, nothing overlaps
            self.prefetches[loop.op] = loop, loads

    # Registers

    def _choose_layouts(self) -> None:
        """Those that matter most come first, and each spreads to all the tiles that it can."""
        self._links = _links(self._survey)
        for ring in self.rings.values():
            for product in ring.running:
                self._spread(product.args[2], self.plans[product].layout)
        for product, plan in self.plans.items():
            self._spread(product.result, plan.layout)
        for product, plan in self.plans.items():
            self._offer_registers(product, plan)
        windows = sorted(self.windows.items(), key=lambda x: (-x[1].type.count, -x[1].width))
        wishes = [
            (op.result if op.spec is tiles.LOAD else op.args[-1], window.own_layout(self._threads))
            for op, window in windows
        ]
        for tile in (x for x in self._survey.maker if tiles.is_tile(x)):
            type = tiles.type_of(tile)
            run = min(8, 16 // type.element.size)
            wishes.append((tile, layouts.by_rows(type.shape, run, self._threads)))
        for tile, layout in sorted(wishes, key=lambda x: -tiles.type_of(x[0]).count):
            self._spread(tile, layout)

    def _offer_registers(self, product: ir.Op, plan: Plan) -> None:
        """A left factor that is computed in each turn need not go through shared memory."""
        left, survey = product.args[0], self._survey
        maker, layout = survey.maker.get(left), plan.left_layout(tiles.type_of(left))
        is_fresh = (
            maker and maker.spec is tiles.MAP and survey.loops[maker] == survey.loops[product]
        )
        if layout and is_fresh and plan.splits[1] == 1:
            self._spread(left, layout)

    def _spread(self, tile: ir.Value, layout: Layout) -> None:
        pending = [(tile, layout)]
        while pending:
            tile, layout = pending.pop(0)
            if tile in self.layouts or self._survey.is_free(tile):
                continue
            self.layouts[tile] = layout
            for other, axes in self._links[tile]:
                shape = tiles.type_of(other).shape
                seen = layout.seen_as(shape, axes)
                is_cut = any(
                    x is not None and 1 < n < layout.shape[x]
                    for n, x in zip(shape, axes, strict=True)
                )
                if not is_cut or all(
                    n % (seen.reach(i) + seen.run(i)) == 0 for i, n in enumerate(shape)
                ):
                    pending.append((other, seen))


def _links(survey: Survey) -> defaultdict[ir.Value, list[tuple[ir.Value, Axes]]]:
    """For each tile, those that are best laid out alike, each with the axes that it shares."""
    links: defaultdict[ir.Value, list[tuple[ir.Value, Axes]]] = defaultdict(list)

    def link(large: ir.Value, small: ir.Value, axes: Axes | None = None) -> None:
        big, little = tiles.type_of(large), tiles.type_of(small)
        if axes is None:
            axes = tuple(range(len(big.shape) - len(little.shape), len(big.shape)))
        links[large].append((small, axes))
        if big.count == little.count:
            back = tuple(axes.index(i) if i in axes else None for i in range(len(big.shape)))
            links[small].append((large, back))

    for op in survey.ops:
        operands, results = tile_operands(op), [x for x in op.results if tiles.is_tile(x)]
        if (receivers := ir.receivers(op)) is not None:
            for pair in zip(receivers, op.args, strict=True):
                if tiles.is_tile(pair[0]):
                    link(*pair)
        elif op.spec is tiles.VIEW and (axes := axes_of_view(op)):
            link(operands[0], op.result, axes)
        elif op.spec is tiles.REDUCE:
            rank = len(tiles.type_of(operands[0]).shape)
            for other in operands[1:]:
                link(operands[0], other)
            for result in results:
                link(
                    operands[0], result, tuple(i for i in range(rank) if i not in op.attrs["axes"])
                )
        elif op.spec in (tiles.MAP, tiles.VISIT, tiles.SCAN, tiles.PRODUCT, ops.SELECT) and results:
            for other in (*results[1:], *(operands[2:] if op.spec is tiles.PRODUCT else operands)):
                link(results[0], other)
    return links
