"""The arrays that an op's body sees. They have shapes and views, but no values yet."""

from __future__ import annotations

import enum
from typing import Any, NoReturn, Self, cast

from pyptx.abi.layout import Layout
from pyptx.errors import Error
from pyptx.runtime.arrays.array import Array
from pyptx.runtime.arrays.data import ArrayData
from pyptx.runtime.devices.device import Device
from pyptx.runtime.memory.buffers import Buffer
from pyptx.runtime.support.callers import call_site
from pyptx.runtime.support.tracing import current_tracer
from pyptx.runtime.symbolic.symbols import example

WORD_BIAS = 1 << 62  # makes a table's numbers all large, so that one kernel takes any
_SPACING = 1 << 44  # of made-up addresses, which are aligned, and apart from all real ones
_FIRST_INPUT, _FIRST_INNER = 1 << 58, 1 << 60


def input_address(number: int) -> int:
    """For an argument that has no memory yet."""
    return _FIRST_INPUT + number * _SPACING


def inner_address(number: int) -> int:
    return _FIRST_INNER + number * _SPACING


class Role(enum.Enum):
    INPUT = enum.auto()
    FRESH = enum.auto()  # made by the body
    CAPTURED = enum.auto()  # a global, or the like
    HOLLOW = enum.auto()  # one that a backward was found not to read, and so was not saved


class Passing(enum.Enum):
    """What a kernel gets of an array."""

    ARRAY = enum.auto()
    ROW = enum.auto()  # under vmap, the one that its block's z names
    ADDRESS = enum.auto()  # plus WORD_BIAS


class ValueReadError(Error):
    leaf: int | None = None  # the number of the argument that was read


class Storage:
    """The memory behind an array and its views."""

    def __init__(self, role: Role, number: int, address: Any, layout: Layout, source: Any) -> None:
        self.role = role
        self.number = number  # in its trace
        self.address = address
        self.layout = layout  # of the whole
        self.source = source  # an input's number among the leaves, or the captured array
        self.tracer: Any = current_tracer.get()
        self.pins_before = 0  # how many there were when it was made

    def __getattr__(self, name: str) -> Any:
        """All that is asked of real memory comes here."""
        if name.startswith("__"):
            raise AttributeError(name)
        hint = "return it from the op, and use the result"
        raise Error("this array belongs to an op's body, and has no memory", hint, call_site())


_ONLY_BUFFERS = (
    "Inside an op, every array is a px.Array: make new ones with px.empty_like, take views, and "
    "compute in kernels"
)


class Traced(Array):
    """Its `_address` counts from that of its storage."""

    __slots__ = ("is_stopped", "passing")
    passing: Passing
    is_stopped: bool  # no gradient flows through it

    @classmethod
    def of(
        cls, storage: Storage, offset: Any, layout: Layout, device: Device, readonly: bool
    ) -> Self:
        array = cls._at(cast(Any, storage), offset, layout, device, readonly)
        array.passing, array.is_stopped = Passing.ARRAY, False
        return array

    @property
    def storage(self) -> Storage:
        return cast(Storage, self._memory)

    @property
    def offset(self) -> Any:
        return self._address

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def is_whole(self) -> bool:
        """Whether it is the array as it was given or made, and no view."""
        return self._layout is self.storage.layout

    @property
    def address(self) -> int:
        return cast(int, self.storage.address + self._address)

    def view_of(self, layout: Layout, offset: Any = 0) -> Self:
        return self._view(layout, offset)

    def numpy(self, copy: bool = True) -> NoReturn:
        self._buffer()  # which refuses one from another call
        hint = "pass the array to a kernel, which can read them"
        if not self.ndim:
            hint += "; a float that is differentiated is such an array too"
        error = ValueReadError("an op cannot read an array's values", hint, call_site())
        error.leaf = self.storage.source if self.storage.role is Role.INPUT else None
        raise error

    def passed_as(self, passing: Passing) -> Self:
        view = self._view(self._layout)
        view.passing = passing
        return view

    def read_only(self) -> Self:
        view = self.of(self.storage, self._address, self._layout, self._device, readonly=True)
        view.is_stopped = self.is_stopped
        return view

    def writable(self) -> Self:
        return self.in_storage(self.storage)

    def in_storage(self, storage: Storage) -> Self:
        """The same view, of a storage with the same layout."""
        view = self.of(storage, self._address, self._layout, self._device, readonly=False)
        view.passing, view.is_stopped = self.passing, self.is_stopped
        return view

    def copy(self) -> Array:
        self._buffer()  # which refuses one from another call
        return cast(Array, self.storage.tracer.converted(self, self._layout.element))

    def _view(self, layout: Layout, offset: int = 0) -> Self:
        view = super()._view(layout, offset)
        view.passing, view.is_stopped = Passing.ARRAY, self.is_stopped
        return view

    def _buffer(self) -> Buffer:
        if self.storage.tracer is not current_tracer.get():
            self.storage.streams  # noqa: B018 (it raises)
        return Buffer(
            self.address,
            self._layout,
            self._device,
            self._readonly,
            self,
            is_batched=self.passing is Passing.ROW,
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a px.Array has no `{name}`. {_ONLY_BUFFERS}")

    def _refuse_arithmetic(self, *_: object) -> NoReturn:
        hint = "pass it to a kernel or to px.elementwise"
        if not self.ndim:
            hint += "; a scalar that a framework traces is such an array too"
        raise Error("an op's body cannot compute with an array", hint, call_site())

    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = _refuse_arithmetic
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __neg__ = _refuse_arithmetic
    __lt__ = __le__ = __gt__ = __ge__ = _refuse_arithmetic

    @classmethod
    def __torch_function__(cls, function: Any, *_: object, **__: object) -> NoReturn:
        problem = f"PyTorch's `{function.__name__}` cannot take a px.Array"
        raise Error(problem, _ONLY_BUFFERS, call_site())

    def __repr__(self) -> str:
        shape = tuple(map(example, self.shape))
        return f"<px.Array in an op, of {self.dtype!r}, shape {shape}, on {self._device}>"


def example_of(buffer: Buffer) -> Buffer:
    """With the values that its symbols have this time."""
    element, shape, strides = buffer.layout
    layout = Layout(element, tuple(map(example, shape)), tuple(map(example, strides)))
    return buffer._replace(address=example(buffer.address), layout=layout)


def is_ours(thing: object) -> bool:
    return isinstance(thing, ArrayData)
