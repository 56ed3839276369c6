"""Turns a launch's arguments into a signature and the bytes of its parameters."""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
import numbers
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple

import numpy as np

from pyptx.abi import questions, slots, types
from pyptx.abi.elements import (
    Element,
    Struct,
    field_annotations,
    is_struct_class,
    numpy_dtype,
    overrides_operators,
)
from pyptx.abi.layout import Facts, dense, facts
from pyptx.abi.signature import (
    SMALL,
    VECTOR_BYTES,
    Argument,
    ArrayAnnotation,
    ArrayArg,
    ConstArg,
    GroupArg,
    NumberArg,
    Signature,
    array_annotation,
)
from pyptx.abi.types import ScalarType, ir_type, part_count, scalar_type
from pyptx.capture.descriptions import describe
from pyptx.capture.origins import is_library
from pyptx.capture.survey import names_in_reach
from pyptx.errors import LaunchError
from pyptx.ir.types import I64, PTR, U64, convert_number
from pyptx.lang.compile_time import Const, ConstAnnotation
from pyptx.runtime.memory.buffers import Buffer, buffer_of, is_array
from pyptx.runtime.support.pytorch import NeedsOpError

_MAX_NESTING = 32
_MAX_OBJECT_NESTING = 3  # of plain objects in `self`, which may refer to each other
_ALWAYS_CONSTANT = (
    *(type(None), type, FunctionType, BuiltinFunctionType, MethodType, functools.partial),
    *(enum.Enum, np.ufunc, np.dtype),
)
_PYTHON_NUMBERS = {
    int: numbers.Integral,
    float: numbers.Real,
    complex: numbers.Complex,
    bool: (bool, np.bool_),
}


class DeviceResource:
    """An object on a device that kernels see as a struct, whose fields are also its attributes."""

    device: Any

    def _argument(self) -> Any:
        raise NotImplementedError

    def _get_ready(self, uses_optix: bool) -> bool:
        """Before a launch. Gives whether its argument has changed."""
        return False


def argument_of(resource: DeviceResource) -> Any:
    return resource._argument()


def get_ready(resources: Sequence[DeviceResource], uses_optix: bool) -> bool:
    changes = [resource._get_ready(uses_optix) for resource in resources]
    return any(changes)


class Receiver:
    """Stands for the annotation of `self`, in a kernel that is a method."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._mentioned: dict[type, set[str]] = {}

    def mentioned(self, cls: type) -> set[str]:
        """The names in the kernel, and in the methods and functions that it may call."""
        if cls not in self._mentioned:
            self._mentioned[cls] = names_in_reach(self._function, cls)
        return self._mentioned[cls]


class Operand(NamedTuple):
    """One array among the arguments."""

    buffer: Buffer
    facts: Facts
    offset: int  # of its address among the parameters
    name: str

    @property
    def extent(self) -> tuple[int, int]:
        return self.buffer.address + self.facts.low, self.buffer.address + self.facts.high


def overlaps_of(arrays: Sequence[Operand]) -> tuple[tuple[int, int], ...]:
    extents = [array.extent for array in arrays]
    return tuple(
        (i, j)
        for j, (low, high) in enumerate(extents)
        for i, (other_low, other_high) in enumerate(extents[:j])
        if max(low, other_low) < min(high, other_high)
    )


class Leaf(NamedTuple):
    """What became of one object. A group comes before its items."""

    value: Any
    argument: Argument
    offset: int


class Reflection:
    def __init__(self, accepts_types: bool = False) -> None:
        self.data = slots.Parameters()
        self.arrays: list[Operand] = []
        self.constants: list[Any] = []
        self.classes: dict[type, None] = {}
        self.leaves: list[Leaf] = []
        self.resources: list[DeviceResource] = []
        self._args: list[Argument] = []
        self._batched: list[int] = []
        self._stand_ins: set[int] = set()  # the arrays of which only a type was given
        self._accepts_types = accepts_types

    def add(self, value: Any, annotation: Any, name: str) -> None:
        try:
            self._args.append(self._reflect(value, annotation, name, 0))
        except LaunchError as error:
            raise type(error)(f"argument `{name}`: {error.message}", error.hint) from None
        if len(self.data) > slots.MAX_ARGUMENT_BYTES:
            problem = (
                f"the arguments up to `{name}` take {len(self.data)} bytes; the limit is "
                f"{slots.MAX_ARGUMENT_BYTES}"
            )
            raise NeedsOpError(problem, "put the data in an array")

    def signature(self, *mode: Any) -> Signature:
        signature = Signature(tuple(self._args), overlaps_of(self.arrays), *mode)
        return signature._replace(batched=tuple(self._batched)) if self._batched else signature

    def answered(
        self, block: Sequence[int], signature: Signature, asked: Sequence[Any]
    ) -> Signature:
        """`signature`, with the answers to more of the compiler's questions."""
        layouts, answers = [array.buffer.layout for array in self.arrays], []
        for question in (questions.Question(*fields) for fields in asked):
            if question.kind == questions.EXTENT and question.array in self._stand_ins:
                raise LaunchError(
                    f"the kernel uses `{self.arrays[question.array].name}` as a small array, so "
                    f"it depends on the length of axis {question.axis}",
                    "give an example array in place of its type, such as np.empty((1, 3), 'f4')",
                )
            answers.append((question, questions.answer(question, layouts, block)))
        return signature._replace(answers=(*signature.answers, *answers))

    def _reflect(self, value: Any, annotation: Any, name: str, depth: int) -> Argument:
        place = len(self.leaves)
        self.leaves.append(None)  # type: ignore[arg-type]
        argument, offset = self._classify(value, annotation, name, depth)
        self.leaves[place] = Leaf(value, argument, offset)
        return argument

    def _classify(self, value: Any, annotation: Any, name: str, depth: int) -> tuple[Argument, int]:
        if isinstance(annotation, ConstAnnotation) or value is None:
            return self._constant(
                value, getattr(annotation, "type", None) if value is not None else None
            ), 0
        if isinstance(annotation, Receiver):
            if _is_plain_object(value):
                return self._receiver(value, annotation, name, depth), 0
            annotation = None
        if isinstance(value, DeviceResource):
            self.resources.append(value)
            value = value._argument()
        if self._accepts_types:
            value = _example_of(value, annotation)
        if annotation is not None and not _stands_for_a_number(value, annotation):
            value = checked(value, annotation)
        if isinstance(value, _ALWAYS_CONSTANT):
            return self._constant(value, None), 0
        if isinstance(value, (int, float, complex, np.generic)) and not isinstance(value, np.void):
            return self._number(value)
        if not isinstance(value, Buffer) and (
            isinstance(value, (tuple, np.void)) or dataclasses.is_dataclass(value)
        ):
            return self._group(value, name, depth), 0
        if buffer := value if isinstance(value, Buffer) else buffer_of(value):
            return self._array(buffer, array_annotation(annotation), name)
        hint = "annotate the parameter `px.Const` to compile its value in"
        if isinstance(value, list):
            if value and all(isinstance(x, Buffer) or is_array(x) for x in value):
                hint = "launch the kernel directly, untuned, and with arrays on the device"
                raise NeedsOpError("a list of arrays cannot be taken here", hint)
            hint = "pass a tuple, a list of at least one array, or an array from px.asarray"
        elif type(value).__module__.startswith("tensorflow"):
            hint = "pass a variable's .value(); inside tf.function, call it through tf.py_function"
        raise LaunchError(f"a kernel cannot take a {type(value).__name__}", hint)

    def _constant(self, value: Any, wanted: Any) -> ConstArg:
        if wanted is int and isinstance(value, np.integer):
            value = int(value)
        if isinstance(wanted, ScalarType) or wanted is float:
            value = checked(value, wanted)
        elif isinstance(wanted, type) and wanted is not Any and not isinstance(value, wanted):
            raise LaunchError(
                f"expected a constant {wanted.__name__}, not {value!r}", "convert it first"
            )
        self.constants.append(value)
        return ConstArg(describe(value))

    def _number(self, value: Any) -> tuple[Argument, int]:
        argument = _sized_number(value) if isinstance(value, np.generic) else _python_number(value)
        if not (argument.weak or isinstance(value, np.generic)):
            value = argument.type.dtype.type(value)
        return argument, self.data.add_number(argument, value)

    def _group(self, value: Any, name: str, depth: int) -> GroupArg:
        if depth > _MAX_NESTING:
            raise LaunchError("it is nested too deeply, or contains itself", "flatten it")
        cls: Any = type(value)
        if isinstance(value, np.void):
            cls, fields = None, dict.fromkeys(value.dtype.names or ())
            items = [_as_tuples(value[field]) for field in fields]
        elif is_struct_class(cls):
            self.classes[cls] = None
            fields = field_annotations(cls)
            items = [getattr(value, field) for field in fields]
        else:
            _refuse_overrides(value)
            cls, fields, items = tuple, {}, list(value)
        labels = [f"{name}.{field}" for field in fields] or [
            f"{name}[{i}]" for i in range(len(items))
        ]
        annotations = [_of_field(x) for x in fields.values()] or [None] * len(items)
        triples = zip(items, annotations, labels, strict=True)
        arguments = tuple(self._reflect(*triple, depth + 1) for triple in triples)
        extras = tuple(x for x in getattr(value, "__dict__", ()) if x not in fields)
        return GroupArg(cls, tuple(fields), arguments, extras)

    def _receiver(self, value: object, receiver: Receiver, name: str, depth: int) -> GroupArg:
        """A plain object, as a struct of those attributes that its method may use."""
        self.classes[type(value)] = None
        own, mentioned = _own_attributes(value), receiver.mentioned(type(value))
        items = {}
        for field in filter(mentioned.__contains__, own):
            item = getattr(value, field)
            if isinstance(item, str):
                items[field] = self._reflect(item, Const, f"{name}.{field}", depth + 1)
            elif _is_plain_object(item) and depth < _MAX_OBJECT_NESTING:
                items[field] = self._reflect(item, receiver, f"{name}.{field}", depth + 1)
            elif _can_be_passed(item):
                items[field] = self._reflect(item, None, f"{name}.{field}", depth + 1)
        extras = tuple(field for field in own if field not in items)
        return GroupArg(type(value), tuple(items), tuple(items.values()), extras)

    def _array(
        self, buffer: Buffer, wanted: ArrayAnnotation | None, name: str
    ) -> tuple[ArrayArg, int]:
        layout = buffer.layout
        if (
            wanted
            and wanted.element not in (None, layout.element)
            and _same_layout(wanted.element, layout.element)
        ):
            layout = layout._replace(
                element=wanted.element
            )  # records take the class that they match
        if buffer.owner is _NO_ARRAY:
            self._stand_ins.add(len(self.arrays))
        if buffer.is_batched:
            self._batched.append(len(self.arrays))
        if wanted and not wanted.accepts(
            layout.element, rank := len(layout.shape) - buffer.is_batched
        ):
            found = ArrayAnnotation(layout.element, rank)
            hint = "convert the array, or change the annotation"
            if isinstance(wanted.element, Struct) and not isinstance(layout.element, Struct):
                hint = "to take its numbers as structs, pass px.asarray(array).view(TheStruct)"
            raise LaunchError(f"expected {wanted}, not {found}", hint)
        found_facts = facts(layout, buffer.address % VECTOR_BYTES)
        self._note_classes(layout.element)
        offset = self.data.add(buffer.address.to_bytes(PTR.size, "little") + found_facts.packed)
        self.arrays.append(Operand(buffer, found_facts, offset, name))
        return found_facts.argument, offset

    def _note_classes(self, element: Element) -> None:
        if isinstance(element, Struct):
            self.classes.update({element.cls: None} if element.cls else {})
            for field in element.fields:
                self._note_classes(field.element)


def _sized_number(value: np.generic) -> NumberArg:
    if (scalar := scalar_type(type(value))) is None:
        problem = f"a kernel cannot take a {type(value).__name__}"
        raise LaunchError(problem, "convert it to a pyptx type")
    could_be_small = ir_type(scalar).is_signed and scalar.itemsize >= 4
    return NumberArg(scalar, False, could_be_small and 0 <= value.item() < SMALL)


def _python_number(value: complex) -> NumberArg:
    if type(value) not in _PYTHON_NUMBERS:
        _refuse_overrides(value)
    if isinstance(value, bool):
        return NumberArg(types.bool)
    if not isinstance(value, int):
        return NumberArg(types.f64 if isinstance(value, float) else types.c128, weak=True)
    if not I64.min <= value <= U64.max:
        raise LaunchError("this integer does not fit in 64 bits", "pass a float, or split it up")
    if value > I64.max:
        return NumberArg(types.u64)
    return NumberArg(types.i64, weak=True, small=0 <= value < SMALL)


def _refuse_overrides(value: object) -> None:
    if overrides_operators(value):
        problem = f"a kernel would not use the operators that {type(value).__name__} defines"
        raise LaunchError(problem, "convert it to its base class, or annotate it `px.Const`")


def _is_plain_object(value: object) -> bool:
    cls = type(value)
    is_known = is_struct_class(cls) or isinstance(value, (*_ALWAYS_CONSTANT, DeviceResource, tuple))
    return not (is_known or is_library(cls) or buffer_of(value))


def _can_be_passed(value: object) -> bool:
    try:
        Reflection().add(value, None, "")
    except LaunchError:
        return False
    return True


def _own_attributes(value: object) -> list[str]:
    slots = [
        name
        for base in type(value).__mro__
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and hasattr(value, name)
    ]
    return [*getattr(value, "__dict__", ()), *slots]


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, np.ndarray) else value


def _same_layout(a: Any, b: Element) -> bool:
    return isinstance(a, Struct) and isinstance(b, Struct) and numpy_dtype(a) == numpy_dtype(b)


def _of_field(annotation: Any) -> Any:
    """`int` and `float` on a field convert nothing, as in Python."""
    return (
        None
        if isinstance(annotation, (str, type(None)))
        or any(annotation is x for x in _PYTHON_NUMBERS)
        else annotation
    )


def _stands_for_a_number(value: Any, annotation: Any) -> bool:
    """A 0-D array does, such as a scalar that JAX traces, unless it may not fit."""
    scalar = None if isinstance(annotation, str) else scalar_type(annotation)
    buffer = scalar and (value if isinstance(value, Buffer) else buffer_of(value))
    if not scalar or not buffer or len(buffer.layout.shape) > buffer.is_batched:
        return False
    casting: Any = "same_kind" if ir_type(scalar).is_float else "safe"
    return bool(np.can_cast(numpy_dtype(buffer.layout.element), scalar.dtype, casting))


def checked(value: Any, annotation: Any) -> Any:
    """`value` converted as its annotation says."""
    scalar = None if isinstance(annotation, str) else scalar_type(annotation)
    if scalar is None:
        is_array = array_annotation(annotation) is not None
        is_plain = isinstance(value, (numbers.Number, np.generic, *_ALWAYS_CONSTANT))
        is_struct = is_struct_class(annotation) and not isinstance(value, annotation)
        if is_struct or (
            is_array and (is_plain or (isinstance(value, tuple) and not isinstance(value, Buffer)))
        ):
            raise LaunchError(
                f"expected {getattr(annotation, '__name__', annotation)}, not {value!r}", "pass one"
            )
        return value
    number = value.item() if isinstance(value, np.generic) else value
    kinds: Any = (int, float, complex)[
        : 3 if part_count(scalar) == 2 else 2 if ir_type(scalar).is_float else 1
    ]
    shown = (
        annotation.__name__
        if annotation in list(_PYTHON_NUMBERS) and type(annotation) is type
        else scalar
    )
    if not isinstance(number, kinds):
        raise LaunchError(
            f"expected {shown}, not {_brief(value)}", "convert it first, or change the annotation"
        )
    if not ir_type(scalar).is_float and convert_number(number, ir_type(scalar)) != number:
        raise LaunchError(
            f"{_brief(number)} does not fit in {shown}", "pass a smaller value, or use a wider type"
        )
    return (
        annotation(scalar(number))
        if type(annotation) is type and annotation in _PYTHON_NUMBERS
        else scalar(number)
    )


def _brief(value: Any) -> str:
    is_short = isinstance(value, (float, complex, str, np.generic)) or (
        isinstance(value, int) and value.bit_length() < 200
    )
    return repr(value) if is_short else f"this {type(value).__name__}"


def _example_of(value: Any, annotation: Any) -> Any:
    """A value that stands for a type: an array is contiguous, aligned and of modest size."""
    if array := array_annotation(value):
        if array.element is None or array.ndim is None:
            raise LaunchError(f"{array} is not complete", "write px.Array[dtype, ndim]")
        return Buffer(
            _next_example_address(),
            dense(array.element, (VECTOR_BYTES,) * array.ndim),
            None,
            False,
            _NO_ARRAY,
        )
    if isinstance(value, type) and is_struct_class(value):
        example = object.__new__(value) if not issubclass(value, tuple) else None
        fields = {name: _example_of(x, None) for name, x in field_annotations(value).items()}
        if example is None:
            return value(**fields)
        for name, field in fields.items():
            object.__setattr__(example, name, field)
        return example
    if isinstance(value, (type, np.dtype)) and (scalar := scalar_type(value)):
        return value() if type(value) is type and value in _PYTHON_NUMBERS else scalar(0)
    return value


_NO_ARRAY = object()
_next_example_address = itertools.count(1 << 40, 1 << 40).__next__


def reflect(
    args: Sequence[Any],
    annotations: Sequence[Any],
    names: Sequence[str],
    accepts_types: bool = False,
) -> Reflection:
    reflection = Reflection(accepts_types)
    for value, annotation, name in zip(args, annotations, names, strict=True):
        reflection.add(value, annotation, name)
    return reflection
