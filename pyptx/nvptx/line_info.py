"""Python line numbers as LLVM debug metadata, for profilers, debuggers and the sanitizer."""

from __future__ import annotations

import os
import re

from pyptx.errors import Span
from pyptx.llvm.emitter import escape

MODULE_FLAG = '!{i32 2, !"Debug Info Version", i32 3}'


def recorded_path(path: str) -> str:
    """A source file's name in the PTX, where a quote, a backslash or a byte beyond ASCII is `%22`.

    ptxas has no escapes in strings: it refuses such characters, or takes them for separators.
    """
    data = os.fsencode(os.path.abspath(path).replace(os.sep, "/"))
    return re.sub(rb'["\\]|[^ -~]', lambda match: b"%%%02X" % ord(match[0]), data).decode()


class LineTable:
    def __init__(self) -> None:
        self._nodes: dict[object, tuple[str, str]] = {}
        self._function = ""

    def _node(self, key: object, text: str) -> str:
        """Numbers end in 01, to stay clear of the emitter's own."""
        return self._nodes.setdefault(key, (f"!{len(self._nodes) + 1}01", text))[0]

    def _file(self, path: str) -> str:
        return self._node(path, f'!DIFile(filename: "{recorded_path(path)}", directory: "")')

    def start_function(self, name: str, span: Span | None) -> str:
        """What goes at the end of the function's header."""
        file = self._file(span.file if span else "unknown")
        unit = self._node(
            "unit",
            f"distinct !DICompileUnit(language: DW_LANG_C, file: {file}, emissionKind: "
            "DebugDirectivesOnly)",
        )
        fields = (
            f'name: "{escape(name.encode())}", file: {file}, type: !DISubroutineType(types: !{{}})'
        )
        self._function = self._node(
            object(), f"distinct !DISubprogram({fields}, unit: {unit}, spFlags: DISPFlagDefinition)"
        )
        return f" !dbg {self._function}"

    def location(self, span: Span | None) -> str:
        """What goes at the end of an instruction."""
        scope = self._function
        if span:
            text = (
                f"!DILexicalBlockFile(scope: {scope}, file: {self._file(span.file)}, "
                "discriminator: 0)"
            )
            scope = self._node((scope, span.file), text)
        return f", !dbg !DILocation(line: {span.line if span else 0}, scope: {scope})"

    def text(self) -> str:
        nodes = [f"{name} = {text}" for name, text in self._nodes.values()]
        return "\n".join([f"!llvm.dbg.cu = !{{{self._nodes['unit'][0]}}}", *nodes])
