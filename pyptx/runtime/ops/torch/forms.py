"""The text that stands for a call of an op in PyTorch's graphs, and what it means."""

from __future__ import annotations

import base64
import itertools
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from pyptx.errors import Error
from pyptx.ir.types import I64
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.sites import Callee, Site

# Which of an operator's lists has a leaf. Any other leaf is a `trees.Fixed`.
WRITTEN, TENSOR, INTEGER, FLOAT = range(4)


class Form(NamedTuple):
    site: Site
    is_mutating: bool
    sources: tuple[int | trees.Fixed, ...]
    results: tuple[tuple[torch.dtype, tuple[int, ...]], ...]  # each with the order of its axes

    @property
    def op(self) -> Callee:
        return self.site.mutating if self.is_mutating else self.site.functional

    def leaves(self, *lists: Sequence[Any]) -> list[Any]:
        items = [iter(x) for x in lists]
        return [next(items[x]) if type(x) is int else x.value for x in self.sources]  # type: ignore[union-attr]

    def shapes(self, sizes: Sequence[Any]) -> list[tuple[Any, ...]]:
        rest = iter(sizes)
        return [tuple(itertools.islice(rest, len(order))) for _, order in self.results]


def source_of(leaf: Any, is_written: bool) -> int | trees.Fixed:
    if isinstance(leaf, torch.Tensor):
        return WRITTEN if is_written else TENSOR
    if isinstance(leaf, torch.SymInt) or (type(leaf) is int and I64.min <= leaf <= I64.max):
        return INTEGER
    return FLOAT if type(leaf) in (float, torch.SymFloat) else trees.Fixed(leaf)


_texts: dict[Form, str] = {}
_forms: dict[str, Form] = {}


def text_of(form: Form) -> str:
    """The op's name, a number, and a pickle if there can be one, for a program that is exported."""
    if form not in _texts:
        try:
            data = base64.b64encode(pickle.dumps(form)).decode()
        except Exception:
            data = ""
        texts = (f"{form.site.op.__name__}:{number}:{data}" for number in itertools.count())
        _texts[form] = next(text for text in texts if _forms.setdefault(text, form) is form)
    return _texts[form]


def form_of(text: str) -> Form:
    if text not in _forms:
        name, _, data = text.rsplit(":", 2)
        try:
            _forms[text] = pickle.loads(base64.b64decode(data))
        except Exception as error:
            problem = f"this program calls the op `{name}`, which this process cannot find"
            hint = "define the op, and any function that it is given, at the top of a module"
            raise Error(problem, hint) from error
    return _forms[text]
