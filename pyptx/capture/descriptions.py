"""Python objects as text that is the same in every process, for the keys of the cache."""

from __future__ import annotations

import dataclasses
import enum
import functools
import struct
import typing
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

import numpy as np

from pyptx.abi import elements
from pyptx.abi.types import ScalarType
from pyptx.capture import source
from pyptx.capture.origins import is_builtin_to_pyptx, is_library
from pyptx.capture.reads import MISSING
from pyptx.ir.digest import digest
from pyptx.lang.compile_time import NO_INLINE, ConstAnnotation
from pyptx.lang.cuda.foreign_code import Extern, declaration_of
from pyptx.lang.threads import Dim3

PLAIN_TYPES = (type(None), bool, int, str, bytes, range, type(...), ScalarType)


def is_atom(value: object) -> bool:
    """Whether `value` cannot change, and holds no other object."""
    if type(value) in PLAIN_TYPES or type(value) in (float, complex):
        return True
    return isinstance(value, np.generic) and not isinstance(value, np.void)  # a record is a view


def _describe_code(code: CodeType) -> str:
    consts = [_describe_code(c) if isinstance(c, CodeType) else describe(c) for c in code.co_consts]
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    shape = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
    return repr((code.co_code, consts, names, shape, code.co_firstlineno, code.co_linetable))


_function_digests: dict[tuple[CodeType, str], str] = {}


def _function_digest(function: FunctionType) -> str:
    code = function.__code__
    key = (code, code.co_filename)
    if key not in _function_digests:  # the text counts too: local annotations leave no bytecode
        _function_digests[key] = digest(_describe_code(code) + source.text_of(function))
    return _function_digests[key]


def describe(value: Any, child: Callable[[Any], str] | None = None) -> str:
    """Text that tells apart values that compile differently, and is the same in every process.

    It covers what cannot change in `value`; of most objects, that is only their class. What can
    change is read by steps of its own, in `dependencies`.
    """
    child = child or describe
    kind = type(value)
    if kind in PLAIN_TYPES:
        if kind is bytes and len(value) > 64:
            return digest(value)
        return hex(value) if kind is int and value.bit_length() > 64 else repr(value)
    if kind is float or kind is complex:
        return f"{value!r}:{struct.pack('<dd', value.real, value.imag).hex()}"
    if isinstance(value, np.generic):
        return f"{value.dtype!r}:{value.tobytes().hex()}"
    if isinstance(value, np.dtype):
        return repr(value)
    if value is MISSING:
        return "<missing>"
    if isinstance(value, enum.Enum):
        bases = [base for base in (int, float, str) if isinstance(value, base)]
        plain = [base.__repr__(value) for base in bases]  # which need not be its `value`
        return f"{child(kind)}.{value.name}={child(value.value)}{plain}"
    if isinstance(value, (tuple, frozenset)):
        items = value if isinstance(value, tuple) else sorted(value, key=repr)
        return f"{'' if kind is tuple else child(kind)}({', '.join(map(child, items))})"
    if isinstance(value, type):
        return (
            _class_description(cast(Any, value))
            if child is describe
            else _describe_class(value, child)
        )
    if isinstance(value, FunctionType):
        code = "" if is_builtin_to_pyptx(value) else _function_digest(value)
        module = value.__module__ if is_library(value) else ""
        return f"def {module}.{value.__qualname__} {code} {hasattr(value, NO_INLINE)}"
    if isinstance(value, MethodType):
        return f"method({child(value.__func__)}, {child(value.__self__)})"
    if isinstance(value, functools.partial):
        return f"partial{child((value.func, value.args, tuple(value.keywords.items())))}"
    if isinstance(value, property):
        return f"property{child((value.fget, value.fset))}"
    if isinstance(value, slice):
        return f"slice{child((value.start, value.stop, value.step))}"
    if isinstance(value, Extern):
        return f"{value!r} or {child(declaration_of(value).stand_in)}"
    if origin := typing.get_origin(value):  # as in `tuple[px.f32, px.f32]`
        return f"{child(origin)}[{child(typing.get_args(value))}]"
    if isinstance(value, ConstAnnotation):
        return f"Const[{child(value.type)}]"
    if isinstance(value, ModuleType):
        return f"module {value.__name__}"
    if isinstance(value, (type(len), np.ufunc, type(str.join))):
        owner = getattr(value, "__self__", getattr(value, "__objclass__", None))
        return f"builtin {child(owner)}.{value.__name__}"
    if kind is type(np.sum):  # most of NumPy's functions are instances of one class
        return f"function {value.__module__}.{value.__name__}"
    for base in (int, float, str):
        if issubclass(kind, base):  # an op's symbol only claims to be a number
            return f"{child(kind)}({base.__repr__(value)})"
    return repr(value) if isinstance(value, Dim3) else f"a {child(kind)}"


@functools.lru_cache(maxsize=256)
def _class_description(cls: Any) -> str:
    """Each launch describes its constants, and a struct's class is most of that work."""
    return _describe_class(cls, describe)


def _describe_class(cls: type, child: Callable[[Any], str]) -> str:
    if is_library(cls):
        return f"class {cls.__module__}.{cls.__qualname__}"
    parts: list[Any] = [cls.__bases__]
    if elements.is_struct_class(cls):
        annotations = elements.field_annotations(cls).items()
        parts += [(name, None if value is cls else value) for name, value in annotations]
        parts += [type(vars(cls).get(name)).__name__ for name, _ in annotations]  # a descriptor?
    if dataclasses.is_dataclass(cls):
        parts.append(repr(vars(cls).get("__dataclass_params__")))
        parts += [(x.init, x.compare, x.repr) for x in dataclasses.fields(cls)]
    if issubclass(cls, enum.Enum):
        parts += [(name, member.value) for name, member in cls.__members__.items()]
    return f"class {cls.__qualname__}{child(tuple(parts))}"
