"""Rewrites valid PTX that NVIDIA's assembler gets wrong."""

from __future__ import annotations

import re

_REGISTER_BITS = {"rs": 16, "r": 32, "rd": 64}
_STORE = re.compile(r"^\t(st\.\S*\.b(8|16|32)\s+\[[^\]]*\], )(.*);$", re.MULTILINE)
_REGISTER = re.compile(r"%(rs|rd|r)\d+")
_NARROW_EXTREMUM = re.compile(r"^\t(min|max)\.([su])16\s+(\S+), (\S+), (\S+);$", re.MULTILINE)
_DECREMENT = re.compile(r"^\tadd\.s\d+\s+(%\w+), (%\w+), -\d+;$", re.MULTILINE)
_BOUND = re.compile(r"setp\.([lg])[te]\.[su]\d+ (%p\d+), (%\w+), -?\d+;")
_BRANCH = re.compile(r"(?:@(!?)(%p\d+) )?bra(?:\.uni)? (\S+);")


def apply(ptx: str) -> str:
    return _keep_countdowns_rolled(_widen_extrema(_avoid_truncating_stores(ptx)))


def _avoid_truncating_stores(ptx: str) -> str:
    """Truncate a register before storing part of it.

    PTX lets `st.b8` take the low bits of a wider register. If a floating-point instruction wrote
    that register, ptxas 13.0 stores the value converted to an integer instead.
    """
    return _STORE.sub(_rewrite, ptx)


def _rewrite(store: re.Match[str]) -> str:
    bits = int(store[2])
    steps: list[str] = []

    def narrowed(register: re.Match[str]) -> str:
        if (width := _REGISTER_BITS[register[1]]) <= bits:
            return register[0]
        name = f"%low{len(steps)}"
        size = max(bits, _REGISTER_BITS["rs"])  # there is no narrower register
        steps.append(
            f".reg .b{size} {name}; cvt.u{size}.u{width if width > size else bits} {name}, "
            f"{register[0]};"
        )
        return name

    operands = _REGISTER.sub(narrowed, store[3])
    return f"\t{{ {' '.join(steps)} {store[1]}{operands}; }}" if steps else store[0]


def _widen_extrema(ptx: str) -> str:
    """For sm_90, ptxas 13.0 wrongly merges a 16-bit `min` or `max` with a test of its result."""
    steps = (
        r".reg .b32 %wide<2>; cvt.\g<2>32.\g<2>16 %wide0, \4; cvt.\g<2>32.\g<2>16 %wide1, \5; "
        r"\1.\g<2>32 %wide0, %wide0, %wide1; cvt.u16.u32 \3, %wide0;"
    )
    return _NARROW_EXTREMUM.sub(rf"\t{{ {steps} }}", ptx)


def _keep_countdowns_rolled(ptx: str) -> str:
    """Forbid unrolling if a loop goes on while a falling counter is below a constant.

    ptxas 13.0 unrolls such a loop as if it went on while the counter is above. LLVM makes them of
    `0 <= i < n`, with an unsigned test.
    """
    for function in ptx.split("\n}\n"):
        for new, old in _DECREMENT.findall(function):
            is_counter = new == old or f"\t{old}, {new};" in function
            if is_counter and _goes_on_while_below(function, {new, old}):
                return re.sub(r"\.address_size \d+", r'\g<0>\n.pragma "nounroll";', ptx, count=1)
    return ptx


def _goes_on_while_below(function: str, counter: set[str]) -> bool:
    """`counter` has the one or two registers that hold it."""
    either = "|".join(counter)
    if not re.search(rf"setp\.[lg][te]\.\w+\s+%p\d+, ({either}), -?\d+;", function):
        return False
    lines = [" ".join(line.partition("//")[0].split()) for line in function.splitlines()]
    labels = {line[:-1]: i for i, line in enumerate(lines) if line.endswith(":")}
    sets_it = re.compile(rf"\S+ ({either}), (?!({either})\b)")

    def comes_round(start: int, goal: int) -> bool:
        """Without the counter's being set anew, as it is before each run of the loop."""
        seen = set()
        pending = [start]
        while pending and (at := pending.pop()) != goal:
            if at not in seen and at < len(lines) and not sets_it.match(lines[at]):
                seen.add(at)
                jump = _BRANCH.fullmatch(lines[at])
                if jump and jump[3] in labels:  # one inside inline PTX is not listed
                    pending.append(labels[jump[3]])
                always_jumps = jump and not jump[2]
                if lines[at] != "ret;" and not always_jumps:
                    pending.append(at + 1)
        return at == goal

    tests = {x[2]: x[1] for x in map(_BOUND.fullmatch, lines) if x and x[3] in counter}
    for i, line in enumerate(lines):
        if (jump := _BRANCH.fullmatch(line)) and jump[2] in tests and jump[3] in labels:
            is_taken_below = (tests[jump[2]] == "l") != bool(jump[1])
            taken, not_taken = labels[jump[3]], i + 1
            below, above = (taken, not_taken) if is_taken_below else (not_taken, taken)
            if comes_round(below, i) and not comes_round(above, i):
                return True
    return False
