"""How a function uses its variables, which decides what each becomes in Python."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from weakref import WeakKeyDictionary

from pyptx.translate.ctype import CType
from pyptx.translate.structs import has_pointers, is_overlaid
from pyptx.translate.syntax import Node

THIS = "this"
STEPS = ("x++", "x--", "++x", "--x")
Slot = int | None  # the number of a parameter, or None for `this`
_ADDRESSED: WeakKeyDictionary[Node, set[Slot]] = WeakKeyDictionary()


def root(node: Node) -> Hashable | None:
    """The variable that an lvalue is part of; None if a pointer leads to it."""
    node = node.bare
    if node.kind == "DECL_REF_EXPR":
        return node.referenced.key if node.referenced else None
    if node.is_reference_cast:
        return root(node.operands[-1])
    inner = node.operands[0].bare if node.operands else None
    if node.kind == "MEMBER_REF_EXPR" or (node.operator == "*" and node.kind == "UNARY_OPERATOR"):
        if inner is None or inner.kind == "CXX_THIS_EXPR":
            return THIS
        return root(inner) if inner.type.kind == "struct" else None
    if node.kind == "ARRAY_SUBSCRIPT_EXPR" and inner and inner.type.kind == "array":
        return None if _is_declared_as_array(inner) else root(inner)
    return None


def _is_declared_as_array(node: Node) -> bool:
    """As a parameter may be, which is a pointer all the same."""
    target = node.referenced if node.kind == "DECL_REF_EXPR" else None
    return bool(target and target.kind == "PARM_DECL" and target.type.kind == "array")


def is_assignment(node: Node) -> bool:
    """A struct's own `operator=` counts too."""
    if node.kind == "CALL_EXPR":
        callee = node.referenced
        return bool(callee and node.name == "operator=" and callee.cursor.is_default_method())
    return node.operator == "=" or node.kind == "COMPOUND_ASSIGNMENT_OPERATOR"


def sides(node: Node) -> list[Node]:
    return node.arguments if node.kind == "CALL_EXPR" else node.operands


def receiver(call: Node) -> Node | None:
    """The object of a method's call; the callee itself if that is `this`."""
    callee = call.referenced
    first = call.operands[0].bare if call.operands else None
    if not (first and callee and callee.kind in ("CXX_METHOD", "CONVERSION_FUNCTION")):
        return None
    if callee.cursor.is_static_method():
        return None
    if len(call.arguments) > len(callee.arguments):
        return call.arguments[0]
    return first.operands[0] if first.operands else first


def roots(node: Node) -> set[Hashable | None]:
    """The variables that an lvalue may be part of, through choices, commas and assignments."""
    node = node.bare
    if node.kind == "CONDITIONAL_OPERATOR":
        return roots(node.operands[1]) | roots(node.operands[2])
    if node.operator == ",":
        return roots(node.operands[1])
    if gives_its_target(node):
        return roots(sides(node)[0])
    if node.kind == "MEMBER_REF_EXPR" and node.operands and node.operands[0].type.kind == "struct":
        return roots(node.operands[0])
    return {root(node)}


def gives_its_target(node: Node) -> bool:
    """Whether it is an lvalue for what it has changed, as `x = y` and `++x` are."""
    return is_assignment(node) or node.operator in ("++x", "--x")


def referent(function: Node, slot: Slot) -> CType | None:
    """The type of what `this` or a reference parameter stands for, if a copy could serve."""
    if slot is None:
        is_method = function.kind in ("CXX_METHOD", "CONVERSION_FUNCTION")
        type = function.parent.type if is_method and function.parent else None
    else:
        declared = function.arguments[slot].type
        type = declared.target if declared.kind == "reference" else None
    return None if not type or type.is_opaque or type.kind == "array" else type


def by_reference(function: Node, slot: Slot) -> bool:
    """Whether every call must pass an address. Else a copy may do, as `aliasing` decides."""
    if not (type := referent(function, slot)):
        return False
    is_changeable = slot is not None and not type.is_const
    if type.is_volatile or (is_changeable and (type.kind == "pointer" or not has_pointers(type))):
        return True
    return bool(function.definition and slot in _addressed(function.definition))


def _addressed(function: Node) -> set[Slot]:
    """Those that it changes, or needs the address of."""
    if function not in _ADDRESSED:
        keys: dict[Slot, Hashable] = {None: THIS}
        keys.update(enumerate(x.key for x in function.arguments))
        types = {slot: type for slot in keys if (type := referent(function, slot))}
        storable = {slot for slot, type in types.items() if not has_pointers(type)}
        _ADDRESSED[function] = storable  # the safe answer for a call of itself
        if types:
            usage = Usage(function)
            _ADDRESSED[function] = {
                slot
                for slot in types
                if keys[slot] in usage.assigned or (keys[slot] in usage.boxed and slot in storable)
            }
    return _ADDRESSED[function]


class Usage:
    """Of the variables in a function, or in part of one."""

    def __init__(self, node: Node) -> None:
        self.assigned: defaultdict[Hashable, list[Node]] = defaultdict(list)
        self.boxed: set[Hashable] = set()  # whose address is taken, so that they need memory
        self.mentions: Counter[Hashable] = Counter()
        self.declared: set[Hashable] = set()
        self.writes_memory = False
        self.tests_pointers = False  # so they may be null
        self._entered: set[Node] = set()  # arrays, and `this`, of which only a part is used
        is_function = node.kind.endswith(("FUNCTION_DECL", "METHOD", "_FUNCTION"))
        self._returns_reference = is_function and node.result.kind == "reference"
        for inner in node.walk():
            self._note(inner)

    def _note(self, node: Node) -> None:
        if node.kind in ("VAR_DECL", "PARM_DECL") and node.type.kind != "reference":
            self.declared.add(node.key)
        if node.type.kind == "bool" and any(x.type.kind == "pointer" for x in node.operands):
            self.tests_pointers |= node.kind != "CALL_EXPR"
        if node.kind == "MEMBER_REF_EXPR" and node.referenced and _is_in_union(node.referenced):
            self.boxed |= roots(node)
        is_part = node.kind in ("MEMBER_REF_EXPR", "ARRAY_SUBSCRIPT_EXPR")
        if is_part and node.type.kind == "array" and node not in self._entered:
            self.boxed |= roots(node)
        if node.operands and (is_part or (node.kind == "UNARY_OPERATOR" and node.operator == "*")):
            inner = node.operands[0].bare
            if node.kind == "ARRAY_SUBSCRIPT_EXPR" or inner.kind == "CXX_THIS_EXPR":
                self._entered.add(inner)
        if node.kind == "DECL_REF_EXPR" and node.referenced:
            self.mentions[node.referenced.key] += 1
        elif is_assignment(node) or node.operator in STEPS:
            self._note_assignment(node, sides(node)[0])
        elif node.kind == "UNARY_OPERATOR" and node.operator == "&":
            self.boxed |= roots(node.operands[0])
        elif node.kind == "CXX_THIS_EXPR" and node not in self._entered:
            self.boxed.add(THIS)
        elif node.kind == "RETURN_STMT" and node.operands and self._returns_reference:
            self.boxed |= roots(node.operands[0])
        elif node.kind == "VAR_DECL" and node.type.kind == "reference" and node.initializer:
            self.boxed |= roots(node.initializer)
        elif node.is_reference_cast and node.type != node.operands[-1].type:
            self.boxed.add(root(node))
        elif node.kind == "CXX_FOR_RANGE_STMT":
            self.boxed.add(root(node.children[-2]))
            self.writes_memory = True
        elif node.kind == "ASM_STMT":  # any operand that is not read may be a result
            self.writes_memory = True
            for operand in (x for x in node.operands if x.kind != "UNEXPOSED_EXPR"):
                self._note_assignment(node, operand)
        elif node.kind == "LAMBDA_EXPR" and node.body:  # it changes variables wherever it is called
            body = Usage(node.body)
            for key in body.assigned.keys() - body.declared - {x.key for x in node.children}:
                if any(sides(x)[0].type.kind != "pointer" for x in body.assigned[key]):
                    self.boxed.add(key)
        elif node.kind == "CALL_EXPR" and not (callee := node.callee):
            self.writes_memory = True
        elif node.kind == "CALL_EXPR" and callee and not callee.does_nothing:
            self._note_call(node, callee)

    def _note_assignment(self, node: Node, target: Node) -> None:
        key = root(target)
        self.assigned[key].append(node)
        is_indexed = any(x.kind == "ARRAY_SUBSCRIPT_EXPR" for x in _steps_to(target))
        self.writes_memory |= key is None or is_indexed or target.bare.is_reference_cast
        if is_indexed:
            self.boxed.add(key)
        if key is None and target.type.kind != "pointer":  # as in `(c ? a : b) = 0`
            self.boxed |= roots(target)

    def _note_call(self, call: Node, callee: Node) -> None:
        takes_pointers = any(x.type.kind in ("pointer", "reference") for x in callee.arguments)
        is_ordering = callee.name.startswith(("__sync", "__threadfence", "sync"))
        self.writes_memory |= takes_pointers or is_ordering or not callee.is_builtin
        if callee.parent and callee.parent.type.kind == "tensor":
            return
        if not callee.kind.endswith(("_DECL", "METHOD", "CONSTRUCTOR", "_FUNCTION")):
            return
        if callee.kind == "CONSTRUCTOR" and callee.cursor.is_default_method():
            return  # a copy
        slots = reversed(range(len(callee.arguments)))
        for slot, argument in zip(slots, reversed(call.arguments), strict=False):
            if by_reference(callee, slot):
                self.boxed |= roots(argument)
        if (owner := receiver(call)) and by_reference(callee, None):
            if owner.bare.kind == "CXX_THIS_EXPR" or owner.type.kind == "other":
                self.boxed.add(THIS)
            else:
                self.boxed |= roots(owner) if owner.type.kind == "struct" else {None}


def _is_in_union(field: Node) -> bool:
    record = field.parent if field.kind == "FIELD_DECL" else None
    while record and record.kind in ("STRUCT_DECL", "UNION_DECL"):
        if is_overlaid(record):
            return True
        record = record.parent if record.cursor.is_anonymous() else None
    return False


def _steps_to(node: Node) -> Iterator[Node]:
    while (node := node.bare).kind in ("MEMBER_REF_EXPR", "ARRAY_SUBSCRIPT_EXPR") and node.operands:
        yield node
        node = node.operands[0]


def arguments_of(node: Node, callee: Node) -> list[Node]:
    """With defaults in place of those that were left out, and without the object of a method."""
    given = (
        node.arguments[len(node.arguments) - len(callee.arguments) :] if callee.arguments else []
    )
    return [
        x if x.span != (0, 0) else parameter.initializer or x
        for x, parameter in zip(given, callee.arguments, strict=False)
    ]
