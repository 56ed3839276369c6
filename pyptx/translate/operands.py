"""An expression as what its user needs: a value, a pointer, a condition or a place."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pyptx.translate import arrays, places, pointers, storing, values
from pyptx.translate.ctype import BOOL, BYTE, INT, LONG, CType, is_stateless, promoted, usual
from pyptx.translate.places import ZERO, Element, Part, Place, Pointer, index_of
from pyptx.translate.scope import Scope
from pyptx.translate.structs import is_overlaid, pointee
from pyptx.translate.syntax import Node, Refusal, unsupported
from pyptx.translate.usage import Usage
from pyptx.translate.values import Value, convert, exact, held_as, literal, sized

_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")


def value(s: Scope, node: Node, type: CType | None = None) -> Value:
    if type and type.kind == "other":
        raise Refusal(node, f"the type `{type.name}` is not supported")
    if type == BOOL and node.bare.kind == "STRING_LITERAL":  # as in `assert(x && "why")`
        return literal(1, BOOL)
    if type and node.bare.kind == "INIT_LIST_EXPR" and is_list(type):
        return _listed(s, node.bare, type)
    if type and node.bare.kind == "INIT_LIST_EXPR":
        return braced(s, node.bare, type)
    if isinstance(result := s.language.evaluate(s, node), Pointer):
        if type and type.is_integer and type != BOOL:
            return convert(pointers.as_number(s, node, result), type)
        if type != BOOL:
            raise Refusal(node, "a pointer cannot become a number")
        if result.base == "None":
            return literal(0, BOOL)
        return sized(f"{result.base} is not None", BOOL, values.COMPARISON)
    if type == BOOL and result.type.is_opaque:
        return sized(f"{result.at(values.ATOM)} is not None", BOOL, values.COMPARISON)
    return s.noted(convert(result, type)) if type else result


def pointer(s: Scope, node: Node) -> Pointer:
    if (
        node.bare.type.kind == "null"
        or node.bare.kind == "GNU_NULL_EXPR"
        or node.bare.constant == 0
    ):
        return Pointer("None", ZERO, node.type.inner or INT)
    if isinstance(result := s.language.evaluate(s, node), Pointer):
        return result
    origins = [pointer(s, x) for x in _origins(s, node)]
    if len({x.base for x in origins}) != 1 or not origins[0].is_steady:
        raise Refusal(node, "a number can become a pointer only if it was made from one")
    start = pointers.recast(s, node, replace(origins[0], offset=ZERO), BYTE)
    first = convert(pointers.as_number(s, node, start), LONG)
    return start.moved("+", combine(node, "-", convert(result, LONG), first))


def _origins(s: Scope, node: Node) -> Iterator[Node]:
    """The pointers whose addresses a number is computed from."""
    variable = node.referenced if node.kind == "DECL_REF_EXPR" else None
    if node.type.kind in ("pointer", "array"):
        if not Usage(node).assigned and all(x.kind != "CALL_EXPR" for x in node.walk()):
            yield node
    elif variable and variable.initializer and not s.usage.assigned[variable.key]:
        yield from _origins(s, variable.initializer)
    elif node.kind not in ("CALL_EXPR", "ARRAY_SUBSCRIPT_EXPR", "MEMBER_REF_EXPR"):
        if node.kind != "UNARY_OPERATOR" or node.operator != "*":
            for operand in node.operands:
                yield from _origins(s, operand)


def condition(s: Scope, node: Node) -> Value:
    """Python takes a number as true or false just as C does."""
    while node.is_wrapper and node.type == BOOL and node.operands[0].kind != "STRING_LITERAL":
        node = node.operands[0]
    return exact(value(s, node, BOOL if not node.type.is_number else None))


def place(s: Scope, node: Node) -> Place:
    found = s.language.find_place(s, node.bare)
    if node.bare.type.kind == "struct" == node.type.kind:
        found = as_base(s, node, found, node.type)
    if isinstance(found, Element) and any(x.bounds[1] < 0 for x in found.indices):
        raise Refusal(node, "this lies before the start of its array")
    return found


def read(s: Scope, node: Node, source: Place) -> Value | Pointer:
    type = source.type
    if isinstance(source, Part) and not source.path:
        return source.variable.value
    if type.kind == "array":
        return pointers.address(s, node, places.item(source, ZERO))
    if isinstance(source, Element):
        if type.kind == "pointer":
            raise Refusal(node, "a pointer in memory is not supported")
        if type.is_volatile and type.is_number:
            source = pointers.direct(s, node, source)
            return values.call(
                "px.atomic.load", type, source.base, index_of(source), has_effects=True
            )
        return sized(source.text, type, has_effects=source.has_effects)
    whole = source.variable.value
    assert isinstance(whole, Value)
    text = whole.at(values.ATOM) + places.path_text(source.path)
    if type.kind == "pointer":
        return Pointer(text, ZERO, pointee(type), True, not source.variable.is_changed)
    return sized(text, type, has_effects=whole.has_effects)


def combine(node: Node, symbol: str, a: Value, b: Value) -> Value:
    if not (a.type.is_number and b.type.is_number) or symbol not in (*values.LEVELS, *_COMPARISONS):
        raise unsupported(node)
    if symbol in ("<<", ">>"):
        return values.arithmetic(symbol, convert(a, promoted(a.type)), b)
    a, b = (convert(x, usual(a.type, b.type)) for x in (a, b))
    if symbol in _COMPARISONS:
        return values.comparison(symbol, a, b)
    return values.arithmetic(symbol, a, b)


def as_base(s: Scope, node: Node, whole: Place, base: CType) -> Place:
    """The part of a struct that is that base class."""
    while whole.type != base and not is_stateless(base):
        first = s.program.fields(whole.type, node)[0]
        if not (first.node and first.node.kind == "CXX_BASE_SPECIFIER"):
            raise Refusal(node, "a cast between structs is not supported")
        whole = places.member(whole, first)
    return whole


def field_of(s: Scope, node: Node, whole: Place, declared: Node) -> Place:
    """clang names a member of an anonymous struct or union as if it were the outer struct's."""
    record = declared.parent
    assert record
    if record.type != whole.type and record.cursor.is_anonymous() and record.parent:
        holder = next(x for x in record.parent.fields if x.type == record.type)
        whole = field_of(s, node, whole, holder)
        if whole.type != record.type:  # a union that only gives one type several names
            return whole
    whole = as_base(s, node, whole, record.type)
    fields = s.program.fields(whole.type, node)
    if is_overlaid(record):
        start = pointers.address(s, node, whole)
        return places.dereference(pointers.recast(s, node, start, declared.type))
    own = (x for x in fields if x.node and x.node.key == declared.key)
    return places.member(whole, fields[0] if record.kind == "UNION_DECL" else next(own))


def initial(s: Scope, node: Node, type: CType) -> Value | Pointer:
    if type.kind == "pointer":
        return pointers.recast(s, node, pointer(s, node), pointee(type))
    return value(s, node, type)


def zero(s: Scope, node: Node, type: CType) -> Value:
    """Or what its constructor, and the defaults of its fields, make of it."""
    return sized("None", type) if is_stateless(type) else _filled(s, node, type, [])


def braced(s: Scope, node: Node, type: CType) -> Value:
    items = list(node.operands)
    if is_stateless(type):
        return zero(s, node, type)
    if len(items) == 1 and items[0].type == type and type.kind == "struct":
        return value(s, items[0], type)
    return members(s, node, type, items) if type.kind == "struct" else _filled(s, node, type, items)


def is_list(type: CType) -> bool:
    return type.name.startswith("std::initializer_list<")


def _listed(s: Scope, node: Node, type: CType) -> Value:
    """A `std::initializer_list`, which points into an array of its items."""
    item = s.program.fields(type, node)[0].type.target
    texts = [storing.passed(value(s, x, item)).text for x in node.operands]
    name = s.name("items")
    s.emit(f"{name} = px.local({len(texts) or 1}, {s.program.type_name(item, node)})")
    if texts:
        s.emit(f"{name}[:] = {arrays.tuple_text(texts)}")
    return values.call(s.program.type_name(type, node), type, name, str(len(texts)))


def _designated(item: Node) -> Node | None:
    """The field that `.x = 1` names."""
    is_designated = item.kind == "UNEXPOSED_EXPR" and item.type.kind == "void"
    if is_designated and [x.kind for x in item.children[:-1]] != ["MEMBER_REF"]:
        raise Refusal(item, "this designated initializer is not supported")
    return item.children[0].referenced if is_designated else None


def members(s: Scope, node: Node, type: CType, items: list[Node]) -> Value:
    """A struct with its fields filled in order. Takes as many of `items` as it needs."""
    fields = s.program.fields(type, node)
    if is_overlaid(record := Node(type.declaration)) and items:
        return _union(s, node, type, record, items)
    found = []
    for field in fields:
        own = items if field.node else []
        if own and (named := _designated(own[0])):
            is_mine = field.node and named.key == field.node.key
            own = [own.pop(0).children[-1]] if is_mine else []
        if not own and field.default:
            own = [field.default]
            if any(x.kind == "CXX_THIS_EXPR" or x.is_own_member for x in own[0].walk()):
                raise Refusal(own[0], "a default value that reads another field is not supported")
        found.append(storing.passed(_part(s, node, field.type, own)))
    if items and _designated(items[0]):
        raise Refusal(items[0], "designated initializers must be in the order of the fields")
    return values.call(s.program.type_name(type, node), type, *found)


def _union(s: Scope, node: Node, type: CType, record: Node, items: list[Node]) -> Value:
    named = _designated(items[0])
    chosen = named or record.fields[0]
    first = _part(s, node, chosen.type, [items.pop(0).children[-1]] if named else items)
    name = s.name("union")
    s.emit(f"{name} = px.local(1, {s.program.type_name(type, node)})")
    s.emit(f"{name}[0] = {members(s, node, type, []).text}")
    target = field_of(s, node, Element(name, (ZERO,), type), chosen)
    assert isinstance(target, Element)
    s.emit(f"{target.text} = {storing.passed(first).text}")
    return sized(f"{name}[0]", type)


def _part(s: Scope, node: Node, type: CType, items: list[Node]) -> Value:
    if type.kind == "pointer":
        found = initial(s, items.pop(0), type) if items else None
        return sized(pointers.whole_array(s, found) if isinstance(found, Pointer) else "None", type)
    is_whole = items and (items[0].bare.kind == "INIT_LIST_EXPR" or items[0].type == type)
    if is_whole and is_stateless(type):
        items.pop(0)
        return members(s, node, type, [])
    return value(s, items.pop(0), type) if is_whole else _filled(s, node, type, items)


def default_constructor(node: Node, type: CType) -> Node | None:
    """One that the struct's author has written."""
    record = Node(type.declaration)
    is_instance = not record.children and record.template
    for x in (record.template if is_instance and record.template else record).children:
        if x.kind == "CONSTRUCTOR" and x.cursor.is_default_constructor():
            written = x.definition or x
            is_idle = written.body and not written.body.children and not written.operands
            if x.cursor.is_default_method() or (is_idle and not x.arguments):
                return None
            if is_instance or x.arguments:
                raise Refusal(node, f"call the constructor of `{type.name}` here by its name")
            return x
    return None


def _filled(s: Scope, node: Node, type: CType, items: list[Node]) -> Value:
    """Takes as many of `items` as the type needs."""
    if type.kind == "array":
        parts = [_part(s, node, type.target, items) for _ in range(type.length or 0)]
        texts = [held_as(x, x.type).text for x in parts]
        if len(texts) > 2 and len(set(texts)) == 1 and not parts[0].has_effects:
            return sized(f"({texts[0]},) * {len(texts)}", type, values.LEVELS["*"])
        return sized(arrays.tuple_text(texts), type)
    if type.kind == "struct" and not items and (maker := default_constructor(node, type)):
        function = s.program.call(maker, node)
        if function.globals:
            raise Refusal(node, f"call the constructor of `{type.name}` here by its name")
        return values.call(function.name, type, has_effects=function.has_effects)
    if type.kind == "struct":
        return members(s, node, type, items)
    if not type.is_number:
        raise Refusal(node, f"the type `{type.name or type.kind}` is not supported")
    return value(s, items.pop(0), type) if items else literal(0, type)
