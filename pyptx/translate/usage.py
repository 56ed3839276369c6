"""How a function uses its variables, which decides what each becomes in Python."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from pyptx.translate.structs import is_overlaid
from pyptx.translate.syntax import Node

THIS = "this"
STEPS = ("x++", "x--", "++x", "--x")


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
    is_in_array = node.kind == "ARRAY_SUBSCRIPT_EXPR" and inner and inner.type.kind == "array"
    return root(inner) if inner and is_in_array else None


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


def by_reference(function: Node, parameter: Node | None) -> bool:
    """For None, whether `this` is. A constant is copied, unless the function could change it."""
    owner = function.parent.type if function.parent and parameter is None else None
    if parameter is None and function.kind != "CONSTRUCTOR" and _needs_this(function):
        return True
    if parameter and parameter.type.kind != "reference":
        return False
    if parameter and (parameter.type.target.is_opaque or parameter.type.target.kind == "array"):
        return False  # those are never copied
    if parameter and not parameter.type.target.is_const:
        return True
    if parameter and any(
        x.operator == "&" and x.operands[0].bare.name == parameter.name
        for x in (function.definition or function).walk()
        if x.kind == "UNARY_OPERATOR" and x.operands[0].bare.kind == "DECL_REF_EXPR"
    ):
        return True  # it may reach the object's neighbours
    type = parameter.type.target if parameter else owner
    targets = [x.type.target for x in function.arguments if x.type.kind in ("pointer", "reference")]
    return any(x == type and not x.is_const for x in targets)


def _needs_this(method: Node) -> bool:
    """Whether it changes its object, or gives out part of it."""
    if not method.definition:
        return False
    if method.cursor.is_const_method():
        return method.result.kind == "pointer" and THIS in Usage(method.definition).boxed
    if method.result.kind in ("reference", "pointer"):
        return True
    calls = (x.referenced for x in method.definition.walk() if x.kind == "CALL_EXPR")
    if any(x and x.key == method.key for x in calls):
        return True
    usage = Usage(method.definition)
    return THIS in usage.assigned or THIS in usage.boxed


class Usage:
    """Of the variables in a function, or in part of one."""

    def __init__(self, node: Node) -> None:
        self.assigned: defaultdict[Hashable, list[Node]] = defaultdict(list)
        self.boxed: set[Hashable] = set()  # whose address is taken, so that they need memory
        self.mentions: Counter[Hashable] = Counter()
        self.declared: set[Hashable] = set()
        self.writes_memory = False
        self.tests_pointers = False  # so they may be null
        self._subscripted: set[int] = set()
        for inner in node.walk():
            self._note(inner)

    def _note(self, node: Node) -> None:
        if node.kind in ("VAR_DECL", "PARM_DECL") and node.type.kind != "reference":
            self.declared.add(node.key)
        if node.type.kind == "bool" and any(x.type.kind == "pointer" for x in node.operands):
            self.tests_pointers |= node.kind != "CALL_EXPR"
        if node.kind == "MEMBER_REF_EXPR" and node.referenced and _is_in_union(node.referenced):
            self.boxed.add(root(node))
        is_part = node.kind in ("MEMBER_REF_EXPR", "ARRAY_SUBSCRIPT_EXPR")
        if is_part and node.type.kind == "array" and id(node) not in self._subscripted:
            self.boxed.add(root(node))
        if node.kind == "DECL_REF_EXPR" and node.referenced:
            self.mentions[node.referenced.key] += 1
        elif is_assignment(node) or node.operator in STEPS:
            self._note_assignment(node, sides(node)[0])
        elif node.kind == "UNARY_OPERATOR" and node.operator == "&":
            self.boxed.add(root(node.operands[0]))
        elif node.kind == "VAR_DECL" and node.type.kind == "reference" and node.initializer:
            self.boxed.add(root(node.initializer))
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
            inner = Usage(node.body)
            for key in inner.assigned.keys() - inner.declared - {x.key for x in node.children}:
                if any(sides(x)[0].type.kind != "pointer" for x in inner.assigned[key]):
                    self.boxed.add(key)
        elif node.kind == "ARRAY_SUBSCRIPT_EXPR":
            self._subscripted.add(id(node.operands[0].bare))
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
        for parameter, argument in zip(callee.arguments[::-1], call.arguments[::-1], strict=False):
            if by_reference(callee, parameter):
                self.boxed.add(root(argument))
        if (owner := receiver(call)) and by_reference(callee, None):
            if owner.bare.kind == "CXX_THIS_EXPR" or owner.type.kind == "other":
                self.boxed.add(THIS)
            else:
                self.boxed.add(root(owner) if owner.type.kind == "struct" else None)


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
