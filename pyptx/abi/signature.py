"""What a kernel is specialised on, one entry for each argument. `slots` lays them out."""

from __future__ import annotations

from typing import Any, NamedTuple

from pyptx.abi.elements import Element, has_floats, shadow_element
from pyptx.abi.types import ScalarType
from pyptx.ir.nodes import Options

SMALL = 1 << 31  # an integer, a length or a span in [0, SMALL) travels and computes in 32 bits
SMALL_GRID = 1 << 21  # with fewer blocks than this along x, `global_idx.x` is small too
VECTOR_BYTES = 16
MAX_THREADS = 1024
MAX_RAYS = 1 << 30  # threads of a raygen function, which is OptiX's limit
MAX_CLUSTER = 8
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = ((1 << 31) - 1, 65535, 65535)


class NumberArg(NamedTuple):
    type: ScalarType
    weak: bool = False  # a Python int, float or complex
    small: bool = False


class ArrayArg(NamedTuple):
    element: Element
    ndim: int
    unit: int  # bytes for each step of a stride: the item size, unless the strides are odd
    align: int  # that every element has
    unit_axis: int  # the axis whose elements are adjacent, or -1
    contiguous: bool  # in C order
    vector_aligned: bool  # the address and all other strides are multiples of VECTOR_BYTES
    small: bool  # no stride is negative, and the size and the span are small


class GroupArg(NamedTuple):
    """A tuple, NamedTuple or dataclass; or a NumPy record, if `cls` is None."""

    cls: type | None
    names: tuple[str, ...]
    items: tuple[Argument, ...]
    extras: tuple[str, ...] = ()  # the instance's other attributes, which the kernel does not get


class ConstArg(NamedTuple):
    """A compile-time value. Equal keys mean equal code, if what it refers to is unchanged."""

    key: str


Argument = NumberArg | ArrayArg | GroupArg | ConstArg


SHADOW_COPIES = 32  # a power of two


class Derivation(NamedTuple):
    """The kernel is to be differentiated. A further argument is then a tuple of *shadows*.

    Each has the derivatives of one array, in the same order in memory. In reverse mode they are
    gradients, which the kernel takes from the arrays that it wrote, and adds to those that it read.
    """

    is_reverse: bool
    arrays: tuple[int, ...]  # the numbers of those that have a shadow
    first_writes: tuple[int, ...]  # those of whose old contents no gradient is wanted
    broadcast: tuple[int, ...]  # those in which elements share memory
    coordinates: tuple[str, ...]  # those that tell the launch's threads apart, as "block_idx.x"
    block: tuple[int, ...] = ()  # its lengths, unless the kernel is only listed
    zeroed: tuple[int, ...] = ()  # those whose shadows hold only zeros
    copied: tuple[int, ...] = ()  # those whose shadows have a first axis of SHADOW_COPIES


class Rays(NamedTuple):
    """A raygen function's. After its own arguments comes `(x, y, z, exception function)`."""

    max_depth: int
    uses_optix: bool


class Signature(NamedTuple):
    args: tuple[Argument, ...]
    overlaps: tuple[tuple[int, int], ...]  # pairs of arrays, numbered in order, that share memory
    small_grid: bool
    cluster: tuple[int, int, int] = (1, 1, 1)
    cooperative: bool = False
    # Under vmap: the arrays of which the kernel gets the row that the grid's z names. To the
    # kernel itself, the grid has no z.
    batched: tuple[int, ...] = ()
    answers: tuple[tuple[Any, int], ...] = ()  # to what the compiler asked: see `questions`
    derivations: tuple[Derivation, ...] = ()  # from the first to be taken
    rays: Rays | None = None


class TensorMap(NamedTuple):
    """How the tensor memory accelerator reads one array. Each launch encodes it anew."""

    array: int  # its number among the arguments
    offset: int  # of its address among the parameters
    small: bool
    itemsize: int
    axes: tuple[int, ...]  # from the innermost outwards, as are the next two
    box: tuple[int, ...]
    step: tuple[int, ...]
    swizzle: int
    grain: int  # what the innermost length must be a multiple of


class ArrayAnnotation(NamedTuple):
    """`px.Array[dtype, ndim]`. A part that is None is not checked."""

    element: Element | None = None
    ndim: int | None = None

    def __repr__(self) -> str:
        parts = [repr(part) for part in self if part is not None]
        return f"px.Array[{', '.join(parts)}]" if parts else "px.Array"

    def accepts(self, element: Any, ndim: int) -> bool:
        return self.element in (None, element) and self.ndim in (None, ndim)


class ArrayBase:
    """Lets the front end recognise `px.Array` in an annotation."""

    __slots__ = ()


def array_annotation(annotation: object) -> ArrayAnnotation | None:
    if isinstance(annotation, type) and issubclass(annotation, ArrayBase):
        return ArrayAnnotation()
    return annotation if isinstance(annotation, ArrayAnnotation) else None


class KernelBase:
    """Lets the front end recognise a kernel, for launches from another."""

    _function: Any  # a plain function, which mypy would take for a method
    _options: Options


def with_gradient(signature: Signature) -> Signature:
    """For listings: the gradient by every array of floats, for a launch along x."""

    def arrays_in(argument: Argument) -> list[ArrayArg]:
        if isinstance(argument, GroupArg):
            return [x for item in argument.items for x in arrays_in(item)]
        return [argument] if isinstance(argument, ArrayArg) else []

    shadows = {}
    for number, array in enumerate(x for argument in signature.args for x in arrays_in(argument)):
        if has_floats(array.element):
            ratio = (element := shadow_element(array.element)).itemsize // array.element.itemsize
            unit, align = array.unit * ratio, array.align * ratio
            shadows[number] = array._replace(element=element, unit=unit, align=align)
    derivation = Derivation(True, tuple(shadows), (), (), ("block_idx.x", "thread_idx.x"))
    args = *signature.args, GroupArg(tuple, (), tuple(shadows.values()))
    return signature._replace(args=args, derivations=(derivation,))
