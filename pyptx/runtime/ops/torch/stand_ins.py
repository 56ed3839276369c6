"""Describes tensors that have no memory yet, whose lengths may be PyTorch's own symbols."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from pyptx.abi.layout import Layout
from pyptx.errors import LaunchError
from pyptx.runtime.devices.device import Device
from pyptx.runtime.memory.buffers import Buffer, element_of
from pyptx.runtime.ops import running, trees
from pyptx.runtime.ops.traced import input_address
from pyptx.runtime.symbolic.symbols import Function, Symbol, is_symbol, pinned

_UNKNOWN_LENGTH = 64  # the example, for one that depends on data
_OPERATORS = "add sub mul truediv floordiv mod neg lt le gt ge eq ne".split()
_FUNCTIONS: dict[Function, Function] = {
    **{getattr(operator, name): getattr(operator, name) for name in _OPERATORS},
    min: torch.sym_min,
    max: torch.sym_max,
    math.ceil: math.ceil,
    math.floor: math.floor,
}


class StandIns:
    """The notes of symbols that stand for PyTorch's. A pin becomes one of its guards."""

    is_open = True

    def __init__(self, leaves: Sequence[Any]) -> None:
        self._theirs: list[Any] = []
        self.inputs = [self._describe(place, leaf) for place, leaf in enumerate(leaves)]
        self.has_symbols = bool(self._theirs)
        self.torch_device = device_of([x for x in leaves if isinstance(x, torch.Tensor)])
        self.device = Device("cpu" if self.torch_device.type == "meta" else str(self.torch_device))

    def _describe(self, place: int, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return running.described(leaf) if trees.is_any_array(leaf) else self._ours(leaf)
        if leaf.layout is not torch.strided or leaf.is_nested:
            raise LaunchError("kernels can use only dense tensors", "convert it first")
        element = element_of(str(leaf.dtype).removeprefix("torch."))
        strides = tuple([self._ours(n) * element.itemsize for n in leaf.stride()])
        layout = Layout(element, tuple(map(self._ours, leaf.shape)), strides)
        return Buffer(input_address(place), layout, None, False, None)

    def _ours(self, number: Any) -> Any:
        if isinstance(number, torch.SymFloat):
            return float(number)
        if not isinstance(number, torch.SymInt):
            return number
        self._theirs.append(number)
        hint = number.node.hint
        return Symbol(self, len(self._theirs) - 1, _UNKNOWN_LENGTH if hint is None else int(hint))

    def theirs(self, number: Any) -> Any:
        return self._theirs[number.place] if is_symbol(number) else number

    def compute(self, function: Function, operands: Sequence[Any], value: Any) -> int:
        if function in _FUNCTIONS and all(x.__class__ in (int, float) for x in operands):
            self._theirs.append(_FUNCTIONS[function](*map(self.theirs, operands)))
        else:
            self._theirs.append(function(*map(pinned, operands)))
        return len(self._theirs) - 1

    def pin(self, symbol: Symbol) -> None:
        type(symbol.value)(self.theirs(symbol))  # asking for its value makes the guard


def device_of(tensors: Sequence[torch.Tensor]) -> torch.device:
    """A GPU's, if any is on one."""
    return next((x.device for x in tensors if not x.is_cpu), tensors[0].device)
