"""Calls of the functions that the headers in `include` declare and do not define."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from pyptx.translate import operands, places, pointers, printing, storing, textures, values
from pyptx.translate.ctype import BOOL, BYTE, INT, LONG, UINT, VOID, CType, word
from pyptx.translate.places import Element, Pointer
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import arguments_of
from pyptx.translate.values import Value, exact, held_as, literal, sized

WARP_SIZE = 32
MAX_THREADS = 1024  # in a block
_WIDEST_COPY = 8  # bytes
_IN_MATH = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh
tanh asinh acosh atanh erf erfc lgamma pow atan2 hypot fmod remainder copysign nextafter ldexp isnan
isinf isfinite"""
# Each argument has its parameter's type in the kernel too, and so does the result.
_PLAIN = {
    **{name: f"math.{name}" for name in _IN_MATH.split()},
    **{name: f"np.{name}" for name in "floor ceil trunc rint fmin fmax signbit".split()},
    **{"tgamma": "math.gamma", "nearbyint": "np.rint", "round": "c_round", "rsqrt": "px.rsqrt"},
    **dict.fromkeys(("fabs", "abs", "labs", "llabs", "__habs"), "abs"),
    **dict.fromkeys(("fma", "__hfma"), "px.fma"),
    **{"__hmin": "np.fmin", "__hmax": "np.fmax"},
    **{f"__{name}f": f"math.{name}" for name in "log log2 log10 sin cos tan tanh pow".split()},
    **{"__expf": "fast_exp", "__activemask": "px.warp.active_mask"},
    **dict.fromkeys(("__brev", "__brevll"), "px.bit_reverse"),
    **dict.fromkeys(("__mulhi", "__umulhi", "__mul64hi", "__umul64hi"), "px.mul_hi"),
}
_COUNTS = {"popc": "popcount", "clz": "clz", "ffs": "ffs"}
_ROUNDINGS = {"rn": "np.rint", "rd": "np.floor", "ru": "np.ceil"}
_STATEMENTS = {
    "__syncthreads": "px.sync_threads()",
    "__threadfence": "px.fence()",
    "__threadfence_block": 'px.fence("block")',
    "__threadfence_system": 'px.fence("system")',
}
_ATOMICS = {"And": "and_", "Or": "or_", "Exch": "exchange"}
_SHUFFLES = {
    "": "px.lane_id() // {width} * {width} + {n} % {width}",
    "_up": "px.lane_id() - int({n})",
    "_down": "px.lane_id() + int({n})",
}


def is_intrinsic(callee: Node) -> bool:
    """clang declares its own built-in functions at the place of their first use."""
    is_ours = callee.is_builtin or callee.name.startswith("__builtin_")
    return is_ours and not callee.body and not callee.pattern.body


def call(s: Scope, node: Node, callee: Node) -> Value | Pointer:
    name = callee.name
    type = node.type
    if name == "printf":
        return printing.printf(s, node)
    if name.startswith("__builtin_"):
        raise Refusal(node, f"`{name}` is not supported")
    args = arguments_of(node, callee)
    if name.startswith("__python"):
        return _python(s, node, name, args)
    if name == "assert":
        s.has_effects = True
        s.emit(f"assert {operands.condition(s, args[0]).text}")
        return sized("None", VOID)
    if name in ("memcpy", "memset"):
        return _bytes(s, node, name, args)
    if name.startswith(("tex", "surf")):
        return textures.call(s, node, name, args)
    if name.startswith("atomic"):
        return _atomic(s, node, name, args)
    inputs = [operands.value(s, x, y.type) for x, y in zip(args, callee.arguments, strict=True)]
    if name.startswith("make_"):
        return values.call(s.program.type_name(type, node), type, *map(storing.passed, inputs))
    if name in ("min", "max"):
        return _extremum(name, type, *inputs)
    if re.match("__(sync|threadfence|nanosleep|.*_sync$)|clock", name):
        s.has_effects = True
        return replace(_together(name, type, inputs), has_effects=True)
    return _pure(node, name, inputs)


def _python(s: Scope, node: Node, name: str, args: list[Node]) -> Value:
    """A header says what it becomes. A pointer fills two braces, with an array and an index."""
    texts = []
    has_effects = name == "__python"
    for argument in args[1:]:
        if argument.type.kind == "pointer":
            element = _element(s, argument)
            texts += [element.base, places.index_of(element)]
            continue
        value = operands.value(s, argument)
        texts.append(held_as(value, value.type).text)
        has_effects |= value.has_effects
    s.has_effects |= has_effects
    text = printing.string(args[0]).format(*texts)
    if name == "__python_index":
        return Value(text, node.type, "int", bounds=(0, MAX_THREADS))
    if node.type.kind == "struct":
        text = text.replace("RESULT", s.program.type_name(node.type, node))
    return sized(text, node.type, has_effects=has_effects)


def _extremum(name: str, type: CType, a: Value, b: Value) -> Value:
    a, b = values.convert(a, type), values.convert(b, type)
    pick = min if name == "min" else max
    low, high = map(pick, exact(a).bounds, exact(b).bounds)
    a, b = values.alike(a, b)
    result = values.call(f"np.f{name}" if type.is_float else name, type, a, b)
    return replace(result, held=a.held, bounds=(low, high))


def _pure(node: Node, name: str, inputs: list[Value]) -> Value:
    type = node.type
    firm = [held_as(x, x.type) for x in inputs]
    if function := _PLAIN.get(name) or (name[-1] == "f" and _PLAIN.get(name[:-1])):
        is_adopted = type.is_float and any(x.held == type.kind for x in inputs)
        args = [
            x if is_adopted and x.held == "constant" else y
            for x, y in zip(inputs, firm, strict=True)
        ]
        return values.call(function, type, *args)
    if count := _COUNTS.get(name.strip("_").removesuffix("ll")):
        return replace(values.call(f"px.{count}", type, *firm), held="signed", bounds=(0, 64))
    if "_as_" in name:
        return values.call("px.bitcast", type, firm[0], f"px.{type.kind}")
    if found := re.fullmatch(r"__\w+2\w+?(?:_(r.))?", name):
        if type.is_integer and found[1] in _ROUNDINGS:
            firm = [values.call(_ROUNDINGS[found[1]], firm[0].type, *firm)]
        return values.call(f"px.{type.kind}", type, *firm)
    raise Refusal(node, f"`{name}` is not supported")


def _together(name: str, type: CType, inputs: list[Value]) -> Value:
    if name in _STATEMENTS:
        return sized(_STATEMENTS[name], type)
    if name.startswith("clock") or name == "__nanosleep":
        function = "px.nanosleep" if name == "__nanosleep" else "px.clock"
        return replace(values.call(function, type, *map(exact, inputs)), held="int")
    if name.startswith("__syncthreads_"):
        test = values.truth(inputs[0])
        if name.endswith("count"):
            return values.call("px.block.sum", type, held_as(test, INT))
        function = "px.block.all" if name.endswith("and") else "px.block.any"
        return replace(values.call(function, BOOL, test), type=type)
    mask, *rest = inputs
    masks = [] if mask.bounds[0] == UINT.bounds[1] else [f"mask={exact(mask).text}"]
    if name == "__syncwarp":
        return values.call("px.sync_warp", type, *masks)
    if found := re.fullmatch(r"__shfl(\w*)_sync", name):
        value = held_as(rest[0], type)
        lane, width = exact(rest[1]), exact(rest[2])
        if width.bounds == (WARP_SIZE, WARP_SIZE):
            return values.call(f"px.warp.shuffle{found[1]}", type, value, lane, *masks)
        if found[1] == "_xor":
            return values.call("shuffle_xor_within", type, width, value, lane, *masks)
        source = _SHUFFLES[found[1]].format(n=lane.at(values.ATOM), width=width.at(values.ATOM))
        return values.call("shuffle_within", type, width, value, source, *masks)
    kind = name.split("_")[2]
    operand = held_as(rest[0], rest[0].type) if kind == "match" else exact(rest[0])
    result = values.call(
        f"px.warp.{kind}", BOOL if kind in ("any", "all") else UINT, operand, *masks
    )
    return replace(result, type=type)


def _element(s: Scope, pointer: Node) -> Element:
    """What it points to, with the indices that the source has if it is `&a[i][j]`."""
    inner = pointer.bare
    if inner.kind == "UNARY_OPERATOR" and inner.operator == "&":
        found = operands.place(s, inner.operands[0])
        if isinstance(found, Element) and found.indices:
            return pointers.direct(s, pointer, found)
    return places.dereference(operands.pointer(s, pointer))


def _atomic(s: Scope, node: Node, name: str, args: list[Node]) -> Value:
    target = _element(s, args[0])
    s.has_effects = True
    kind, _, scope = name.removeprefix("atomic").partition("_")
    given = [operands.value(s, x, node.type) for x in args[1:]]
    inputs: list[Value | str] = list(map(storing.passed, given))
    function = f"px.atomic.{_ATOMICS.get(kind, kind.lower())}"
    if kind in ("Inc", "Dec"):
        function = "atomic_count"
        inputs = [held_as(given[0], UINT), "1" if kind == "Inc" else "-1"]
    if scope:
        inputs.append(f'scope="{scope}"')
    index = places.index_of(target)
    return values.call(function, node.type, target.base, index, *inputs, has_effects=True)


def _start(s: Scope, pointer: Node) -> Pointer:
    """For `&array`, a pointer to its first item."""
    inner = pointer.bare
    if inner.operator == "&" and inner.operands[0].type.kind == "array":
        return operands.pointer(s, inner.operands[0])
    return operands.pointer(s, pointer)


def _bytes(s: Scope, node: Node, name: str, args: list[Node]) -> Pointer:
    """`memcpy` and `memset`, in the widest words that the types and the count allow."""
    ends = [_start(s, x) for x in (args[:2] if name == "memcpy" else args[:1])]
    ends = [replace(x, offset=s.once(x.offset)) for x in ends]
    fill = None if name == "memcpy" else values.convert(operands.value(s, args[1]), BYTE)
    size = operands.value(s, args[2], LONG)
    known = 1 if args[2].constant is None or s.generics.depends(args[2]) else int(args[2].constant)
    width = math.gcd(known, _WIDEST_COPY, *(s.program.alignment(x.target, node) for x in ends))
    unit = word(1 if fill and fill.number != 0 else width)
    target, *source = (pointers.recast(s, node, x, unit) for x in ends)
    count = literal(known // unit.size, LONG) if known > 1 else exact(size)
    given = [source[0].base, source[0].offset] if source else [exact(fill or literal(0, BYTE))]
    call = values.call(f"c_{name}", VOID, target.base, target.offset, *given, count)
    s.has_effects = True
    s.emit(call.text)
    return ends[0]
