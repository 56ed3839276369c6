"""Makes every value that is used after its construct leave it as one of the construct's results.

Scope follows dominance, so a loop's counter may be read after the loop. Threads that run together
leave a loop at different turns, and each must take its own value along.
"""

from __future__ import annotations

from collections import defaultdict

from pyptx.ir import ops
from pyptx.ir.nodes import Function, Op, Region, Value

Path = tuple[Op, ...]  # the constructs around an op, from the outermost


def close_scopes(function: Function) -> None:
    _Closer().close(function.body, ())


class _Closer:
    def __init__(self) -> None:
        self._homes: dict[Value, Path] = {}
        self._exits: defaultdict[Op, list[tuple[Op, Path]]] = defaultdict(list)
        self._results: dict[tuple[Op, Value], Value] = {}

    def close(self, region: Region, path: Path) -> None:
        self._homes.update(dict.fromkeys(region.params, path))
        for op in region.ops:
            op.args = [self._seen_from(path, arg) for arg in op.args]
            if op.spec is ops.EXIT:
                self._exits[op.target].append((op, path))
            for inner in op.regions:
                self.close(inner, (*path, op))
            self._homes.update(dict.fromkeys(op.results, path))

    def _seen_from(self, path: Path, value: Value) -> Value:
        home = self._homes.get(value, ())
        if home == path[: len(home)]:
            return value
        construct = next(op for op in home if op not in path)
        if (construct, value) not in self._results:
            result = self._results[construct, value] = Value(value.type)
            self._homes[result] = home[: home.index(construct)]
            construct.results.append(result)
            for jump, place in self._exits[construct]:
                jump.args.append(self._seen_from(place, value))
        return self._results[construct, value]
