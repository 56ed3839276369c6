"""What a list of arrays is inside a kernel: a table of where they are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pyptx.lang.compile_time import Const
from pyptx.lang.internal import array_beside


@dataclass
class ArrayList:
    """A row of `table` has an array's address, its lengths and, unless it is contiguous, its steps.

    To the compiler, each array is a view of `table`. So that counts as written if any of them is.
    """

    table: Any
    dtype: Const[Any]
    rank: Const[int]
    align: Const[int]  # of every address
    is_contiguous: Const[bool]

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> Any:
        row, rank = self.table[index], self.rank
        shape = tuple([row[1 + axis] for axis in range(rank)])
        steps = (
            None if self.is_contiguous else tuple([row[1 + rank + axis] for axis in range(rank)])
        )
        return array_beside(self.table, row[0], self.align, shape, steps, self.dtype)

    def __iter__(self) -> Iterator[Any]:
        for index in range(len(self)):
            yield self[index]
