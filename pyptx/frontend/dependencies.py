"""Records every Python value that a compilation reads, so that its result is never stale.

A read is a step: a kind, an object that an earlier step (or a root) produced, and a key.
Replaying the steps, in this process or another, gives the same digest exactly when the same
code would be generated. Each step also leaves a guard, which a launch checks in nanoseconds.
"""

from __future__ import annotations

import enum
import functools
import operator
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

from pyptx.frontend import source
from pyptx.ir.digest import digest
from pyptx.lang import layout
from pyptx.lang.compile_time import NO_INLINE, ConstAnnotation
from pyptx.lang.cuda.foreign_code import Extern
from pyptx.lang.signature import KernelBase
from pyptx.lang.types import ScalarType

MISSING: Any = object()
Step = tuple[str, int, Any]
_PLAIN = (type(None), bool, int, str, bytes, range, type(...), ScalarType)


class Guard(NamedTuple):
    """Holds while `subject[key]`, or `subject.key`, is `expected`; or while `subject()` is true."""

    kind: int
    subject: Any
    key: Any = None
    expected: Any = None

    def holds(self) -> bool:
        if self.kind == ITEM_GUARD:
            return self.subject.get(self.key, MISSING) is self.expected
        if self.kind == ATTRIBUTE_GUARD:
            return _attribute(self.subject, self.key) is self.expected
        return bool(self.subject())


ITEM_GUARD, ATTRIBUTE_GUARD, CALL_GUARD = range(3)


def _attribute(subject: Any, name: str) -> Any:
    try:
        return getattr(subject, name)
    except Exception:
        return MISSING


def _item(subject: Any, key: Any) -> Any:
    try:
        return subject[key]
    except Exception:
        return MISSING


def _global(function: Any, name: str) -> Any:
    value = function.__globals__.get(name, MISSING)
    return function.__builtins__.get(name, MISSING) if value is MISSING else value


def _cell(function: FunctionType, name: str) -> Any:
    return (function.__closure__ or ())[function.__code__.co_freevars.index(name)]


def _content(subject: Any, _: None) -> Any:
    if isinstance(subject, np.ndarray):
        return subject.dtype, subject.shape, subject.tobytes()
    if isinstance(subject, dict):
        return (*subject, *subject.values())
    return tuple(sorted(subject, key=repr) if isinstance(subject, set) else subject)


def annotation_of(function: FunctionType, name: str) -> Any:
    annotation = function.__annotations__.get(name)
    if not isinstance(annotation, str):
        return annotation
    cells = {
        n: _attribute(_cell(function, n), "cell_contents") for n in function.__code__.co_freevars
    }
    return layout.evaluate_annotation(annotation, function.__globals__ | cells)


_READERS: dict[str, Callable[[Any, Any], Any]] = {
    "global": _global,
    "cell": lambda function, name: _attribute(_cell(function, name), "cell_contents"),
    "attribute": _attribute,
    "item": _item,
    "content": _content,
    "annotation": annotation_of,
}


def _module_of(subject: Any) -> str:
    if isinstance(subject, FunctionType):  # `functools.wraps` makes `__module__` lie
        name = subject.__globals__.get("__name__")
    else:
        name = _attribute(subject, "__name__" if isinstance(subject, ModuleType) else "__module__")
    return name if isinstance(name, str) else ""


def is_builtin_to_pyptx(subject: Any) -> bool:
    """Whether `subject` is covered by the compiler's own fingerprint."""
    module = _module_of(subject)
    return module == "pyptx" or module.startswith("pyptx.lang")


def is_library(subject: Any) -> bool:
    package = _module_of(subject).partition(".")[0]
    if package in sys.stdlib_module_names and isinstance(subject, FunctionType):
        return subject.__code__.co_filename.startswith((source._STANDARD_LIBRARY, "<frozen"))
    return package in ("numpy", "ml_dtypes", "builtins") or is_builtin_to_pyptx(subject)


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

    It covers what cannot change in `value`. What can change is read by steps of its own.
    """
    child = child or describe
    kind = type(value)
    if kind in _PLAIN:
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
        return f"{child(kind)}.{value.name}={child(value.value)}"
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
        return f"{value!r} or {child(value._cpu)}"
    if isinstance(value, ConstAnnotation):
        return f"Const[{child(value.type)}]"
    if isinstance(value, ModuleType):
        return f"module {value.__name__}"
    if isinstance(value, (type(len), np.ufunc, type(str.join))):
        owner = getattr(value, "__self__", getattr(value, "__objclass__", None))
        return f"builtin {child(owner)}.{value.__name__}"
    for base in (int, float, str):
        if isinstance(value, base):
            return f"{child(kind)}({base.__repr__(value)})"
    return (
        f"a {child(kind)} {value!r}"
        if is_builtin_to_pyptx(kind) and _is_named(kind)
        else f"a {child(kind)}"
    )


def _is_named(kind: Any) -> bool:
    return kind.__repr__ is not object.__repr__


@functools.lru_cache(maxsize=256)
def _class_description(cls: Any) -> str:
    """Each launch describes its constants, and a struct's class is most of that work."""
    return _describe_class(cls, describe)


def _describe_class(cls: type, child: Callable[[Any], str]) -> str:
    if is_library(cls):
        return f"class {cls.__module__}.{cls.__qualname__}"
    parts: list[Any] = [cls.__bases__]
    if layout.is_struct_class(cls):
        annotations = layout.field_annotations(cls).items()
        parts += [(name, None if value is cls else value) for name, value in annotations]
        parts.append(getattr(getattr(cls, "__dataclass_params__", None), "frozen", None))
    if issubclass(cls, enum.Enum):
        parts += [(name, member.value) for name, member in cls.__members__.items()]
    return f"class {cls.__qualname__}{child(tuple(parts))}"


class Dependencies:
    def __init__(self, roots: Sequence[Any]) -> None:
        self.roots = tuple(roots)
        self.objects: list[Any] = []
        self.steps: list[Step] = []
        self.guards: list[Guard] = []
        self._numbers: dict[int, int] = {}
        self._values: dict[Step, Any] = {}
        self._descriptions = [self._register(root) for root in roots]
        self._explored: set[tuple[int, frozenset[str]]] = set()

    @classmethod
    def replay(cls, roots: Sequence[Any], steps: Iterable[Sequence[Any]]) -> Dependencies:
        """Read again what a compilation read. If the program has changed, the digest differs."""
        dependencies = cls(roots)
        try:
            for kind, number, key in steps:
                dependencies.read(kind, dependencies.objects[number], key)
        except Exception:  # an object is no longer of the kind that a later step expects
            dependencies._descriptions.append("<diverged>")
        return dependencies

    @property
    def digest(self) -> str:
        return digest(repr((self.steps, self._descriptions)))

    def unchanged(self) -> bool:
        return all(guard.holds() for guard in self.guards)

    def first_difference(self, other: Dependencies) -> str:
        labels = ["the function"] * len(self.roots)
        labels += [
            "a captured container" if key is None else f"`{key}`" for _, _, key in self.steps
        ]
        rows = zip(labels, self._descriptions, other._descriptions, strict=False)
        return next((label for label, mine, theirs in rows if mine != theirs), "a captured value")

    def _register(self, value: Any) -> str:
        if type(value) in _PLAIN or isinstance(value, (float, complex, np.generic, tuple)):
            return describe(value, self._register)
        if id(value) in self._numbers:
            return f"@{self._numbers[id(value)]}"
        self._numbers[id(value)] = len(self.objects)
        self.objects.append(value)
        return describe(value, self._register)

    def read(self, kind: str, subject: Any, key: Any = None) -> Any:
        """Read from `subject`, and depend on the answer. Gives MISSING where Python would raise."""
        number = self._numbers.get(id(subject))
        if number is None or is_builtin_to_pyptx(subject):
            return _READERS[kind](subject, key)  # it derives from what is already recorded
        step = (kind, number, key)
        if step not in self._values:
            value = self._values[step] = _READERS[kind](subject, key)
            self.steps.append(step)
            self._descriptions.append(self._register(value))
            self.guards += _guards(kind, subject, key, value)
        return self._values[step]

    def read_deeply(self, value: Any, names: frozenset[str] = frozenset()) -> None:
        """Depend on all that CPython might read through `value`, when it runs code for us.

        `names` are the attribute names that this code mentions.
        """
        if type(value) in _PLAIN or (id(value), names) in self._explored:
            return
        self._explored.add((id(value), names))
        reached: list[Any] = []
        if isinstance(value, (tuple, frozenset)):
            reached = [*value, type(value)]
        elif isinstance(value, (list, dict, set, np.ndarray)):
            reached = list(self.read("content", value))
        elif isinstance(value, (MethodType, BuiltinMethodType)):
            method = getattr(value, "__func__", None)
            names |= names_in(method.__code__) if isinstance(method, FunctionType) else set()
            reached = [method, value.__self__]
        elif isinstance(value, functools.partial):
            reached = [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, property):
            reached = [value.fget]
        elif isinstance(value, KernelBase):
            reached = [self.read("attribute", value, "_function")]
        elif isinstance(value, ModuleType):
            reached = [self.read("attribute", value, n) for n in sorted(names & vars(value).keys())]
        elif is_library(value) or value is MISSING:
            return
        elif isinstance(value, FunctionType):
            names = names_in(value.__code__)
            reached = [self.read("global", value, name) for name in sorted(names)]
            reached += [self.read("cell", value, name) for name in value.__code__.co_freevars]
            reached += [self.read("attribute", value, name) for name in _FUNCTION_STATE]
        else:
            reached = self._read_members(value)
        for item in reached:
            self.read_deeply(item, names)

    def _read_members(self, value: Any) -> list[Any]:
        if isinstance(value, type):
            members = {n: v for base in value.__mro__[:-1] for n, v in vars(base).items()}
            names = [n for n, v in members.items() if n[:2] != "__" or isinstance(v, FunctionType)]
            return [
                self.read("attribute", value, name) for name in sorted(names) if name != "_abc_impl"
            ]
        slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
        return [type(value), *(self.read("attribute", value, n) for n in ("__dict__", *slots))]


_FUNCTION_STATE = ("__code__", "__defaults__", "__kwdefaults__")


def names_in(code: CodeType) -> frozenset[str]:
    nested = (names_in(const) for const in code.co_consts if isinstance(const, CodeType))
    return frozenset(code.co_names).union(*nested)


def _guards(kind: str, subject: Any, key: Any, value: Any) -> list[Guard]:
    reader = _READERS[kind]
    if kind == "annotation":
        return []
    if kind == "global":
        return [Guard(ITEM_GUARD, subject.__globals__, key, subject.__globals__.get(key, MISSING))]
    if kind == "cell":
        return [Guard(ATTRIBUTE_GUARD, _cell(subject, key), "cell_contents", value)]
    if kind == "item" and type(subject) is dict:
        return [Guard(ITEM_GUARD, subject, key, value)]
    if kind == "content" and isinstance(subject, np.ndarray):
        return [Guard(CALL_GUARD, lambda: reader(subject, key) == value)]
    if kind == "content":
        return [Guard(CALL_GUARD, lambda: _identical(reader(subject, key), value))]
    if reader(subject, key) is value:
        if kind == "attribute":
            return [Guard(ATTRIBUTE_GUARD, subject, sys.intern(key), value)]
        return [Guard(CALL_GUARD, lambda: reader(subject, key) is value)]
    return [Guard(CALL_GUARD, lambda: _equivalent(reader(subject, key), value))]


def _identical(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _equivalent(a: Any, b: Any) -> bool:
    """For values that are made anew at each read, such as bound methods and computed numbers."""
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_equivalent, a, b))
    if isinstance(a, (MethodType, type(len))):
        return bool(a == b)
    return a is b or (
        isinstance(a, (*_PLAIN, float, complex, np.generic)) and describe(a) == describe(b)
    )
