"""Finds the error that clang had with some code, or with a declaration that the code uses."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pyptx.translate import headers
from pyptx.translate.source import Source
from pyptx.translate.syntax import Node, Refusal

_DECLARATIONS = (
    *("VAR_DECL", "TYPEDEF_DECL", "TYPE_ALIAS_DECL", "STRUCT_DECL", "CLASS_DECL", "UNION_DECL"),
    *("FUNCTION_DECL", "FUNCTION_TEMPLATE", "CLASS_TEMPLATE"),
)
_UNKNOWN = re.compile(r"(?:undeclared identifier|unknown type name|no \w+ named) '(\w+)'")
# Names that no header of the user's would supply.
_OURS = re.compile(
    r"namespace '(std|cuda|cub|cooperative_groups|nvcuda|at'|torch|c10)"
    r"|'(__[a-z]|tex[1-3C]|surf[1-3C]|curand|thrust'|cuda[A-Z])"
    r"|'(erfcinv|erfcx|normcdfinv|[jy][01n]|cyl_bessel_i[01]|i?logb|remquo|scalbln|r?norm4d)f?'"
)


def _is_in(diagnostic: Any, node: Node, end: int = 0) -> bool:
    at = diagnostic.location
    return bool(node.span[0] <= at.offset <= (end or node.span[1]) and str(at.file) == node.file)


def _notes(error: Any) -> str:
    return "\n".join(x.spelling for x in error.children)


class Faults:
    def __init__(self, source: Source) -> None:
        self._source = source

    def _within(self, node: Node, end: int = 0) -> Iterator[Any]:
        return (x for x in self._source.errors if _is_in(x, node, end))

    def _explained(self, error: Any) -> str:
        """With the header that may have declared a name, if clang does not know one."""
        unknown = _UNKNOWN.search(error.spelling)
        missing = [x for x in self._source.missed_headers if not headers.is_standard(x)]
        if unknown and _OURS.search(error.spelling):
            return (
                f"{error.spelling}: the translator does not know this part of CUDA, C++ or PyTorch"
            )
        if not (unknown and missing):
            return str(error.spelling)
        name = unknown[1].lower()
        stems = {x: re.findall(r"[a-z\d]{3,}", x.lower()) for x in missing}
        likely = [x for x in missing if any(name.startswith(stem) for stem in stems[x])]
        named = " or ".join(likely or missing)
        return f"{error.spelling}, which may be in {named}: that was not found, so give it with -I"

    def refusal(self, node: Node, otherwise: str, end: int = 0) -> Refusal:
        """For code that clang gave up on, which may go on after the node, up to `end`."""
        error = next(self._within(node, end), None)
        if error is None:  # it may be in a template that this code made an instance of
            caused = (x for x in self._source.errors if any(_is_in(y, node) for y in x.children))
            cause = next((x for x in caused if "in instantiation" in _notes(x)), None)
            return Refusal(node, self._explained(cause) if cause else otherwise)
        return Refusal(node, self._explained(error), error.location.line)

    @cached_property
    def _broken(self) -> dict[str, Node]:
        """The declarations that have an error, by their names and by the macros that use them."""
        source = self._source
        declared = (x for x in source.top if x.kind in _DECLARATIONS and x.name and x.is_invalid)
        found = {x.name: x for x in declared}
        macros = [(x.name, source.words(x)) for each in source.macros.values() for x in each]
        while new := {
            name: found[min(used)]
            for name, words in macros
            if name not in found and (used := words.keys() & found.keys())
        }:
            found |= new
        return found

    def require_sound(self, node: Node) -> None:
        # Errors of instances come after their template's own, and only the first says what it is.
        error = next(self._within(node), None)
        error = None if error and "in instantiation" in _notes(error) else error
        for other in self._source.errors:  # in a type's template, which this code has named
            uses = [x for x in other.children if _is_in(x, node) and "instantiation" in x.spelling]
            if uses and not error and not re.search("instantiation of .*function", _notes(other)):
                raise Refusal(node, self._explained(other), uses[-1].location.line)
        # clang drops, without a word, a statement that uses a declaration with an error in it.
        if suspects := self._source.words(node).keys() & self._broken.keys() - {node.name}:
            suspects -= {x.name for x in node.walk() if x.kind in ("VAR_DECL", "PARM_DECL")}
        if error and (not suspects or _UNKNOWN.search(error.spelling)):
            raise Refusal(node, self._explained(error), error.location.line)
        if suspects:
            name = min(suspects)
            cause = self.refusal(self._broken[name], "its declaration has an error")
            before = re.split(rf"\b{re.escape(name)}\b", self._source.text(node))[0]
            line = node.cursor.extent.start.line + before.count("\n")
            raise Refusal(node, f"`{name}` cannot be used, because of {cause}", line)
