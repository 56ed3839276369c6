"""Spells Python's names and text in C. All of it is ASCII, which every compiler reads alike."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping

_MODULE_WORDS = ("load", "unload", "failed", "module")  # after the prefix, in module.h.in

# A function's name is two parts and an underscore, so only such names can be taken already.
_RESERVED = re.compile(
    r"""
    # Keywords of C and C++
    (and|not|or|xor)_eq | co_(await|return|yield) | (const|dynamic|reinterpret|static)_cast
    | (static|contract)_assert | thread_local | typeof_unqual | (wchar|char8|char16|char32)_t
    # <stdint.h>, <string.h> and <stdlib.h>
    | (u?int(_least|_fast)?\d+ | u?int(ptr|max) | s?size | ptrdiff | l?l?div | locale | time)_t
    | (U?INT\w* | SIZE | PTRDIFF | WCHAR | WINT | SIG_ATOMIC | RAND)_(MAX|MIN|C|WIDTH)
    | (strtok|strerror|rand|random|qsort)_r | EXIT_(SUCCESS|FAILURE) | (on|quick)_exit
    | aligned_alloc | posix_memalign | explicit_bzero
    # <cuda.h>
    | (CU|CUDA)_[A-Z0-9_]+ | cu[A-Z]\w*_v\d | cuuint(32|64)_t
    # common.h.in, and the guards
    | (PX|PYPTX)_[A-Z0-9_]+ | px_(apart|buffer|c64|c128|code|facts|grid|launch|load|loaded)
    | px_(put|put_array|put_float|put_integer|start|survey)
    """,
    re.VERBOSE,
)


def _short(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)


def spelled_out(name: str) -> str:
    """Each character that C lacks becomes its code point, so different names stay different."""
    return re.sub(r"\W", lambda match: f"u{ord(match[0]):04x}", name, flags=re.ASCII)


def _claim(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def prefix_for(stem: str) -> str:
    """What every name in the header of this file name starts with."""
    prefix = _short(stem)
    if any(_RESERVED.fullmatch(f"{prefix}_{word}") for word in _MODULE_WORDS):
        return f"{prefix}_"
    return prefix


def function_names(prefix: str, counts: Mapping[str, int]) -> dict[tuple[str, int], str]:
    """A name for each kernel and the number of each of its signatures, counted from 1.

    Programs call these, so a function has its usual name unless something else wants that too.
    """
    usual, longer = {}, {}
    for kernel, count in counts.items():
        for number in range(1, count + 1):
            ending = f"_{number}" if number > 1 else ""
            if kernel in _MODULE_WORDS:
                ending += "_"
            usual[kernel, number] = f"{prefix}_{_short(kernel)}{ending}"
            longer[kernel, number] = f"{prefix}_{spelled_out(kernel)}{ending}"
    module_names = [f"{prefix}_{word}" for word in _MODULE_WORDS]
    wishes = Counter([*module_names, *usual.values()])
    taken, names = set(wishes), dict(usual)
    for (kernel, number), name in sorted(
        usual.items()
    ):  # sorted, so order in the file is no matter
        is_own_name = name == f"{prefix}_{kernel}"
        if _RESERVED.fullmatch(name) or (wishes[name] > 1 and not is_own_name):
            names[kernel, number] = _claim(longer[kernel, number], taken)
    return names


def parameter_names(names: Iterable[str]) -> list[str]:
    """Each starts with a letter and ends in an underscore, as no keyword or standard macro does."""
    taken: set[str] = set()
    stems = [spelled_out(name).lstrip("_") for name in names]
    return [_claim(f"{stem}_" if stem[:1].isalpha() else f"arg{stem}_", taken) for stem in stems]


def comment(text: str) -> str:
    """On one line. A space goes into each pair that could end it, nest it or start a trigraph."""
    plain = re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], text)
    inside = re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", plain)
    return f"/* {inside} */"


def string(text: str) -> str:
    """A literal of ASCII text, as a piece for each line. `?` is escaped for fear of trigraphs."""

    def escape(match: re.Match[str]) -> str:
        return f"\\{match[0]}" if match[0].isprintable() else f"\\{ord(match[0]):03o}"

    lines = re.sub(r'["\\?]|[^\t\n -~]', escape, text).removesuffix("\n").split("\n")
    return "\n".join(f'"{line}\\n"' for line in lines)
