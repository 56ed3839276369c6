"""The hint that LLVM can follow, for a loop that should be unrolled."""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.nodes import Op


def sure_hint(loop: Op) -> int | str | None:
    """With a second way out, LLVM may lose sight of the number of turns, and print a warning."""
    hint: int | str | None = loop.attrs.get("unroll")
    if hint != "full":
        return hint
    inside = set(loop.regions[0].walk())
    ways_out = [x for x in inside if x.spec is ops.EXIT and x.target not in inside]
    may_end_early = len(ways_out) > 1 or any(x.spec is ops.RETURN for x in inside)
    return max(int(loop.attrs["copies"]), 1) if may_end_early else hint
