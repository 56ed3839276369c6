"""Which of a template's numbers an instance's translation is right for, whatever their values.

clang types only instances. In one, a mention of a number either becomes its name in Python, or
has had some other effect, as in `Tile<N>` or `sizeof(row)`. The translation is then pinned to the
value that the instance has.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from pyptx.translate.source import Source
from pyptx.translate.syntax import Node
from pyptx.translate.values import Value

# Stands for the arm of an `if constexpr` that an instance lacks. Another instance may supply it.
_HOLE = 'assert px.static(False), "translate again with an --instance that has this {}"'
HOLE = re.compile(re.escape(_HOLE).replace(r"\{\}", "(.*)"))
# Types of variables whose value, or whose size, can be used where C++ needs a constant.
_DERIVED = re.compile(r"\bconst\b|\bauto\b|\[")
IF_CONSTEXPR = re.compile(r"\bif\s+constexpr\b(.*)")
EMPTY = ("COMPOUND_STMT", "NULL_STMT")  # what clang leaves in place of such an arm


@dataclass(frozen=True)
class _Mention:
    parameters: frozenset[str]  # that its value depends on
    is_direct: bool


def parameters_of(template: Node) -> list[Node]:
    return [x for x in template.children if re.fullmatch(r"TEMPLATE_.*_PARAMETER", x.kind)]


def _filled_parts(statement: Node) -> int:
    return sum(bool(x.children) or x.kind not in EMPTY for x in statement.children)


class Generics:
    def __init__(self, source: Source, function: Node) -> None:
        self.values: dict[str, Value] = {}  # of the numbers that Python is given, by their C names
        self.written: set[int] = set()  # the mentions that have become names, by their position
        self._pinned: set[str] = set()
        self._mentions: dict[int, _Mention] = {}
        self._ifs: dict[int, Node] = {}
        pattern = function.pattern
        self.has_holes = False  # if so, a variable may change in code that this instance lacks
        if pattern is not function:
            self._read(pattern)
            ifs = (x for x in function.walk() if x.kind == "IF_STMT")
            self.has_holes = bool(IF_CONSTEXPR.search(source.text(pattern))) or any(
                _filled_parts(x) != _filled_parts(self.written_if(x)) for x in ifs
            )

    def _read(self, pattern: Node) -> None:
        sources = {x.position: frozenset([x.name]) for x in parameters_of(pattern)}

        def note(node: Node) -> frozenset[str]:
            found = frozenset().union(*map(note, node.children))
            target = node.referenced if node.kind == "DECL_REF_EXPR" else None
            if target and (own := sources.get(target.position)):
                is_direct = target.kind.endswith("_PARAMETER")
                self._mentions[node.position] = _Mention(own, is_direct)
                return found | own
            if node.kind in ("VAR_DECL", "PARM_DECL") and _DERIVED.search(
                node.cursor.type.spelling
            ):
                sources[node.position] = found
            if node.kind == "IF_STMT":
                self._ifs[node.position] = node
            return found

        note(pattern)

    def name(self, node: Node) -> str:
        """Of the parameter that was written where the node is, if one was."""
        found = self._mentions.get(node.position)
        return min(found.parameters) if found and found.is_direct else ""

    def mention(self, node: Node) -> Value | None:
        """Notes that it is translated. For a parameter that Python is given, gives its name."""
        self.written.add(node.position)
        return self.values.get(self.name(node))

    def depends(self, node: Node) -> list[str]:
        """The numbers that it depends on, by their names in Python."""
        found = (self._mentions.get(x.position) for x in node.walk() if x.kind == "DECL_REF_EXPR")
        names = {name for x in found if x for name in x.parameters}
        return [x.text for name, x in self.values.items() if name in names]

    def hole(self, test: Node) -> str:
        return _HOLE.format(", ".join(self.depends(test)))

    def excuse(self, node: Node) -> None:
        """For code that has no effect on the translation."""
        self.written |= {x.position for x in node.walk() if x.kind == "DECL_REF_EXPR"}

    def written_if(self, node: Node) -> Node:
        """The `if` in the template, which has both arms."""
        return self._ifs.get(node.position, node)

    def pin_all(self) -> None:
        self._pinned |= self.values.keys()

    def free(self) -> set[str]:
        """The numbers that are not pinned, by their names in Python."""
        others = (x for position, x in self._mentions.items() if position not in self.written)
        pinned = self._pinned.union(*(x.parameters for x in others))
        return {x.text for name, x in self.values.items() if name not in pinned}
