"""Says which tiles take more registers or shared memory than there is."""

from __future__ import annotations

from collections.abc import Iterable

from pyptx.errors import CompileError, Span
from pyptx.frontend.core.context import Context
from pyptx.frontend.tiles.choices import Choices
from pyptx.frontend.tiles.staging import NoRoom
from pyptx.frontend.tiles.survey import Survey, words_for
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles

_MAX_SLOTS = 512  # of one tile for one thread, on any device: each is a line of code
_REGISTERS, _MAX_REGISTERS = 1 << 16, 255  # of a block, and of a thread
_SHOWN = 6


def _listed(takers: Iterable[tuple[int, str, Span | None]]) -> str:
    largest = sorted(takers, key=lambda x: -x[0])[:_SHOWN]
    lines = [
        f"{n} for {what}" + (f" from line {span.line}" if span else "") for n, what, span in largest
    ]
    return "".join(f"\n  {line}" for line in lines)


def check_registers(cx: Context, survey: Survey, choices: Choices, threads: int) -> None:
    """Only tiles that outlast a step across threads count: others are used as they are made."""
    held = {x: y for x, y in choices.layouts.items() if x not in choices.formats}
    for tile, layout in held.items():
        if len(layout.slots) > _MAX_SLOTS:
            raise CompileError(
                f"each of {threads} threads would hold {len(layout.slots)} elements of this tile; "
                f"the limit is {_MAX_SLOTS}",
                "use a smaller tile and a loop, or more threads",
                survey.maker[tile].span,
            )
    if not cx.target.has_ptx:
        return
    limit = min(cx.options.max_registers or _MAX_REGISTERS, _REGISTERS // threads)
    lives = {
        x: (survey.position[survey.maker[x]], _last_need(survey, x))
        for x in held
        if survey.maker[x].spec is not tiles.VIEW and not _is_only_a_factor(survey, x)
    }
    for op in survey.all_of(tiles.REDUCE, tiles.SCAN, tiles.PRODUCT, ops.LOOP):
        at = survey.position[op]
        live = [x for x, (first, last) in lives.items() if first <= at < last]
        words = {x: words_for(tiles.type_of(x), len(held[x].slots)) for x in live}
        if (total := sum(words.values())) > limit:
            takers = _listed((n, str(x.type), survey.maker[x].span) for x, n in words.items())
            raise CompileError(
                f"the tiles here need {total} registers in each of {threads} threads, and there "
                f"are {limit}:{takers}",
                "use smaller tiles, or more threads",
                op.span,
            )


def _last_need(survey: Survey, tile: ir.Value) -> int:
    """What goes round a loop gives its registers to the next turn's value, once it is read."""
    maker = survey.maker[tile]
    if maker.spec is not ops.LOOP:
        return survey.last_use(tile)
    reads = [survey.position[x] for x in survey.readers(tile) if maker in survey.loops[x]]
    return max(reads, default=0)


def _is_only_a_factor(survey: Survey, tile: ir.Value) -> bool:
    return all(x.spec is tiles.PRODUCT and tile not in x.args[2:] for x in survey.readers(tile))


def shared_memory_error(full: NoRoom, room: int) -> CompileError:
    allocations = full.allocations
    takers = _listed((x.end - x.start, x.what, x.span) for x in allocations)
    return CompileError(
        f"the tiles here need {max(x.end for x in allocations)} bytes of shared memory, and there "
        f"are {room}:{takers}",
        "use smaller tiles, or fewer `stages`",
        allocations[-1].span,
    )
