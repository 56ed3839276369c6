"""Finds all that CPython could read while it runs a call for the compiler, if that can be known.

It can for Python code, plain data, and the parts of the standard library and NumPy that only
compute. Anything else is opaque: a file, the environment, an object with state in C, `getattr`.
"""

from __future__ import annotations

import collections
import dis
import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pyptx.abi.signature import KernelBase
from pyptx.capture.descriptions import is_atom
from pyptx.capture.origins import (
    STANDARD_LIBRARY,
    is_builtin_to_pyptx,
    is_in_runtime,
    is_library,
    module_of,
)
from pyptx.capture.reads import MISSING, READERS
from pyptx.capture.runs import Runs

_MAX_OBJECTS = 5000  # a call that reaches more is opaque
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # in `type.__flags__`

_PURE_PACKAGES = frozenset(
    "_abc _bisect _collections _functools _heapq _operator _struct abc bisect builtins cmath "
    "collections copy dataclasses enum fractions functools heapq itertools math ml_dtypes numbers "
    "numpy operator reprlib statistics string struct textwrap types typing".split()
)
# What those packages have that reaches the world outside, or attributes by a computed name.
_IMPURE_MODULES = ("numpy.random", "numpy.ctypeslib", "numpy.lib._npyio", "numpy.lib.format")
_IMPURE_NAMES = frozenset(
    "__import__ attrgetter breakpoint dir eval exec fromfile fromregex genfromtxt get_printoptions "
    "getattr globals hasattr hash id input load loadtxt memmap methodcaller open tofile "
    "vars".split()
)
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_IGNORED_MEMBERS = ("_abc_impl", "__hash__", "__annotate_func__", "__annotate__")
_NAMESPACE_NAMES = frozenset({"__dict__", "__globals__", "__getattribute__"})

# The C classes whose instances have no state that a survey cannot see.
_TRANSPARENT_CLASSES = (
    *(object, int, float, complex, str, bytes, tuple, frozenset, list, set, dict),
    *(collections.OrderedDict, types.SimpleNamespace),
)
_FIELD_GETTER = type(vars(collections.namedtuple("Model", "field"))["field"])
_INERT = (np.dtype, types.MemberDescriptorType, types.GetSetDescriptorType, _FIELD_GETTER)
_C_FUNCTIONS = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.MethodWrapperType, types.ClassMethodDescriptorType, np.ufunc, type(np.sum)),
)
_FUNCTION_STATE = ("__code__", "__defaults__", "__kwdefaults__", "__dict__")


def _is_standard(thing: object) -> bool:
    """Like `is_library`, but also for the standard library's classes and C functions."""
    if isinstance(thing, types.FunctionType) or is_library(thing):
        return is_library(thing)
    package = module_of(thing).partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or STANDARD_LIBRARY
    return package in sys.stdlib_module_names and path.startswith(STANDARD_LIBRARY)


def _is_pure(function_or_class: object) -> bool:
    module = module_of(function_or_class)
    if is_builtin_to_pyptx(function_or_class):
        return True
    return (
        _is_standard(function_or_class)
        and module.partition(".")[0] in _PURE_PACKAGES
        and not module.startswith(_IMPURE_MODULES)
        and getattr(function_or_class, "__name__", "") not in _IMPURE_NAMES
    )


def _has_only_named_uses(cls: type) -> bool:
    """`dataclasses`, `enum` and `SimpleNamespace` read attributes that no code names."""
    is_plain = all(x is object or not _is_standard(x) for x in cls.__mro__)
    return is_plain and not hasattr(cls, "__dataclass_fields__")


def _is_written_in_python(cls: type) -> bool:
    is_plain_heap_type = cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    maker = vars(cls).get("__new__")
    return is_plain_heap_type and not isinstance(maker, types.BuiltinFunctionType)


@functools.lru_cache(maxsize=1024)
def _mentions(code: types.CodeType) -> tuple[frozenset[str], frozenset[str], bool]:
    """The globals that `code` reads, all names in it, and whether it imports."""
    instructions = list(dis.get_instructions(code))
    read = {x.argval for x in instructions if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    names = set(code.co_names)
    imports = any(x.opname == "IMPORT_NAME" for x in instructions)
    for const in code.co_consts:
        if isinstance(const, types.CodeType):
            inner = _mentions(const)
            read, names, imports = read | inner[0], names | inner[1], imports or inner[2]
    return frozenset(read), frozenset(names), imports


class Survey:
    """`reads` has each kind, subject and key to depend on, with a subject's own read before it."""

    def __init__(self, is_captured: Callable[[object], bool], runs: Runs | None = None) -> None:
        """An object that is not captured was made by earlier calls, whose inputs are known.

        With `runs`, only those attributes of plain objects and classes count that are mentioned by
        code that ran. An op that is a method then does not depend on all else that its `self` has.
        """
        self._runs, self._by_name = runs, runs is not None
        self._holders: list[tuple[Any, set[str]]] = []  # and the names looked up in each
        self.reads: list[tuple[str, Any, Any]] = []
        self.objects: dict[int, Any] = {}
        self.is_complete = True
        self.obstacles: list[object] = []  # some of what makes it incomplete
        self._is_captured = is_captured
        self._pending: collections.deque[tuple[Any, bool]] = collections.deque()
        self._modules: dict[types.ModuleType, set[str]] = {}  # and the names read from each
        self._names: set[str] = set()  # that any code so far mentions

    def explore(self, roots: Iterable[object], skip: Callable[[Any], bool] | None = None) -> None:
        """Without `skip`, it stops at the first opaque object."""
        self._pending.extend((self._noting_classes(root), False) for root in roots)
        while self._pending and (self.is_complete or skip):
            value, holder_is_captured = self._pending.popleft()
            if is_atom(value) or value is MISSING or id(value) in self.objects:
                pass
            elif len(self.objects) >= _MAX_OBJECTS:
                self.is_complete = False
                return
            elif not (skip and skip(value)):
                self.objects[id(value)] = value
                self._visit(value, holder_is_captured or self._is_captured(value))
            if not self._pending:
                self._read_holders()
                self._read_modules()

    def _read(self, kind: str, subject: object, key: object = None) -> Any:
        self.reads.append((kind, subject, key))
        return self._noting_classes(READERS[kind](subject, key))

    def _noting_classes(self, value: Any) -> Any:
        """Constructors run only if code has hold of a class, and not merely of an instance."""
        for thing in value if type(value) is tuple else (value,):
            is_users = isinstance(thing, type) and not _is_standard(thing)
            if thing is type or (is_users and not is_in_runtime(thing)):
                self._names |= _CONSTRUCTORS
        return value

    def _read_modules(self) -> None:
        """A module can be handed from function to function, so any name in any of them counts."""
        if self._modules and self._names & _NAMESPACE_NAMES:
            self.is_complete = False
        for module, done in self._modules.items():
            has_lazy_names = "__getattr__" in vars(module)
            if has_lazy_names and not is_library(module):
                self.is_complete = False
            for name in sorted(self._names - done):
                done.add(name)
                if name in vars(module):
                    self._pending.append((self._read("attribute", module, name), True))
                elif has_lazy_names and f"{module.__name__}.{name}" in _IMPURE_MODULES:
                    self.is_complete = False
                elif not _is_standard(module):  # it may be defined later
                    self.reads.append(("item", self._read("attribute", module, "__dict__"), name))

    def _read_holders(self) -> None:
        if self._holders and self._names & _NAMESPACE_NAMES:
            self.is_complete = False
        if "__class__" in self._names:
            self._names |= _CONSTRUCTORS
        for holder, done in self._holders:
            is_class = isinstance(holder, type)
            classes = holder.__mro__ if is_class else type(holder).__mro__
            for name in sorted(self._names - done):
                done.add(name)
                is_inherited = any(name in vars(cls) for cls in classes)
                if is_class and is_inherited:
                    self._pending.append((self._read("attribute", holder, name), True))
                elif not is_class and (is_inherited or name in vars(holder)):
                    attributes = self._read("attribute", holder, "__dict__")
                    self._pending.append((self._read("item", attributes, name), True))

    def _visit(self, value: Any, is_captured: bool) -> None:
        parts = self._parts(value)
        if parts is not None:
            self._pending.extend((part, is_captured) for part in parts)
        elif is_captured or callable(value):
            self.is_complete = False
            self.obstacles.append(value)

    def _parts(self, value: Any) -> list[Any] | None:
        """What `value` leads to; None if it is opaque."""
        if isinstance(value, _INERT):
            return []
        if isinstance(value, types.ModuleType):
            self._modules[value] = set()
            return []
        if isinstance(value, types.FunctionType):
            return self._of_function(value)
        if isinstance(value, _C_FUNCTIONS):
            return self._of_c_function(value)
        if isinstance(value, type):
            return self._of_class(value)
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, functools.partial):
            return [value.func, *value.args, self._read("attribute", value, "keywords")]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, slice):
            return [value.start, value.stop, value.step]
        if isinstance(value, KernelBase):
            return [self._read("attribute", value, "_function")]
        if type(value) in (np.ndarray, np.void) and not value.dtype.hasobject:
            self.reads.append(("content", value, None))
            return []
        return self._of_instance(value)

    def _of_function(self, function: types.FunctionType) -> list[Any] | None:
        if is_library(function):
            if not _is_pure(function):
                return None
            # A decorator's wrapper calls what it wraps.
            return [self._read("cell", function, name) for name in function.__code__.co_freevars]
        if self._runs and not self._runs.may_include(function):
            return [self._read("attribute", function, name) for name in _FUNCTION_STATE][1:]
        global_names, names, imports = _mentions(function.__code__)
        if imports:
            self.is_complete = False
        self._names |= names
        parts = [self._read("global", function, name) for name in sorted(global_names)]
        parts += [self._read("cell", function, name) for name in function.__code__.co_freevars]
        state = [self._read("attribute", function, name) for name in _FUNCTION_STATE]
        return parts + state[1:]

    def _of_c_function(self, function: Any) -> list[Any] | None:
        if isinstance(function, np.ufunc):  # np.frompyfunc makes them of any function
            return None if len(function.types) == 1 and "O" in function.types[0] else []
        owner = getattr(function, "__objclass__", getattr(function, "__self__", None))
        if function.__name__ in _IMPURE_NAMES:
            return None
        if owner is None or isinstance(owner, types.ModuleType):
            return [] if _is_pure(function) else None
        return [owner]

    def _of_class(self, cls: type) -> list[Any] | None:
        is_as_named = getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
        if _is_standard(cls) and (is_as_named or not _is_written_in_python(cls)):
            return [] if _is_pure(cls) else None
        if not _is_written_in_python(cls):
            return None
        parts = [type(cls), *cls.__bases__]
        for name, member in sorted(vars(cls).items()):
            is_bookkeeping = name.startswith("__") and not callable(member)
            is_implicit = not self._by_name or (name.startswith("__") and name not in _CONSTRUCTORS)
            if is_implicit and not is_bookkeeping and name not in _IGNORED_MEMBERS:
                parts.append(self._read("attribute", cls, name))
        if self._by_name:
            self._holders.append((cls, set()))
        return parts

    def _of_instance(self, value: Any) -> list[Any] | None:
        cls = type(value)
        if not all(x in _TRANSPARENT_CLASSES or _is_written_in_python(x) for x in cls.__mro__):
            return None
        parts: list[Any] = [cls]
        if isinstance(value, (tuple, frozenset)):
            parts += value
        elif isinstance(value, (list, set, dict)):
            parts += self._read("content", value)
        for base in cls.__mro__:
            for name, member in vars(base).items():
                if name == "__dict__" and self._by_name and _has_only_named_uses(cls):
                    self._holders.append((value, set()))
                elif name == "__dict__" or isinstance(member, types.MemberDescriptorType):
                    parts.append(self._read("attribute", value, name))
        return parts


def names_in_reach(method: types.FunctionType, cls: type) -> set[str]:
    """The names that `method` mentions, or any function or method of `cls` that it may call."""
    names: set[str] = set()
    operators = [getattr(cls, name, None) for name in ("__call__", "__getitem__", "__setitem__")]
    seen, pending = set[object](), list[object]([method, *operators])
    while pending:
        thing = pending.pop()
        if isinstance(thing, property):
            pending += [thing.fget, thing.fset]
        elif isinstance(thing, types.FunctionType) and thing not in seen and not is_library(thing):
            seen.add(thing)
            global_names, mentioned, _ = _mentions(thing.__code__)
            strings = {x for x in thing.__code__.co_consts if isinstance(x, str)}  # for `getattr`
            names |= mentioned | strings
            found = [READERS["global"](thing, name) for name in global_names]
            found += [READERS["cell"](thing, name) for name in thing.__code__.co_freevars]
            for owner in [*cls.__mro__, *(x for x in found if isinstance(x, types.ModuleType))]:
                found += [vars(owner)[name] for name in mentioned & vars(owner).keys()]
            pending += found
    return names
