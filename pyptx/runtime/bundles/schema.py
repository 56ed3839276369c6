"""What the JSON of a bundle must look like, so that nothing later meets a value of the wrong kind.

A shape is a type, a pattern for a string, a function that checks, a dictionary of shapes, a list of
one shape (with `...` after it if it may be empty), or a tuple of alternatives.
"""

from __future__ import annotations

import re
from typing import Any

from pyptx.abi import questions
from pyptx.abi.types import BY_NAME


def check(value: Any, shape: Any, name: str) -> None:
    """Raises ValueError, naming the field."""
    if isinstance(shape, tuple):
        fits = any(_fits(value, choice) for choice in shape)
    elif isinstance(shape, dict):
        fits = isinstance(value, dict) and value.keys() == shape.keys()
        for key in shape if fits else ():
            check(value[key], shape[key], f"`{key}`")
    elif isinstance(shape, list):
        fits = isinstance(value, list) and (bool(value) or shape[-1] is ...)
        for item in value if fits else ():
            check(item, shape[0], name)
    elif isinstance(shape, re.Pattern):
        fits = isinstance(value, str) and bool(shape.fullmatch(value))
    else:
        fits = type(value) is shape if isinstance(shape, type) else shape(value)
    if not fits:
        raise ValueError(f"{name} is malformed")


def _fits(value: Any, shape: Any) -> bool:
    try:
        check(value, shape, "")
    except ValueError:
        return False
    return True


def _row(*shapes: Any) -> Any:
    return lambda x: isinstance(x, list) and len(x) == len(shapes) and all(map(_fits, x, shapes))


def _count(value: Any) -> bool:
    return type(value) is int and value >= 0


_SCALAR = re.compile("|".join(BY_NAME))
_ARGUMENT: tuple[Any, ...] = (
    {"number": _SCALAR, "weak": lambda x: x is False, "small": bool},
    {"number": re.compile("i64|f64|c128"), "weak": bool, "small": bool},
    {"array": (_SCALAR, _row(_count, list)), "ndim": _count, "unit_axis": int}
    | dict.fromkeys(("contiguous", "aligned", "small"), bool),
    {"group": [lambda x: _fits(x, _ARGUMENT), ...], "names": [str, ...]},
    {"constant": str},
)
_CODE = {
    "arch": re.compile(r"sm_\d{2,4}[af]?"),
    "ptx": str,
    "cubin": re.compile(r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/=]{4})?"),
    "entry": str,
    "written": [_count, ...],
    "sites": [_row(list, [_row(str, _count, int, int, (str, type(None))), ...]), ...],
    "has_log": bool,
    "shared_bytes": _count,
    "hosted_shared": _count,
    "dynamic_shared_bytes": _count,
    "needs_stack": bool,
    "tensor_maps": [_row(_count, _count, bool, _count, *[[_count]] * 3, _count, _count), ...],
}
_VARIANT = {
    "args": [_ARGUMENT, ...],
    "may_overlap": bool,
    "small_grid": bool,
    "cluster": _row(_count, _count, _count),
    "cooperative": bool,
    "codes": [_CODE],
    "answers": [_row(re.compile("|".join(questions.KINDS)), _count, _count, int), ...],
}
ENTRY = {
    "names": [str, ...],
    "positional": _count,
    "defaults": dict,
    "max_threads": (_count, type(None)),
    "signatures": [[_VARIANT]],
}
