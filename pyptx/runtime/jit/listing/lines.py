"""Reads the source line of each instruction back from a stage's text."""

from __future__ import annotations

import re

from pyptx.runtime.jit.listing.render import Place

Lines = list[tuple[str, Place]]
Files = dict[str, str]  # the path of each source file, by the name that the code records


def _place(files: Files, recorded: str, line: str) -> Place:
    return files.get(recorded, recorded), int(line)


def llvm_lines(text: str, files: Files) -> Lines:
    nodes = dict(re.findall(r"^(!\d+) = (.*)$", text, re.MULTILINE))

    def place(node: str) -> Place:
        if not (found := re.search(r"line: ([1-9]\d*).*?scope: (!\d+)", nodes.get(node, ""))):
            return None
        file = re.search(r"file: (!\d+)", nodes[found[2]])
        return _place(files, nodes[file[1]].split('"')[1], found[1]) if file else None

    lines: Lines = []
    for line in text.splitlines():
        if line and not line.startswith(("!", ";", "attributes", "source_filename")):
            node = re.search(r",? !dbg (!\d+)", line)
            lines.append((line.replace(node[0], ""), place(node[1])) if node else (line, None))
    return lines


def ptx_lines(text: str, files: Files) -> Lines:
    numbered = dict(re.findall(r'^\s*\.file\s+(\d+) "(.*)"', text, re.MULTILINE))
    lines: Lines = []
    place: Place = None
    for line in text.partition("\t.section\t.debug")[0].splitlines():
        if found := re.match(r"\s*\.loc\s+(\d+) (\d+)", line):
            place = _place(files, numbered[found[1]], found[2]) if int(found[2]) else place
        elif not re.match(r"\s*($|//|\.file|\$L__(tmp|func))", line):
            lines.append((re.sub(r"\s*//.*", "", line).expandtabs(4), place))
    return lines


def sass_lines(text: str, files: Files) -> Lines:
    lines: Lines = []
    place: Place = None
    for line in text.splitlines():
        if found := re.match(r'\s*//## File "(.*?)", line (\d+)', line):
            place = _place(files, found[1], found[2])
        elif found := re.match(r"\s*/\*[0-9a-f]+\*/\s+(?!NOP|\s)(.*?)\s*;", line):
            lines.append((f"    {found[1]}", place))
        elif re.fullmatch(r"\.L_\w+:", line):
            lines.append((line, place))
    return lines
