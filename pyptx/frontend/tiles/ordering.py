"""Finds where barriers must keep a block's accesses in program order.

Which thread touches an element of a tile is the compiler's choice, so any access to the same array,
be it of a tile or of one element, may be another thread's.
"""

from __future__ import annotations

from typing import NamedTuple

from pyptx.errors import CompileError
from pyptx.frontend.core.context import Context
from pyptx.frontend.tiles.survey import Survey
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.ir.types import PTR

_OF_TILES = (tiles.LOAD, tiles.STORE, tiles.VISIT)
_READS = (ops.LOAD, ops.ATOMIC_LOAD)
_WRITES = (ops.STORE, ops.ATOMIC, ops.ATOMIC_CAS, ops.ATOMIC_STORE, ops.CALL, ops.EXTERN)
_ANYWHERE, _SHARED = "anywhere", "shared"


class _Access(NamedTuple):
    op: ir.Op
    places: frozenset[object]
    writes: bool


class Barriers(NamedTuple):
    before: set[ir.Op]
    after: set[ir.Op]
    accesses: set[ir.Op]  # those that any of the barriers is for


def _places(survey: Survey, pointers: list[ir.Value]) -> frozenset[object]:
    found: set[object] = set()
    for origin in (x for pointer in pointers for x in survey.origins(pointer)):
        if origin in survey.module.arrays:
            found.add(origin)
            found.update(x for pair in survey.module.overlaps if origin in pair for x in pair)
        elif isinstance(origin, ir.Op) and origin.spec not in (ops.LOCAL, ops.CONSTANT):
            is_shared = origin.spec in (ops.SHARED, ops.DYNAMIC_SHARED, ops.SHARED_POINTER)
            found.add(_SHARED if is_shared else _ANYWHERE)
    return frozenset(found)


def _accesses(survey: Survey) -> list[_Access]:
    accesses = []
    for op in survey.all_of(*_OF_TILES, *_READS, *_WRITES):
        if places := _places(survey, [x for x in op.args if x.type is PTR]):
            is_read = op.spec in _READS or op.attrs.get("read_only", False)
            accesses.append(_Access(op, places, not is_read))
    return accesses


def _conflict(a: _Access, b: _Access) -> bool:
    commute = a.op.attrs.get("is_atomic") and b.op.attrs.get("is_atomic")
    may_meet = not a.places.isdisjoint(b.places) or _ANYWHERE in a.places | b.places
    return may_meet and (a.writes or b.writes) and not commute


def _keeps_to_its_threads(cx: Context, survey: Survey, op: ir.Op) -> bool:
    """Whether a store's tiles, in any two turns of its loops, are either the same or apart."""
    if op.spec is not tiles.STORE or not survey.loops[op]:
        return op.spec is tiles.STORE
    view, outermost = op.attrs["array"], survey.loops[op][0]

    def is_fixed(value: ir.Value) -> bool:
        maker = survey.maker.get(value)
        return maker is None or outermost not in (maker, *survey.loops[maker])

    def moves_by_multiples(value: ir.Value, side: int) -> bool:
        if is_fixed(value) or (1 << survey.fact(value).zeros) % side == 0:
            return True
        maker = survey.maker[value]
        if value in cx.loops.ranges:
            start = maker.args[maker.regions[0].params.index(value)]
            return _is_multiple(cx.loops.ranges[value][1], side) and is_fixed(start)
        return maker.spec is ops.MUL and any(_is_multiple(x, side) for x in maker.args)

    # Views of one argument that have some of its axes whole are the same, or apart.
    _, whole = cx.kernel.array_parameters.get(view.base, (0, None))
    axes = set(zip(whole.shape, whole.strides, strict=True)) if whole else set()
    is_indexed = axes.issuperset(zip(view.shape, view.strides, strict=True))
    is_indexed &= not any(isinstance(x, ir.Constant) for x in view.shape)
    if not is_indexed and not all(map(is_fixed, (view.base, view.offset, *view.strides))):
        return False
    shape = tiles.type_of(op.args[-1]).shape
    return all(map(moves_by_multiples, op.args[-1 - len(shape) : -1], shape))


def _is_multiple(value: ir.Value, of: int) -> bool:
    return isinstance(value, ir.Constant) and value.value % of == 0


def find(cx: Context, survey: Survey) -> Barriers:
    """A thread's own access may be where a barrier cannot, so the tile's gets it."""
    accesses, barriers = _accesses(survey), Barriers(set(), set(), set())
    for access in (x for x in accesses if x.op.spec in _OF_TILES):
        op = access.op
        for other in (x.op for x in accesses if _conflict(access, x)):
            if other is op and _keeps_to_its_threads(cx, survey, op):
                continue
            barriers.accesses.update((op, other))
            in_one_loop = bool(survey.loops[op]) and survey.loops[op][:1] == survey.loops[other][:1]
            if in_one_loop or survey.position[other] < survey.position[op]:
                barriers.before.add(op)
            is_later = in_one_loop or survey.position[other] > survey.position[op]
            if is_later and other.spec not in _OF_TILES:
                barriers.after.add(op)
    return barriers


def refuse_writes_by_elements(survey: Survey) -> None:
    """Several threads may hold an element, and each would make the write."""
    for op in survey.all_of(tiles.VISIT):
        inner = list(op.attrs["body"].region.walk())
        offsets = {x.result: x.args[0] for x in inner if x.spec is ops.OFFSET}
        for write in (x for x in inner if x.spec in _WRITES and op.attrs["read_only"]):
            pointers = [x for x in write.args if x.type is PTR]
            while any(x in offsets for x in pointers):
                pointers = [offsets.get(x, x) for x in pointers]
            if _places(survey, pointers):
                hint = "return the values, and use px.tile.store, scatter or atomic_add"
                raise CompileError(
                    "a function of one element cannot write memory", hint, write.span
                )
