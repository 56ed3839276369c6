"""Inline PTX."""

from __future__ import annotations

from typing import Any

from pyptx.lang.primitive import primitive


@primitive
def asm(text: str, *args: Any, returns: Any = None, pure: bool = False) -> Any:
    """Insert PTX. `$0`, `$1`, ... name the results and then the arguments; `$$` is a dollar sign.

    `returns` is a type or a tuple of types. Constant arguments become immediates. The text may
    touch memory and stays where it is, unless it is `pure`. `${:uid}` makes a label unique.
    """


@primitive
def inout(value: Any) -> Any:
    """An `asm` argument that the text also writes. Its new value follows the other results.

    A tuple or a list stands for each of its items.
    """
