"""Calls of the functions that CUDA provides."""

from __future__ import annotations

import re
from dataclasses import replace

from pyptx.translate import assignments, operands, places, printing, storing, values
from pyptx.translate.ctype import BOOL, INT, UINT, VOID, CType, is_stateless
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import arguments_of
from pyptx.translate.values import Value, exact, held_as, sized

WARP_SIZE = 32
MAX_THREADS = 1024  # in a block
_IN_MATH = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh
tanh asinh acosh atanh erf erfc lgamma pow atan2 hypot fmod remainder copysign nextafter ldexp isnan
isinf isfinite"""
# Each argument has its parameter's type in the kernel too, and so does the result.
_PLAIN = {
    **{name: f"math.{name}" for name in _IN_MATH.split()},
    **{name: f"np.{name}" for name in "floor ceil trunc rint fmin fmax".split()},
    **{"tgamma": "math.gamma", "nearbyint": "np.rint", "round": "c_round", "rsqrt": "px.rsqrt"},
    **dict.fromkeys(("fabs", "abs", "labs", "llabs"), "abs"),
    **dict.fromkeys(("fma", "__fmaf_rn", "__hfma"), "px.fma"),
    **{f"__{name}f": f"math.{name}" for name in "log log2 sin cos tan pow".split()},
    **{"__expf": "fast_exp", "__fsqrt_rn": "math.sqrt", "__activemask": "px.warp.active_mask"},
    **dict.fromkeys(("__brev", "__brevll"), "px.bit_reverse"),
    **dict.fromkeys(("__mulhi", "__umulhi", "__umul64hi"), "px.mul_hi"),
}
_COUNTS = {"popc": "popcount", "clz": "clz", "ffs": "ffs"}
_FORMULAS = {
    **dict.fromkeys(("__fdividef", "fdividef"), "({} / {})"),
    **dict.fromkeys(("__mul24", "__umul24"), "(low_24({}) * low_24({}))"),
    **{
        "__hadd": "({} + {})",
        "__hsub": "({} - {})",
        "__hmul": "({} * {})",
        "__frcp_rn": "(1 / {})",
    },
    "__saturatef": "np.fmin(np.fmax({}, 0), 1)",
}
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
_BLOCK_SIZE = "px.block_dim.x * px.block_dim.y * px.block_dim.z"
_GROUPS = {  # its barrier, a thread's rank in it, and its size
    "thread_block": ("px.sync_threads()", "thread_rank()", f"({_BLOCK_SIZE})"),
    "warp": ("px.sync_warp()", "px.lane_id()", str(WARP_SIZE)),
    "grid_group": ("px.sync_grid()", "", ""),
}


def call(s: Scope, node: Node, callee: Node) -> Value:
    name = callee.name
    type = node.type
    if name == "printf":
        return printing.printf(s, node)
    args = arguments_of(node, callee)
    if callee.parent and callee.parent.name in ("cooperative_groups", *_GROUPS):
        return _group(s, node, callee)
    if name == "assert":
        s.has_effects = True
        s.emit(f"assert {operands.condition(s, args[0]).text}")
        return sized("None", VOID)
    if name in ("__ldg", "sincos", "sincosf", "__sincosf") or name.startswith("atomic"):
        return _with_pointers(s, node, name, args)
    inputs = [operands.value(s, x, y.type) for x, y in zip(args, callee.arguments, strict=True)]
    if name.startswith("make_"):
        return values.call(s.program.type_name(type, node), type, *map(storing.passed, inputs))
    if name.lstrip("u") in ("min", "max"):
        return _extremum(name.lstrip("u"), type, *inputs)
    if re.match("__(sync|threadfence|nanosleep|.*_sync$)|clock", name):
        s.has_effects = True
        return replace(_together(name, type, inputs), has_effects=True)
    return _pure(node, name, inputs)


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
    if name in _FORMULAS:
        text = _FORMULAS[name].format(*(x.at(values.UNARY) for x in firm))
        return sized(text, type, has_effects=any(x.has_effects for x in firm))
    if "_as_" in name:
        return values.call("px.bitcast", type, firm[0], f"px.{type.kind}")
    if found := re.fullmatch(r"__[a-z]+2[a-z]+(?:_(r.))?", name):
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


def _with_pointers(s: Scope, node: Node, name: str, args: list[Node]) -> Value:
    def element(argument: Node) -> places.Place:
        inner = argument.bare
        if inner.kind == "UNARY_OPERATOR" and inner.operator == "&":
            found = operands.place(s, inner.operands[0])
            if isinstance(found, places.Element) and not found.path:
                return found
        return places.dereference(operands.pointer(s, argument))

    if "sincos" in name:
        angle = operands.value(s, args[0])
        angle = s.kept(held_as(angle, angle.type), "angle")
        for function, argument in zip(("sin", "cos"), args[1:], strict=True):
            assignments.write(
                s, node, element(argument), values.call(f"math.{function}", angle.type, angle)
            )
        return sized("None", VOID)
    target = element(args[0])
    assert isinstance(target, places.Element)
    if name == "__ldg":
        return sized(target.text, node.type, has_effects=target.has_effects)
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


def _group(s: Scope, node: Node, callee: Node) -> Value:
    if is_stateless(node.type):
        return sized("None", node.type)
    assert callee.parent
    owner = callee.parent if callee.kind == "CXX_METHOD" else callee.arguments[0]
    barrier, rank, size = _GROUPS[owner.type.name.rpartition("::")[2]]
    if callee.name == "thread_rank":
        return Value(rank, node.type, "int", bounds=(0, MAX_THREADS - 1))
    if callee.name == "size":
        if size.isdecimal():
            return values.literal(int(size), node.type)
        return Value(size, node.type, "int", bounds=(1, MAX_THREADS))
    s.has_effects = True
    if callee.name == "sync":
        return sized(barrier, VOID, has_effects=True)
    pairs = zip(node.arguments, callee.arguments, strict=True)
    given = [operands.value(s, x, y.type) for x, y in pairs]
    all_lanes = values.literal(-1, UINT)
    width = values.literal(WARP_SIZE, INT)
    result = _together(f"__{callee.name}_sync", node.type, [all_lanes, *given, width])
    return replace(result, has_effects=True)
