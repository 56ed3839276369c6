"""Rewrites valid PTX that NVIDIA's assembler gets wrong."""

from __future__ import annotations

import re

_REGISTER_BITS = {"rs": 16, "r": 32, "rd": 64}
_STORE = re.compile(r"^\t(st\.\S*\.b(8|16|32)\s+\[[^\]]*\], )(.*);$", re.MULTILINE)
_REGISTER = re.compile(r"%(rs|rd|r)\d+")


def avoid_truncating_stores(ptx: str) -> str:
    """Truncate a register before storing part of it.

    PTX lets `st.b8` take the low bits of a wider register. If a floating-point instruction wrote
    that register, ptxas 13.0 stores the value converted to an integer instead.
    """
    return _STORE.sub(_rewrite, ptx)


def _rewrite(store: re.Match[str]) -> str:
    bits, steps = int(store[2]), list[str]()

    def narrowed(register: re.Match[str]) -> str:
        if (width := _REGISTER_BITS[register[1]]) <= bits:
            return register[0]
        name, size = f"%low{len(steps)}", max(bits, 16)
        steps.append(
            f".reg .b{size} {name}; cvt.u{size}.u{width if width > size else bits} {name}, "
            f"{register[0]};"
        )
        return name

    operands = _REGISTER.sub(narrowed, store[3])
    return f"\t{{ {' '.join(steps)} {store[1]}{operands}; }}" if steps else store[0]
