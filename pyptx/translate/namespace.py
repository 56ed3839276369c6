"""The names at the top of a translated module."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Hashable

from pyptx.translate import helpers
from pyptx.translate.faults import Faults
from pyptx.translate.source import Source
from pyptx.translate.syntax import Node

RESERVED = {
    *keyword.kwlist,
    *"px np math NamedTuple l I O _ self abs int bool len max min print range tuple chr".split(),
    *"type isinstance".split(),
    *re.findall(r"^def (\w+)", helpers.SOURCE, re.M),
}


def identifier(name: str) -> str:
    name = unicodedata.normalize("NFKC", name)  # else Python could take two names for one
    name = re.sub(r"\W+", "_", name) or "unnamed"
    return f"{name}_" if name in RESERVED else name


class Namespace:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.faults = Faults(source)
        self.local_names: set[str] = set()  # of any function
        self.definitions: dict[str, tuple[Node, list[str]]] = {}  # of constants and structs
        self.global_names = {identifier(x.name) for x in source.top if x.name and is_global(x)}
        self._names: dict[Hashable, str] = {}

    def global_name(self, node: Node, wanted: str = "") -> str:
        return self.name_for(node.key, wanted or node.name)

    def name_for(self, key: Hashable, wanted: str) -> str:
        if key not in self._names:
            stem = name = identifier(wanted)
            count = 1
            while name in self._names.values() or name in self.local_names:
                count += 1
                name = f"{stem}_{count}"
            self._names[key] = name
            self.global_names.add(name)
        return self._names[key]


def is_global(node: Node) -> bool:
    return node.kind.endswith(("_DECL", "_TEMPLATE", "METHOD", "CONSTRUCTOR", "MACRO_DEFINITION"))
