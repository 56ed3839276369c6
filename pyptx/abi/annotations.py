"""Reads annotations, which Python may evaluate at once, keep as text, or from 3.14 on, defer."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format


def annotations_of(owner: Any) -> dict[str, Any]:
    """Of a function, or of a class without its bases. Any that has an unknown name is a string."""
    if sys.version_info < (3, 14):
        return inspect.get_annotations(owner)
    else:
        with suppress(NameError):
            return inspect.get_annotations(owner)
        deferred = owner.__annotate__
        namespace = dict(deferred.__globals__)
        cells = zip(deferred.__code__.co_freevars, deferred.__closure__ or (), strict=True)
        for name, cell in cells:
            namespace.pop(name, None)
            with suppress(ValueError):  # it is not set yet
                namespace[name] = cell.cell_contents
        namespace |= namespace.get("__classdict__", {})
        texts = inspect.get_annotations(owner, format=Format.STRING)
        return {name: evaluate_annotation(text, namespace) for name, text in texts.items()}


def evaluate_annotation(annotation: Any, namespace: dict[str, Any]) -> Any:
    """The value of a postponed annotation. One that cannot be evaluated stays a string."""
    for _ in range(2):  # a quoted annotation may be postponed as well
        annotation = getattr(annotation, "__forward_arg__", annotation)
        if isinstance(annotation, str):
            try:
                annotation = eval(annotation, dict(namespace))
            except Exception:
                break
    return annotation


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """For names and defaults. It evaluates no annotation, since one may be only for editors."""
    if sys.version_info < (3, 14):
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    else:
        return inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=Format.STRING
        )
