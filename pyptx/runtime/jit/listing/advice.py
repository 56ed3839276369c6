"""Says why a kernel may be slow, from its IR, its PTX and what the assembler made of that."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pyptx.compiler import Job, Program
from pyptx.driver import tools
from pyptx.runtime.jit.listing.lines import Lines, ptx_lines, sass_lines
from pyptx.runtime.jit.listing.render import Place, label

_PLACES_SHOWN = 4
_HARMLESS_SPILL_BYTES = 16  # ptxas spills that little by choice, to fit more warps
_WORDS = {
    "f64": (
        "64-bit float arithmetic, though no argument is f64",
        "`int / int`, np.float64 and arithmetic among Python floats are f64, so convert with "
        "px.f32, or compute it once on the host",
    ),
    "uncoalesced": (
        "uncoalesced access, as neighbouring threads are far apart in memory",
        "let the thread's x index run along the axis whose elements are adjacent",
    ),
    "narrow": (
        "narrow access, of only 1 or 2 bytes for each thread",
        "move several elements at once, with px.load and px.store or with tiles of aligned arrays",
    ),
    "local": ("local memory, which is slow", "index px.local arrays only by constants"),
    "division": ("64-bit integer division, which is slow", "use px.u32 or px.assume"),
    "spills": (
        "registers spill to memory",
        "hold fewer values at once, as with smaller tiles, or relax the launch bounds",
    ),
    "wgmma": (
        "ptxas makes each wgmma wait for the one before",
        "between a wgmma and its wait, make no call and leave its accumulator alone; if a loop "
        "waits with `pending`, px.assume that it has at least one turn",
    ),
}
_IN_PTX = {"local": r"\b(ld|st)\.local\b", "division": r"\b(div|rem)\.[su]64\b"}


class Advice(NamedTuple):
    """One reason why a kernel may be slow. `str()` gives it as a line of text.

    `kind` is "f64", "uncoalesced", "narrow", "local", "division", "spills" or "wgmma".
    """

    kind: str
    file: str
    line: int
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{label((self.file, self.line))}: {self.problem}; {self.remedy}"


def advice_for(
    job: Job, program: Program, built: tools.Assembly | None, driver_spills: int = 0
) -> list[Advice]:
    """`program` has line numbers. Without ptxas nothing is `built`, but a driver counts spills."""
    files, code = dict(program.source_files), job.roots[0].__code__
    ptx = ptx_lines(program.binary.texts["ptx"], files)
    found = [
        (kind, span and (span.file, span.line))
        for kind, span in program.slow_ops
        if kind != "f64" or not _takes_doubles(job)
    ]
    found += [(kind, place) for kind, text in _IN_PTX.items() for place in _places(ptx, text)]
    if (built.spill_bytes if built else driver_spills) > _HARMLESS_SPILL_BYTES:
        can_look = built and tools.find("nvdisasm")
        sass = sass_lines(tools.disassemble(built.cubin), files) if built and can_look else []
        found.append(("spills", _most_spills(sass, ptx)))

    def advice(kind: str, place: Place, reason: str = "") -> Advice:
        file, line = place or (code.co_filename, code.co_firstlineno)
        problem, remedy = _WORDS[kind]
        return Advice(kind, file, line, problem + reason, remedy)

    given = {advice(kind, place) for kind, place in found}
    for note in built.notes if built else ():
        if why := re.search(r"serialized (due to .*?)( (in|for) (the )?function|$)", note):
            first = next(_places(ptx, r"wgmma\.mma_async"), None)
            given.add(advice("wgmma", first, f", {why[1]}"))
    return sorted(given, key=lambda x: (x.file, x.line, x.kind))


def _places(lines: Lines, pattern: str) -> Iterator[tuple[str, int]]:
    return (place for text, place in lines if place and re.search(pattern, text))


def _most_spills(sass: Lines, ptx: Lines) -> Place:
    """Stores to the stack that the PTX did not ask for are spills."""
    asked = set(_places(ptx, _IN_PTX["local"]))
    counts = Counter(place for place in _places(sass, r"\bSTL\b") if place not in asked)
    return max(counts, key=counts.__getitem__, default=None)


def _takes_doubles(job: Job) -> bool:
    return re.search(r"px\.(f64|c128)(?!, weak=True)", repr(job.signature)) is not None


def as_warnings(advice: list[Advice]) -> list[str]:
    """One line for each problem, with the first few places that have it."""
    places: dict[str, list[str]] = {}
    for each in advice:
        places.setdefault(f"{each.problem}; {each.remedy}", []).append(label(each[1:3]))
    return [
        f"{', '.join(labels[:_PLACES_SHOWN])}{', ...' * (len(labels) > _PLACES_SHOWN)}: {text}"
        for text, labels in places.items()
    ]
