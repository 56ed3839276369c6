"""Notes on symbols that Python can evaluate again, for other inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pyptx.errors import Error
from pyptx.runtime.symbolic.symbols import (
    Function,
    Symbol,
    apply,
    are_identical,
    example,
    is_symbol,
    pinned,
)

_UNPINNED: Any = object()
_LEAST_ADDRESS = 1 << 12


class _Node(NamedTuple):
    function: Function | None  # None for an input or a constant
    operands: tuple[int, ...]
    value: Any  # in the example


class Selection(NamedTuple):
    """The nodes that some purpose needs, in order, each with the value that it must have."""

    nodes: list[tuple[int, Any]]


class Formulas:
    def __init__(self) -> None:
        self.is_open = True
        self.pins: list[int] = []  # places, in the order in which they were pinned
        self._nodes: list[_Node] = []
        self._inputs: list[int] = []
        self._known: dict[object, int] = {}
        self._from_addresses: set[int] = set()

    def input(self, value: Any) -> Symbol:
        self._inputs.append(self._add(None, (), value))
        return Symbol(self, self._inputs[-1], value)

    def address(self, value: int, is_input: bool) -> Symbol:
        """An array's, which may decide a branch, but which is no number to pass on."""
        symbol = self.input(value) if is_input else Symbol(self, self._add(None, (), value), value)
        self._from_addresses.add(symbol.place)
        return symbol

    def is_from_address(self, place: int) -> bool:
        return place in self._from_addresses

    def place_of(self, number: Any) -> int:
        if is_symbol(number):
            return int(number.place)
        value = example(number)
        if type(value) is not int:
            return self._add(None, (), value)
        if value not in self._known:
            self._known[value] = self._add(None, (), value)
        return self._known[value]

    def compute(self, function: Function, operands: Sequence[Any], value: Any) -> int:
        places = tuple(map(self.place_of, operands))
        if (function, places) not in self._known:
            self._known[function, places] = self._add(function, places, value)
        place = self._known[function, places]
        if not self._from_addresses.isdisjoint(places):
            self._from_addresses.add(place)
        return place

    def pin(self, symbol: Symbol) -> None:
        if self.is_from_address(symbol.place) and abs(symbol.value) >= _LEAST_ADDRESS:
            raise address_error()
        self.pins.append(symbol.place)

    def _add(self, function: Function | None, operands: tuple[int, ...], value: Any) -> int:
        self._nodes.append(_Node(function, operands, value))
        return len(self._nodes) - 1

    def select(self, wanted: Iterable[int], pins: Iterable[int]) -> Selection:
        required = set(pins)
        needed = {*wanted, *required}
        for place in reversed(range(len(self._nodes))):
            if place in needed:
                needed.update(self._nodes[place].operands)
        return Selection(
            [(x, self._nodes[x].value if x in required else _UNPINNED) for x in sorted(needed)]
        )

    def evaluate(self, selection: Selection, inputs: Sequence[Any]) -> dict[int, Any] | None:
        """The value at each selected place; None if these inputs would have gone another way.

        The inputs may be symbols of other notes, to which the formulas are then copied.
        """
        values = dict(zip(self._inputs, inputs, strict=True))
        for place, required in selection.nodes:
            function, operands, model = self._nodes[place]
            if function is None:
                value = values.setdefault(place, model)
            else:
                try:
                    value = values[place] = apply(function, *[values[x] for x in operands])
                except Exception:  # such as a division by zero, which the host code must raise
                    return None
            if value.__class__ is not type(model):
                return None
            if required is not _UNPINNED:
                values[place] = required
                if not are_identical(pinned(value), required):
                    return None
        return values


def address_error() -> Error:
    return Error(
        "inside an op, an array's address can only be compared, or tested for alignment",
        "pass the array itself; a kernel gets its address with px.address",
    )
