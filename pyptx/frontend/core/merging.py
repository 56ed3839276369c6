"""Unifies the states that reach one label along several edges."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from pyptx.errors import CompileError
from pyptx.frontend.core import array_values, captures, extents, promotion
from pyptx.frontend.core.aggregates import children, reachable, rebuild, zero_like
from pyptx.frontend.core.array_values import EITHER, is_small, is_tile
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.state import Edge, State
from pyptx.frontend.core.values import (
    NONE,
    UNSET,
    Box,
    Cell,
    Complex,
    Compound,
    Conflict,
    Const,
    Contents,
    Member,
    Number,
    Tuple,
    Value,
    View,
    Whole,
    describe,
    is_a,
    is_none,
    is_numeric,
    is_real,
    known_number,
)
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant

ALIASED = (
    "this object cannot be changed: which name refers to which object depends on a run-time branch"
    "\nbuild a new one, with dataclasses.replace(...) or an array's .copy(), instead of sharing it"
)


def same_constant(a: Value, b: Value) -> bool:
    if not (isinstance(a, Const) and isinstance(b, Const)):
        return False
    is_plain = type(a.value) in (int, float, complex, bool, str) and type(a.value) is type(b.value)
    return a.value is b.value or (is_plain and repr(a.value) == repr(b.value))


def member_index(value: Value) -> ir.Value:
    if isinstance(value, Member):
        return value.index
    assert isinstance(value, Const)
    members = list(map(id, enum_class(value)))  # by identity: the class may have its own `==`
    if id(value.value) not in members:
        hint = "use the flags' `.value`s as integers"
        raise CompileError("a combination of flags cannot be chosen at run time", hint)
    return constant(members.index(id(value.value)))


def enum_class(value: Value) -> Any:
    if isinstance(value, Const) and isinstance(value.value, enum.Enum):
        return type(value.value)
    return value.cls if isinstance(value, Member) else None


class Merger:
    """Merges values edge by edge. Conversions are emitted on the edges that need them."""

    def __init__(self, cx: Context, edges: Sequence[Edge], born: int) -> None:
        self.cx = cx
        self.edges = edges
        self.born = born  # boxes older than this exist on every edge
        self.phis: list[tuple[ir.Value, list[ir.Value]]] = []
        self.heap: dict[Box, Contents] = {}
        self.groups: dict[tuple[Box, ...], Box] = {}  # different boxes that became one
        self.force = False  # make run-time values even of equal numbers

    def leaf(self, values: list[ir.Value]) -> ir.Value:
        if not self.force and all(ir.same(values[0], other) for other in values):
            return values[0]
        self.phis.append((ir.Value(values[0].type), values))
        return self.phis[-1][0]

    def state(self, live: Collection[str] | None, result: Value, ghosts: int = 0) -> State:
        """The merged state. The first `ghosts` edges are never taken, and only lend their types."""
        states = [edge.state for edge in self.edges]
        names = {name: None for state in states for name in state.variables}
        variables = {
            name: self.variable([state.variables.get(name, UNSET) for state in states])
            for name in names
            if self.cx.frame.keeps(name, live)
        }
        written = {box: None for state in states for box in state.heap}
        for box in written:
            if box.born < self.born:
                self.heap[box] = self._contents([box] * len(states))
        merged = State(variables, self.heap)
        if self.groups or len(written) > len(self.heap):
            roots = [
                result,
                *variables.values(),
                *self.cx.frame.held,
                *self.cx.frame.cells.values(),
            ]
            changed = list(self.heap)
            callers = [box for box in changed if box.born < self.cx.frame.born]
            in_reach = self._keep_reachable(merged, [*roots, *callers], written)
            self._keep_reachable(merged, [*changed], written)
            self._lock_aliases(in_reach, ghosts)
        return merged

    def _keep_reachable(
        self, merged: State, pending: list[Value], written: Collection[Box]
    ) -> set[Box]:
        kept: set[Box] = set()
        while pending:
            value = pending.pop()
            if isinstance(value, Box):
                if value in kept:
                    continue
                kept.add(value)
                if value in written and value not in self.heap:
                    self.heap[value] = self._contents([value] * len(self.edges))
            pending += children(merged, value)
        return kept

    def _lock_aliases(self, kept: set[Box], ghosts: int) -> None:
        """A merged box is a copy. If an original is still in reach, neither may change."""
        owners: dict[tuple[int, Box], list[Box]] = {}
        for sources, box in self.groups.items():
            for edge, source in list(enumerate(sources))[ghosts:]:
                owners.setdefault((edge, source), []).append(box)
        for (_, source), boxes in owners.items():
            survives = source in kept or source.born < self.cx.frame.born
            if survives or len(boxes) > 1:
                for box in [*boxes, source] if survives else boxes:
                    contents = self.heap.get(box, box.initial)
                    self.heap[box] = Contents(contents.items, contents.lock or ALIASED)

    def variable(self, values: list[Value]) -> Value:
        """Like `merge`, but one that is not set reads 0, and a failure waits until it is read."""
        first = values[0]
        if not self.force and all(value is first for value in values):
            return first
        try:
            if any(value is UNSET for value in values):
                edge = next(i for i, value in enumerate(values) if value is not UNSET)
                zero = zero_like(self.edges[edge].state, values[edge])
                values = [zero if value is UNSET else value for value in values]
            return self.merge(values)
        except CompileError as error:
            return Conflict(error.message, error.hint)

    def merge(self, values: list[Value]) -> Value:
        first = values[0]
        if not self.force and all(v is first or same_constant(v, first) for v in values):
            return first
        for value in values:
            if isinstance(value, Conflict):
                raise CompileError(value.message, value.hint)
        if any(is_none(value) or is_a(value, "optional") for value in values):
            return self._optional(values)
        if not self.force and all(_is_same_array(value, first) for value in values):
            return first
        if any(map(array_values.is_array_value, values)):
            return self._array_values(values)
        if isinstance(first, Whole):
            return self._wholes(values)
        if (cls := enum_class(first)) and all(enum_class(value) is cls for value in values):
            return Member(cls, self.leaf(list(map(member_index, values))))
        values = [
            member_number(self.on(i), v) if isinstance(v, Member) else captures.as_box(self.cx, v)
            for i, v in enumerate(values)
        ]
        if all(map(is_real, values)):
            return self._numbers(values)
        if all(map(is_numeric, values)):
            parts = [part for value in values for part in promotion.parts_of(value)]
            pairs = [
                promotion.make_complex(self.on(i), *promotion.parts_of(value), parts)
                for i, value in enumerate(values)
            ]
            return Complex(
                *(self._numbers([getattr(z, n) for z in pairs]) for n in ("real", "imag"))
            )
        return self._aggregates(values)

    def _optional(self, values: list[Value]) -> Value:
        payloads = [x.items[1] if is_a(x, "optional") else x for x in values]
        flags = [x.items[0] if is_a(x, "optional") else Const(not is_none(x)) for x in values]
        edge = next((i for i, payload in enumerate(payloads) if not is_none(payload)), None)
        if edge is None:
            return NONE
        filler = zero_like(self.edges[edge].state, payloads[edge])
        payload = self.merge([filler if is_none(x) else x for x in payloads])
        return Compound("optional", (self.merge(flags), payload))

    def on(self, edge: int) -> Context:
        self.cx.b.region = self.edges[edge].region
        return self.cx

    def _numbers(self, values: list[Value]) -> Number:
        kind = promotion.common_kind(values)
        for value in values:
            if isinstance(number := known_number(value), int):
                promotion.check_fits(number, kind.type)
        numbers = [promotion.coerce(self.on(i), value, kind) for i, value in enumerate(values)]
        return Number(self.leaf([number.ir for number in numbers]), kind.weak, kind.variable)

    def _array_values(self, given: list[Value]) -> Value:
        values = [self._decided(i, x) for i, x in enumerate(given)]
        if all(is_a(x, array_values.TILE) for x in values) or all(map(is_small, values)):
            return self._boxed(values)
        if not all(isinstance(x, View) or is_small(x) or is_a(x, EITHER) for x in values):
            raise _different(given)
        splits = [_split(x) for x in values]
        view = next(x for _, x, _ in splits if x)
        edge, small = next((i, x) for i, (_, _, x) in enumerate(splits) if x)
        extents.specialise(self.cx, view.shape)
        if len(view.shape) != len(small.detail.shape):
            raise _different([view, small])
        no_view = zero_like(self.cx.state, view)
        no_small = zero_like(self.edges[edge].state, small)
        flags = self.merge([flag for flag, _, _ in splits])
        views = self.merge([x or no_view for _, x, _ in splits])
        return Compound(EITHER, (flags, views, self._boxed([x or no_small for *_, x in splits])))

    def _decided(self, edge: int, array: Value) -> Value:
        if array_values.is_captured_array(array):
            return array_values.from_captured(self.cx, array.value)
        if not is_a(array, array_values.CHOICE):
            return array
        state = self.edges[edge].state
        _lock(state, [array])
        return array_values.chosen(self.on(edge).b, state, array, ALIASED)

    def _boxed(self, arrays: list[Any]) -> Value:
        """Small arrays, or tiles."""
        if any(x.detail.shape != arrays[0].detail.shape for x in arrays):
            raise _different(arrays)
        arrays = [self._plain(i, x) for i, x in enumerate(arrays)]
        if (sources := tuple(map(array_values.box_of, arrays))) not in self.groups:
            widens = any(box.cls is array_values.WideningElements for box in sources)
            cls = array_values.WideningElements if widens else array_values.Elements
            box = self.groups[sources] = Box(cls, (), Contents(()))
            box.initial = self._contents(list(sources))
        model: Compound = arrays[0]
        return replace(model, items=(self.groups[sources],))

    def _plain(self, edge: int, array: Compound) -> Compound:
        """A copy, if it is a view of another array. Then neither may change."""
        state = self.edges[edge].state
        if array_values.is_plain(state, array):
            return array
        _lock(state, [array])
        if is_small(array):
            items = array_values.elements(state, array)
            return array_values.new_small(items, array.detail.shape, lock=ALIASED)
        return array_values.new_tile(array_values.whole_of(self.on(edge).b, state, array), ALIASED)

    def _wholes(self, wholes: list[Any]) -> Value:
        if other := next((x for x in wholes if x.type is not wholes[0].type), None):
            raise CompileError(
                f"this is {describe(wholes[0])} on one path and {describe(other)} on another",
                "give it one type, with `.astype`",
            )
        return Whole(self.leaf([x.ir for x in wholes]), all(x.weak for x in wholes))

    def _aggregates(self, values: list[Any]) -> Value:
        first = values[0]
        for other in values:
            if _outline(other) != _outline(first) or isinstance(first, Const):
                raise _different(values)
        if isinstance(first, (Tuple, Compound)):
            columns = zip(*(value.items for value in values), strict=True)
            return replace(first, items=tuple(self.merge(list(column)) for column in columns))
        if isinstance(first, View):
            return self._views(values)
        if isinstance(first, Box) and first.cls is not Cell:
            if (sources := tuple(values)) not in self.groups:
                box = self.groups[sources] = Box(first.cls, first.names, Contents(()))
                box.initial = self._contents(values)
            return self.groups[sources]
        hint = "make the call in each branch instead"
        raise CompileError("a function cannot be chosen or made by a run-time branch", hint)

    def _contents(self, boxes: list[Box]) -> Contents:
        every = [edge.state.read(box) for edge, box in zip(self.edges, boxes, strict=True)]
        if not self.force and all(contents is every[0] for contents in every):
            return every[0]
        lock = next((contents.lock for contents in every if contents.lock), None)
        if any(len(contents.items) != len(every[0].items) for contents in every):
            hint = "a list's length must be known at compile time; use px.local(...) instead"
            raise CompileError("a list has different lengths on different paths", hint)
        is_struct = boxes[0].cls not in (list, array_values.Elements, array_values.WideningElements)
        merge = self.variable if is_struct else self.merge
        columns = zip(*(contents.items for contents in every), strict=True)
        return Contents(tuple(merge(list(column)) for column in columns), lock)

    def _views(self, views: list[View]) -> View:
        first = views[0]
        if any(view.unit != first.unit for view in views):
            views = [self._in_bytes(i, view) for i, view in enumerate(views)]
        shape = zip(*(view.shape for view in views), strict=True)
        strides = zip(*(view.strides for view in views), strict=True)
        return View(
            self.leaf([view.base for view in views]),
            self.leaf([view.offset for view in views]),
            tuple(self.leaf(list(column)) for column in shape),
            tuple(self.leaf(list(column)) for column in strides),
            first.element,
            views[0].unit,
            min(view.align for view in views),
            first.space if all(view.space == first.space for view in views) else _mixed(views),
            all(view.small for view in views),
            all(view.contiguous for view in views),
            max(view.born for view in views),
        )

    def _in_bytes(self, edge: int, view: View) -> View:
        b = self.on(edge).b
        offset, *strides = (b.apply(ops.MUL, x, view.unit) for x in (view.offset, *view.strides))
        return replace(
            view, offset=offset, strides=tuple(strides), unit=1, small=False, contiguous=False
        )


def _is_same_array(a: Value, b: Value) -> bool:
    """Whether both look at one box in one way, as a name does in a remembered loop head."""
    if not ((is_small(a) or is_tile(a)) and (is_small(b) or is_tile(b))):
        return False
    return bool(a.items[0] is b.items[0] and a.detail == b.detail)


def _different(values: Sequence[Value]) -> CompileError:
    first = values[0]
    other = next((x for x in values if _outline(x) != _outline(first)), values[-1])
    hint = "give it the same kind of value on every path, or branch on a constant"
    if any(map(is_numeric, values)) and any(map(array_values.is_array_value, values)):
        hint = "start it as an array of that shape, with np.zeros or px.tile.full"
    return CompileError(
        f"this is {describe(first)} on one path and {describe(other)} on another", hint
    )


def _split(value: Any) -> tuple[Value, Any, Any]:
    """Whether it is a view; the view, if it may be one; and the small array, if it may be one."""
    if isinstance(value, View):
        return Const(True), value, None
    return (Const(False), None, value) if is_small(value) else value.items


def _mixed(views: list[View]) -> str:
    return "constant" if any(view.space == "constant" for view in views) else "generic"


def _outline(value: Value) -> Any:
    """What two values must have in common to merge."""
    if isinstance(value, View):
        return value.element, len(value.shape)
    tags = [getattr(value, name, None) for name in ("cls", "names", "kind", "detail")]
    return type(value), tags, len(getattr(value, "items", ()))


class Selector(Merger):
    """Merges two values without a branch."""

    def __init__(self, cx: Context, condition: ir.Value) -> None:
        super().__init__(cx, [Edge(cx.b.region, cx.state, UNSET)] * 2, born=0)
        self._condition = condition

    def leaf(self, values: list[ir.Value]) -> ir.Value:
        return values[0] if ir.same(*values) else self.cx.b.select(self._condition, *values)


def choose(cx: Context, condition: ir.Value, a: Value, b: Value, lock: str | None = None) -> Value:
    """A copy of `a` if `condition` holds, else of `b`."""
    merged = Selector(cx, condition).merge([a, b])
    return (
        merged if isinstance(merged, Number) else rebuild(cx.state, merged, lambda x: x, lock=lock)
    )


def freeze(cx: Context, values: Sequence[Value]) -> None:
    """One of `values` is about to be copied, and the copy would miss later changes to it."""
    if _lock(cx.state, values):
        cx.loops.freezing.update(cx.nesting.short_loops)


def _lock(state: State, values: Sequence[Value]) -> bool:
    """Gives whether they have anything that could change."""
    boxes = [x for x in reachable(state, list(values)) if isinstance(x, Box) and x.cls is not Cell]
    for box in boxes:
        contents = state.read(box)
        state.heap[box] = contents._replace(lock=contents.lock or ALIASED)
    return bool(boxes)


def by_cases(cx: Context, member: Member, outcome: Callable[[Const], Value]) -> Value:
    """The `outcome` for whichever member this is. It must have no effects."""
    return pick(cx, [outcome(Const(each)) for each in member.cls], member.index)


def pick(cx: Context, options: Sequence[Value], index: Any) -> Value:
    """The option at a run-time index. It is a copy, so it cannot be changed."""
    result = options[-1]
    for i, option in enumerate(options[:-1]):
        result = choose(cx, cx.b.apply(ops.EQ, index, i), option, result, ALIASED)
    return result


def member_number(cx: Context, value: Value) -> Value:
    """A run-time member of an `IntEnum` or the like as its number; anything else as it is."""
    if isinstance(value, Member) and issubclass(value.cls, (int, float)):
        return by_cases(cx, value, lambda member: Const(known_number(member)))
    return value
