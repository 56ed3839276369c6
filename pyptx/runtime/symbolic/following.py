"""Runs Python functions so that `len(x)`, `float(k)` and `math.sqrt(k)` keep their symbols.

Python insists that those give plain numbers. So a followed function is compiled again, with each
call `f(x)` changed to `follow(f)(x)`. That is only to pin less: what cannot be followed is right
all the same, for the values that it had.
"""

from __future__ import annotations

import ast
import copy
import functools
import math
import operator
import warnings
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from pyptx.abi.signature import ArrayBase
from pyptx.abi.types import ScalarType
from pyptx.capture.origins import is_in_runtime, is_library, is_written_in_pyptx, module_of
from pyptx.capture.source import FUTURE_FLAGS, find_definition
from pyptx.errors import CompileError
from pyptx.runtime.symbolic.symbols import Function, Symbol, apply, example, pinned

_MARKER = "<following>"  # a constant in the new code, which is then replaced by `_Hook`
_CACHED_FUNCTION = type(functools.lru_cache(len))
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


def follow(function: Any) -> Any:
    """What to call in place of `function`."""
    if id(function) in _STAND_INS:
        return _STAND_INS[id(function)]
    if type(function) is MethodType:
        return MethodType(follow(function.__func__), function.__self__)
    if _only_computes(function):
        return functools.partial(_compute, function)
    # NumPy would make arrays of objects, and a cache would hand the symbols to later calls.
    if module_of(function).startswith("numpy") or type(function) is _CACHED_FUNCTION:
        return functools.partial(_call_pinned, function)
    is_internal = is_in_runtime(function) and not is_written_in_pyptx(function)
    if type(function) is FunctionType and not (is_library(function) or is_internal):
        return _rewritten(function)
    return function


def _only_computes(function: object) -> bool:
    if isinstance(function, type):
        is_scalar = isinstance(function, ScalarType) or issubclass(function, np.number)
        return is_scalar or function in (int, float, complex)
    if isinstance(function, BuiltinFunctionType):
        is_math = function.__self__ is math and function is not math.prod
        return is_math or function in (pow, operator.index)
    return isinstance(function, np.ufunc)


def _compute(function: Function, /, *args: Any, **keywords: Any) -> Any:
    if keywords or not any(type(x) is Symbol for x in args):
        return _call_pinned(function, *args, **keywords)
    wanted = int if function is operator.index else function
    return args[0] if len(args) == 1 and args[0].__class__ is wanted else apply(function, *args)


def _call_pinned(function: Function, /, *args: Any, **keywords: Any) -> Any:
    return function(*_all_pinned(args), **{name: _all_pinned(x) for name, x in keywords.items()})


def _all_pinned(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_all_pinned, value))
    is_named = isinstance(value, tuple) and hasattr(value, "_make")
    return value._make(map(_all_pinned, value)) if is_named else pinned(value)


def _len(thing: Any) -> Any:
    shape = thing.shape if isinstance(thing, ArrayBase) else ()  # type: ignore[attr-defined]
    return shape[0] if shape else len(thing)


def _type(*args: Any) -> Any:
    return type(*map(example, args))


def _extreme(choose: Function, /, *args: Any, **keywords: Any) -> Any:
    if keywords:
        return choose(*args, **keywords)
    items = list(args[0] if len(args) == 1 else args)
    if not any(type(x) is Symbol for x in items):
        return choose(items)
    return functools.reduce(functools.partial(apply, choose), items)


_STAND_INS: dict[int, Function] = {
    id(len): _len,
    id(type): _type,
    id(min): functools.partial(_extreme, min),
    id(max): functools.partial(_extreme, max),
}


class _Hook:
    follow = staticmethod(follow)


class _Calls(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        hook = ast.Attribute(ast.Constant(_MARKER), "follow", ast.Load())
        node.func = ast.copy_location(ast.Call(hook, [node.func], []), node.func)
        return node


def _rewritten(function: FunctionType) -> FunctionType:
    key = function.__code__, function.__code__.co_filename
    if key not in _codes:
        _codes[key] = _compile(function)
    if (code := _codes[key]) is None:
        return function
    made = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    made.__kwdefaults__ = function.__kwdefaults__
    return made


_codes: dict[tuple[CodeType, str], CodeType | None] = {}


def _compile(function: FunctionType) -> CodeType | None:
    old = function.__code__
    try:
        node = _Calls().visit(copy.deepcopy(find_definition(function).node))
    except CompileError:  # it has no source
        return None
    if isinstance(node, ast.Lambda):
        statement = ast.Expr(node)
    else:
        statement = node
        node.name = _MARKER  # under its own name, it would hide the global that it calls
    # Inside a function whose parameters are its free variables, it takes the same closure.
    module = ast.parse(f"def outer({', '.join(old.co_freevars)}): pass")
    module.body[0].body = [statement]  # type: ignore[attr-defined]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python gave them when it first read this text
        module, flags = ast.fix_missing_locations(module), old.co_flags & FUTURE_FLAGS
        code = compile(module, old.co_filename, "exec", flags, dont_inherit=True)
    new = _inner_codes(_inner_codes(code)[-1])[-1]

    inner, originals = list(_functions_in(new)), list(_functions_in(old))
    if [_outline(x) for x in inner] != [_outline(x) for x in originals]:
        return None
    has_other_names = not _names_in(new) <= {*_names_in(old), "follow"}  # a class mangles some
    if has_other_names or new.co_freevars != old.co_freevars:
        return None
    named = new.replace(co_name=old.co_name, co_qualname=old.co_qualname)
    return _finished(named, iter(originals))


def _inner_codes(code: CodeType) -> list[CodeType]:
    return [x for x in code.co_consts if isinstance(x, CodeType)]


def _functions_in(code: CodeType) -> Iterator[CodeType]:
    for inner in _inner_codes(code):
        if inner.co_name in _COMPREHENSIONS:
            yield from _functions_in(inner)
        else:
            yield inner


def _outline(code: CodeType) -> tuple[object, ...]:
    return code.co_name, code.co_firstlineno, code.co_freevars


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*map(_names_in, _inner_codes(code)))


def _finished(code: CodeType, originals: Iterator[CodeType]) -> CodeType:
    """Inner functions get their own code back, as they may become kernels or be passed to one."""
    constants: list[object] = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType) and constant.co_name in _COMPREHENSIONS:
            constants.append(_finished(constant, originals))
        elif isinstance(constant, CodeType):
            constants.append(next(originals))
        else:
            constants.append(_Hook if type(constant) is str and constant == _MARKER else constant)
    return code.replace(co_consts=tuple(constants))
