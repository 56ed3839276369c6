"""The shapes of arrays, and the items of their initializers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pyptx.translate.ctype import CType
from pyptx.translate.syntax import Node, Refusal


def shape_text(lengths: Sequence[object]) -> str:
    return str(lengths[0]) if len(lengths) == 1 else f"({', '.join(map(str, lengths))})"


def tuple_text(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def leaves(node: Node, type: CType, items: list[Node]) -> Iterator[Node | None]:
    """The initializer of each element of an array, in order; None for a zero."""
    for _ in range(type.length or 0):
        is_braced = bool(items) and items[0].bare.kind == "INIT_LIST_EXPR"
        if type.target.kind == "array":
            yield from leaves(
                node, type.target, list(items.pop(0).bare.operands) if is_braced else items
            )
        elif (
            items
            and type.target.kind == "struct"
            and not is_braced
            and items[0].type != type.target
        ):
            raise Refusal(node, "put braces around each struct")
        else:
            yield items.pop(0) if items else None
