"""A listing as plain text, for a terminal, and as HTML."""

from __future__ import annotations

import html
import itertools
import linecache
import os
from collections.abc import Iterator
from typing import Any

Place = tuple[str, int] | None  # a file and a line
_LEXERS = {"ir": "llvm", "llvm": "llvm", "ptx": "ptx", "sass": "ptx", "wgsl": "wgsl"}


def _highlight(text: str, language: str, formatter: str, **options: Any) -> str:
    from pygments import format as join
    from pygments import formatters, lexers, token

    tokens = lexers.get_lexer_by_name(language, stripnl=False).get_tokens(text)
    plain = ((token.Text if kind is token.Error else kind, part) for kind, part in tokens)
    return str(join(plain, formatters.get_formatter_by_name(formatter, **options))).removesuffix(
        "\n"
    )


def label(place: tuple[str, int]) -> str:
    """A file's name may hold line ends, a terminal's codes, or bytes that are no characters."""
    name = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in os.path.basename(place[0]))
    return f"{name}:{place[1]}"


class Listing:
    """`str()` gives it as text. `summary` and `warnings` have the lines at its end."""

    def __init__(
        self, stage: str, lines: list[tuple[str, Place]], summary: list[str], warnings: list[str]
    ) -> None:
        self._language, self._lines = _LEXERS[stage], lines
        self.summary, self.warnings = summary, warnings

    def _groups(self) -> Iterator[tuple[str, str, str]]:
        """A source line's label and text, and the code that follows from it."""
        current, placed = None, []
        for text, place in self._lines:
            current = place or current
            placed.append((text, current))
        for place, rows in itertools.groupby(placed, lambda row: row[1]):
            source = (label(place), linecache.getline(*place).strip()) if place else ("", "")
            yield *source, "\n".join(text for text, _ in rows)

    def _text(self, in_colour: bool) -> str:
        def paint(text: str, language: str) -> str:
            return _highlight(text, language, "terminal") if in_colour else text

        def mark(text: str, code: int) -> str:
            return f"\x1b[{code}m{text}\x1b[0m" if in_colour else text

        parts = []
        for name, source, code in self._groups():
            if name:
                parts.append(f"{mark(f'# {name}', 7)}  {paint(source, 'python')}")
            parts.append(paint(code, self._language))
        warnings = [f"{mark('warning:', 33)} {text}" for text in self.warnings]
        return "\n".join([*parts, "", *self.summary, *warnings])

    def __str__(self) -> str:
        return self._text(in_colour=False)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def cell(text: str, language: str) -> str:
            code = _highlight(text, language, "html", nowrap=True, noclasses=True)
            style = "text-align:left;vertical-align:top"
            return f'<td style="{style}"><pre style="margin:0">{code}</pre></td>'

        rows = "".join(
            f'<tr><td style="vertical-align:top">{html.escape(name)}</td>'
            f"{cell(source, 'python')}{cell(code, self._language)}</tr>"
            for name, source, code in self._groups()
        )
        notes = [*map(html.escape, self.summary)]
        notes += [f"<b>warning:</b> {html.escape(text)}" for text in self.warnings]
        table = f'<div style="max-height:40em;overflow:auto"><table>{rows}</table></div>'
        return f"<p>{'<br>'.join(notes)}</p>{table}"


def text_of(listing: Listing, in_colour: bool) -> str:
    return listing._text(in_colour)
