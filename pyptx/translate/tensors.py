"""The methods of PyTorch's accessors, which become arrays with as many axes."""

from __future__ import annotations

from pyptx.translate import operands, places
from pyptx.translate.ctype import LONG
from pyptx.translate.places import Element, Part, Place, Variable
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import receiver
from pyptx.translate.values import ATOM, Value, exact


def method(s: Scope, node: Node, callee: Node) -> Place:
    owner = receiver(node)
    if not owner or owner.type.kind != "tensor" or callee.name == "operator=":
        raise Refusal(node, "this use of an accessor is not supported")
    whole = s.language.find_place(s, _uncopied(owner))
    index = exact(operands.value(s, node.arguments[-1]))
    if callee.name == "operator[]" and isinstance(whole, Element):
        return Element(whole.base, (*whole.indices, places.as_index(index)), node.type)
    array = operands.read(s, owner, whole)
    assert isinstance(array, Value)
    if callee.name == "operator[]":
        return Element(array.at(ATOM), (places.as_index(index),), node.type)
    size = Value(f"{array.at(ATOM)}.shape[{index.text}]", LONG, "int", bounds=(0, LONG.bounds[1]))
    return Part(Variable(size), LONG)


def _uncopied(node: Node) -> Node:
    node = node.bare
    is_copy = node.kind == "CALL_EXPR" and node.referenced and node.referenced.kind == "CONSTRUCTOR"
    return _uncopied(node.arguments[0]) if is_copy else node
