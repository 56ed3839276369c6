"""A dictionary that follows one path through structured control flow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class PathMap(Generic[K, V]):
    """What holds on the path being walked. Entries can be undone back to a mark."""

    def __init__(self, combine: Callable[[V, V], V]) -> None:
        self.entries: dict[K, V] = {}
        self._trail: list[tuple[K, V | None]] = []
        self._combine = combine

    def set(self, key: K, value: V) -> None:
        self._trail.append((key, self.entries.get(key)))
        self.entries[key] = value

    def update(self, entries: dict[K, V]) -> None:
        for key, value in entries.items():
            self.set(key, value)

    def mark(self) -> int:
        return len(self._trail)

    def undo(self, mark: int) -> None:
        while len(self._trail) > mark:
            key, old = self._trail.pop()
            if old is None:
                del self.entries[key]
            else:
                self.entries[key] = old

    def meet(self, others: dict[K, V] | None, mark: int) -> dict[K, V]:
        """What was learnt since `mark` on this path and on the `others` that end where it does."""
        entries = self.entries
        if others is None:
            return {key: entries[key] for key, _ in self._trail[mark:]}
        return {k: self._combine(v, entries[k]) for k, v in others.items() if k in entries}
