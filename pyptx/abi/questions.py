"""Facts of a launch that only some kernels are specialised on.

The compiler asks for one when the kernel turns out to need it. The runtime then adds the answer to
the signature, and has the kernel compiled again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyptx.abi.layout import Layout
from pyptx.abi.signature import VECTOR_BYTES

MAX_EXTENT = 16
TOO_LONG = -1
_LEAST_MOST = 64

EXTENT = "extent"  # of an array's axis; or TOO_LONG
BLOCK = "block"  # the number of threads along an axis
WHOLE_VECTORS = "whole vectors"  # whether an array's axis is a whole number of VECTOR_BYTES long
HAS_ELEMENTS = "has elements"  # whether an array is not empty
MOST = "most"  # a round number that an axis is no longer than; only gradients ask

KINDS = (EXTENT, BLOCK, WHOLE_VECTORS, HAS_ELEMENTS)
OPTIMISATIONS = (WHOLE_VECTORS, HAS_ELEMENTS)  # code for a no is also right for a yes


class Question(NamedTuple):
    kind: str
    array: int = 0  # its number among the arguments
    axis: int = 0


class Unanswered(Exception):  # noqa: N818 (it is no error)
    def __init__(self, questions: Sequence[Question], dependencies: Any) -> None:
        self.questions, self.dependencies = questions, dependencies


def answer(question: Question, layouts: Sequence[Layout], block: Sequence[int]) -> int:
    """The native launcher runs this on symbols, to learn what it must check."""
    kind, array, axis = question
    if kind == BLOCK:
        return block[axis]
    element, shape, _ = layouts[array]
    if kind == EXTENT:
        return shape[axis] if shape[axis] <= MAX_EXTENT else TOO_LONG
    if kind == MOST:
        most = _LEAST_MOST
        while most < shape[axis]:
            most *= 4
        return most
    if kind == WHOLE_VECTORS:
        return 0 if shape[axis] * element.itemsize % VECTOR_BYTES else 1
    return 1 if all(shape) else 0
