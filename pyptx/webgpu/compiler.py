"""Makes a shader, and the description of how to bind and launch it."""

from __future__ import annotations

import re
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from pyptx.abi import messages, slots
from pyptx.abi.machine import Adapter
from pyptx.errors import CompileError, InternalError, Span
from pyptx.ir import ops
from pyptx.ir.nodes import Function, Module, Op, Value
from pyptx.ir.passes.dead_code import remove_dead_code
from pyptx.ir.types import F64, PTR, round_up
from pyptx.webgpu import arithmetic, floats, lockstep, memory, threads
from pyptx.webgpu.control import Control
from pyptx.webgpu.emitter import Emitter, word
from pyptx.webgpu.features import called_functions, refuse_deep_nests, refuse_what_is_missing
from pyptx.webgpu.simplify import simplify
from pyptx.webgpu.spaces import Memory, Spaces

# Four words precede the arguments: a zero; then, for a grid that is launched in parts along x, how
# many blocks came before this part, and how many are in all the other parts.
HEADER_BYTES = 16
_RULES = arithmetic.RULES | floats.RULES | memory.RULES | threads.RULES
_NAME = re.compile(r"(?:fn|override|var<\w+>) (\w+)")
# The words of the library's atomics. Drivers do not all zero shared memory, although WGSL says so.
_CLEARED = {"votes": 64, "awaited": 64, "last_attended": 2, "arrivals": 1}
_WARP_WORDS = "linear / 16u", "linear / 16u + 1u"  # the two that a warp's first lane clears
_LIBRARY_WORDS = _CLEARED | {"verdict": 1}  # of shared memory
_LANE_BYTES = 8  # that a shuffle takes of it for each thread
_MAIN = """\
@compute @workgroup_size(block_x, block_y, block_z)
fn main(@builtin(local_invocation_id) thread: vec3u, @builtin(local_invocation_index) index: u32,
        @builtin(workgroup_id) block: vec3u, @builtin(num_workgroups) grid: vec3u) {{
  thread_idx = thread;
  linear = index;
{}  function0(block + vec3u(parameters[0].y, 0u, 0u), grid + vec3u(parameters[0].z, 0u, 0u));
{}}}"""


class Shader(NamedTuple):
    text: str
    layout: dict[str, Any]
    fault_sites: list[Span | None]


@cache
def _library() -> dict[str, str]:
    text = re.sub(r"(?m)^//.*\n", "", Path(__file__).with_name("library.wgsl").read_text("ascii"))
    pieces = [x.strip() for x in re.split(r"\n(?=[a-z])", text) if x.strip()]
    sized = [x.replace("NN", bits) for x in pieces for bits in ("32", "64")]
    return {_NAME.findall(x)[0]: x for x in sized}


def _needed(text: str, definitions: dict[str, str]) -> dict[str, str]:
    found: set[str] = set()
    pending = [text]
    while pending:
        new = (set(re.findall(r"\w+", pending.pop())) & definitions.keys()) - found
        found |= new
        pending += [definitions[name] for name in new]
    return {name: x for name, x in definitions.items() if name in found}


def _offsets(entry: Function) -> tuple[dict[Value, int], int]:
    offsets, end = slots.offsets((param.type for param in entry.body.params), HEADER_BYTES)
    return dict(zip(entry.body.params, offsets, strict=True)), round_up(end, 16)


def _word_at(offset: int) -> str:
    return f"parameters[{offset // 16}].{'xyzw'[offset // 4 % 4]}"


def _read_parameter(e: Emitter, value: Value, offset: int) -> None:
    text = _word_at(offset)
    type = value.type
    if type is PTR:
        unit = e.spaces.of(value)[0].unit
        e.names[value] = e.writer.let("u32", f"{text} / {word(unit)}" if unit > 1 else text)
        return
    if type.size == 8:
        text = f"vec2u({text}, {_word_at(offset + 4)})"
    if offset % 4:
        text += f" >> {word(offset % 4 * 8)}"
    e.names[value] = e.let(type, arithmetic.from_bits(text, type))


def _emit(e: Emitter, op: Op) -> None:
    if op.spec not in _RULES:
        raise InternalError(f"there is no WGSL for `{op.spec}`", None, op.span)
    names = _RULES[op.spec](e, op) or ()
    e.names.update(zip(op.results, [names] if isinstance(names, str) else names, strict=True))


def _function(e: Emitter, function: Function, offsets: dict[Value, int]) -> str:
    e.start(function)
    declared = [f"{name}: vec3u" for name in threads.COORDINATES]
    for i, value in enumerate(function.body.params):
        if function is not e.module.entry:
            e.names[value] = f"argument{i}"
            declared.append(f"argument{i}: {e.type(value)}")
        elif value in offsets:
            _read_parameter(e, value, offsets[value])
    Control(e, function, partial(_emit, e)).region(function.body)
    head = f"fn {e.function_names[function]}({', '.join(declared)})"
    return f"// {function.name!a}\n{e.writer.text(head)}"


def _declaration(each: Memory) -> str:
    element = f"u{8 * each.word}"
    element = f"atomic<{element}>" if each.is_atomic else element
    if each.space == "storage":
        access = "read_write" if each.is_written else "read"
        return f"var<storage, {access}> {each.name}: array<{element}>;"
    length = each.words or f"dynamic_bytes / {word(each.word)} + 1u"
    type = f"array<{element}, {length}>"
    if not each.buffer or each.buffer.data is None:
        return f"var<{each.space}> {each.name}: {type};"
    data = each.buffer.data
    words = (int.from_bytes(data[i : i + 4], "little") for i in range(0, max(1, len(data)), 4))
    return f"var<private> {each.name} = {type}({', '.join(map(word, words))});"


def _binding(each: Memory, module: Module) -> dict[str, Any]:
    found: dict[str, Any] = {"type": "storage" if each.is_written else "read-only-storage"}
    if each.buffer and each.buffer.data is not None:
        data = each.buffer.data + bytes(-len(each.buffer.data) % 4)
        return found | {"name": "<constants>", "data": data.hex()}
    found["name"] = module.entry.names[each.parameters[0]]
    return found | {"bytes": 8 * messages.WORDS} if found["name"] == "<log>" else found


def _described(value: Value, offset: int, entry: Function) -> dict[str, Any]:
    found = {"name": entry.names[value], "offset": offset, "type": value.type.name}
    if fact := entry.facts.get(value):
        if fact.zeros:
            found["multiple"] = 1 << fact.zeros
        if fact.low == 0 and value.type is not PTR:
            found["least"] = fact.low
    return found


def compile_shader(module: Module, features: Adapter) -> Shader:
    refuse_what_is_missing(module, features)
    simplify(module)
    module.functions = called_functions(module)[::-1]
    remove_dead_code(module)
    spaces = Spaces(module)
    offsets, size = _offsets(module.entry)
    args = {arg for op in module.entry.body.walk() for arg in op.args}
    used = {x: at for x, at in offsets.items() if x in args and (features.f64 or x.type is not F64)}
    steady = {
        op
        for op in module.walk()
        if op.spec is ops.LOAD
        and all(x.space == "storage" and not x.is_written for x in spaces.of(op.args[0]))
    }
    e = Emitter(module, spaces, lockstep.mask_divergence(module.functions, steady))
    refuse_deep_nests(module, features)
    e.high_words = {x: _word_at(at + 4) for x, at in offsets.items() if x.type is PTR}
    code = "\n\n".join([_function(e, function, used) for function in module.functions])
    definitions = _library() | e.globals | {x.name: _declaration(x) for x in spaces.memories}
    definitions["status"] = "var<storage, read_write> status: atomic<u32>;"
    code += "\n\n" + _main(_needed(code, definitions), code, features)
    needed = _needed(code, definitions)

    bound = {x.name: _binding(x, module) for x in spaces.memories if x.space == "storage"}
    bound["status"] = {"type": "storage", "name": "<status>", "bytes": 4}
    bound = {name: x for name, x in bound.items() if name in needed}
    if len({x["name"] for x in bound.values()}) < len(bound):
        raise InternalError("two arrays have one name, and a launch binds them by it")
    if len(bound) > features.storage_buffers:
        problem = f"WebGPU has no more than {features.storage_buffers} buffers on this adapter"
        hint = "pack arrays into one; `print`, `assert` and large constants take a buffer each"
        raise CompileError(f"{problem}, and the kernel needs {len(bound)}", hint, module.span)
    for number, name in enumerate(bound, 1):
        needed[name] = f"@group(0) @binding({number}) {needed[name]} // {bound[name]['name']!a}"
    uniform = f"@group(0) @binding(0) var<uniform> parameters: array<vec4u, {size // 16}>;"
    shared = [x for x in spaces.memories if x.space == "workgroup" and x.name in needed]
    layout = {
        "entry": "main",
        "constants": [name for name, x in needed.items() if x.startswith("override")],
        "parameter_bytes": size,
        "parameters": [
            _described(x, at, module.entry)
            for x, at in offsets.items()
            if x in used or (x.type is PTR and spaces.of(x)[0].name in needed)
        ],
        "bindings": [{"type": "uniform", "name": "<parameters>"}, *bound.values()],
        "shared_bytes": sum(round_up((x.words or 1) * x.word, 16) for x in shared)
        + sum(round_up(4 * _LIBRARY_WORDS.get(name, 0), 16) for name in needed),
        "shared_bytes_per_warp": _LANE_BYTES * threads.WARP_SIZE if "lanes" in needed else 0,
    }
    ordered = sorted(needed.values(), key=lambda x: (not x.startswith("@"), x.startswith("fn")))
    return Shader("\n".join([uniform, *ordered, "", code, ""]), layout, e.fault_sites)


def _main(needed: dict[str, str], code: str, features: Adapter) -> str:
    before = [
        f"if {threads.LANE} == 0u {{ atomicStore(&{name}[{at}], 0u); }}"
        for name, words in _CLEARED.items()
        for at in (map(word, range(words)) if words <= 2 else _WARP_WORDS)
        if name in needed
    ]
    if before:
        before.append("workgroupBarrier();")
    has_loops = re.search(r"\b(loop|while|for|switch)\b", code + "".join(needed.values()))
    after = []
    if features.cuts_loops and has_loops:
        fault = word(threads.LOOPS_WERE_CUT)
        after.append(f"if !loops_still_work() {{ atomicMax(&status, {fault}); }}")
    return _MAIN.format(_indented(before), _indented(after))


def _indented(lines: list[str]) -> str:
    return "".join(f"  {line}\n" for line in lines)
