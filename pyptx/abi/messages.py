"""The log through which `print` and failed checks reach the host, and the text of its records.

The log is an array of u64. A record is `kernel << 32 | site`, then one word for each number in
the site's template. A failure has the block and the thread, six words, before its numbers.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pyptx.abi.types import BY_NAME, ir_type
from pyptx.ir.types import decode_float

CURSOR = 0  # how many words `print` has asked for, which may be more than fit
FAILED = 1  # set by the first thread that fails; it alone writes the failure record
FAILURE = 2
MAX_RECORD = 512
RECORDS = FAILURE + MAX_RECORD
CAPACITY = 1 << 20
DEBUGGER = RECORDS + CAPACITY  # on the CPU, the function that `breakpoint()` calls
WORDS = DEBUGGER + 1

Template = list[Any]  # a kind and its parts; it is stored as JSON


class _Shown:
    """Stands for a value whose text is already known."""

    def __init__(self, text: str, representation: str | None = None, number: Any = None) -> None:
        self._text, self._representation, self._number = text, representation or text, number

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return self._representation

    def __format__(self, spec: str) -> str:
        return format(self._text if self._number is None or not spec else self._number, spec)


def render(template: Template, words: Iterator[int]) -> Any:
    """The value that `template` describes, with its numbers taken from `words`."""
    kind, *parts = template
    if kind == "string":
        return parts[0]
    if kind == "object":
        return _Shown(*parts)
    if kind == "number":
        return _number(parts[0], next(words))
    if kind == "member":
        return _Shown(*parts[next(words)])
    if kind == "struct":
        fields = ", ".join(f"{name}={render(item, words)!r}" for name, item in parts[1:])
        return _Shown(f"{parts[0]}({fields})")
    if kind == "field":
        value = render(parts[0], words)
        converted = {"s": str, "r": repr, "a": ascii}[parts[2]](value) if parts[2] else value
        return format(converted, render(parts[1], words))
    items = [render(part, words) for part in parts]
    if kind == "optional":
        return items[1] if items[0] else None
    if kind == "texts":  # what `__str__` gives, if there is one, and what `__repr__` gives
        return _Shown(str(items[0]), str(items[-1]))
    if kind == "complex":
        z = complex(*(getattr(item, "_number", item) for item in items))
        return _Shown(str(BY_NAME["c64"](z)), number=z) if parts[0][1] == "f32" else z
    return (
        "".join(map(str, items)) if kind == "text" else tuple(items) if kind == "tuple" else items
    )


def word_count(template: Template) -> int:
    if template[0] in ("number", "member"):
        return 1
    parts = [part[1] for part in template[2:]] if template[0] == "struct" else template[1:]
    return sum(word_count(part) for part in parts if isinstance(part, list))


def _number(name: str, word: int) -> Any:
    type = ir_type(BY_NAME[name])
    if not type.is_float:
        return bool(word) if name == "bool" else type.wrap(word)
    number = decode_float(word, type)
    return number if name == "f64" else _Shown(str(BY_NAME[name](number)), number=number)
