"""What the tuner tells of its work: its progress, and how each configuration did."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple


class Result(NamedTuple):
    """The `seconds` that a configuration took; or None, and the `problem` that ruled it out."""

    configuration: dict[str, Any]
    seconds: float | None
    problem: str | None

    def __str__(self) -> str:
        if self.seconds is None:
            return f"{'skipped':>13}  {self.configuration}: {self.problem}"
        return f"{self.seconds * 1e6:10.1f} µs  {self.configuration}"


def fastest_first(results: Sequence[Result]) -> list[Result]:
    return sorted(results, key=lambda x: (x.seconds is None, x.seconds or 0))


class Progress:
    def __init__(self, name: str, total: int, is_shown: bool | None) -> None:
        is_watched = (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self._is_shown = is_watched if is_shown is None else is_shown
        self._prefix, self._total, self._width = f"tuning {name}: ", total, 0
        self._counters = {"compiled": itertools.count(1), "timed": itertools.count(1)}

    def step(self, phase: str) -> None:
        self._show(f"{phase} {next(self._counters[phase])} of {self._total}", "")

    def finish(self, results: Sequence[Result]) -> None:
        best, *_ = results = fastest_first(results)
        if best.seconds is None:
            text = "no configuration works"
        else:
            text = f"{best.configuration} takes {best.seconds * 1e6:.1f} µs"
            if refused := sum(x.seconds is None for x in results):
                text += f"; {refused} did not work"
        self._show(text, "".join(f"\n{x}" for x in results) + "\n")

    def _show(self, text: str, end: str) -> None:
        if self._is_shown:
            self._width = max(self._width, len(text))
            print(f"\r{self._prefix}{text:{self._width}}", end=end, file=sys.stderr, flush=True)
