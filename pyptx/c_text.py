"""The text of a user's CUDA C++ or PTX. No encoding is guessed, and no byte is dropped."""

from __future__ import annotations

import codecs
import re

from pyptx.errors import CompileError, Span

# Group 1 is a comment. The rest are the literals in which `//` starts none.
LEXEME = r"""
    ( //(?:[^\n\\]|\\.)* | /\*.*?\*/ )
    | \b(?:u8|[uUL])?R"(?P<fence>[^\s()\\]*)\(.*?\)(?P=fence)"
    | "(?:[^"\\\n]|\\.)*"
    | \b\d[\w']*
    | '(?:[^'\\\n]|\\.)*'
"""
LEXEME_FLAGS = re.DOTALL | re.VERBOSE
_UNDECODED = "[\udc80-\udcff]"  # what "surrogateescape" makes of a byte
_NOT_TEXT = "[\0\ud800-\udfff]"
_HINT = "save it as UTF-8"


def decode(data: bytes, name: str) -> str:
    """UTF-8, or UTF-16 if a byte order mark says so. `name` is the file's, for errors."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8", "surrogateescape")
    except UnicodeDecodeError as error:
        raise CompileError(f"cannot decode {name}: {error}", _HINT) from None
    return tidy(text, name)


def tidy(text: str, name: str) -> str:
    """The text with plain line ends and no marks around it, or an error where it is not text.

    A comment means nothing to a compiler, so it may hold bytes of any encoding. They are spelled
    as `\\xe9`.
    """
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff").rstrip("\0\x1a"))
    if re.search(_UNDECODED, text):
        text = re.sub(LEXEME, _spell_bytes_in_comment, text, flags=LEXEME_FLAGS)
    if found := re.search(_NOT_TEXT, text):
        raise _not_text(text, found.start(), name)
    return text


def _spelled(text: str) -> str:
    return re.sub(_UNDECODED, lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", text)


def _spell_bytes_in_comment(lexeme: re.Match[str]) -> str:
    # In Shift JIS or GBK, the backslash that seems to continue a comment may be half a character.
    is_continued = lexeme[0].startswith("//") and re.search(rf"{_UNDECODED}\\\n", lexeme[0])
    return _spelled(lexeme[0]) if lexeme[1] and not is_continued else lexeme[0]


def _not_text(text: str, position: int, name: str) -> CompileError:
    start = text.rfind("\n", 0, position) + 1
    shown = _spelled(text[start:].partition("\n")[0])
    column, number = position - start, text.count("\n", 0, position) + 1
    # The line is left out if it would put the bytes of a binary file on the terminal.
    span = Span(name, number, column, column + 1, shown if shown.expandtabs().isprintable() else "")
    return CompileError("this is not UTF-8 text", _HINT, span)
