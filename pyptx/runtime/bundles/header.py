"""Writes bundled kernels as one C header, which needs nothing but the driver."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from string import Template

from pyptx.abi import messages, questions, slots
from pyptx.abi.signature import SMALL_GRID, VECTOR_BYTES, NumberArg
from pyptx.abi.target import GPU_STACK_BYTES
from pyptx.abi.types import BY_NAME, ir_type
from pyptx.errors import Error
from pyptx.ir.ops import SMALL_SPAN
from pyptx.runtime.bundles import c_spelling
from pyptx.runtime.bundles.format import Code, Entry, Spec, Variant
from pyptx.runtime.bundles.packing import describe, number_of

_C_TYPES = {"f32": "float", "f64": "double", "bool": "uint8_t", "c64": "px_c64", "c128": "px_c128"}


def _template(name: str, **values: object) -> str:
    return Template(Path(__file__).with_name(f"{name}.h.in").read_text("ascii")).substitute(values)


def _leaves(spec: Spec, name: str) -> Iterator[tuple[str, Spec]]:
    if "group" in spec:
        fields = spec["names"] or range(len(spec["group"]))
        for field, inner in zip(fields, spec["group"], strict=True):
            yield from _leaves(inner, f"{name}_{field}")
    elif "constant" not in spec:
        yield name, spec


def _parameters(entry: Entry, variant: Variant) -> list[tuple[str, Spec]]:
    leaves = [x for pair in zip(variant.args, entry.names, strict=True) for x in _leaves(*pair)]
    names = c_spelling.parameter_names(name for name, _ in leaves)
    return [(name, spec) for name, (_, spec) in zip(names, leaves, strict=True)]


def _c_type(spec: Spec) -> str:
    if "array" in spec:
        return f"px_{spec['array'] if isinstance(spec['array'], str) else 'record'}_{spec['ndim']}d"
    scalar = BY_NAME[spec["number"]]  # narrow floats are passed as their bits
    return (
        _C_TYPES.get(scalar.name)
        or f"{'int' if ir_type(scalar).is_signed else 'uint'}{ir_type(scalar).bits}_t"
    )


def _array_type(spec: Spec) -> str:
    name, n = _c_type(spec), max(spec["ndim"], 1)
    body = f"typedef struct {{ CUdeviceptr data; int64_t shape[{n}], strides[{n}]; }} {name};"
    return f"#ifndef {name.upper()}\n#define {name.upper()}\n{body}\n#endif"


def _sizes(element: object) -> tuple[int, int]:
    """An element's size and alignment."""
    if isinstance(element, str):
        return BY_NAME[element].itemsize, ir_type(BY_NAME[element]).size
    assert isinstance(element, list)
    align = max(_sizes(field[2])[1] for field in element[1])
    return element[0], min(align, element[0] & -element[0])


def _array_tests(facts: str, spec: Spec) -> list[str]:
    tests = [f"{facts}.{key}" for key in ("contiguous", "aligned", "small") if spec[key]]
    if spec["unit_axis"] >= 0:
        tests.append(f"{facts}.unit_axis == {spec['unit_axis']}")
    return tests


def _put(value: str, slot: slots.Slot) -> str:
    """A C statement that fills one slot."""
    return f"px_put_integer(&buffer, {value}, {slot.type.size});"


def _number_puts(name: str, number: NumberArg) -> list[str]:
    first = slots.of_number(number)[0]
    if not number.weak:
        return [f"px_put(&buffer, &{name}, sizeof {name}, {first.type.size});"]
    if first.type.is_int:
        return [_put(name, first)]
    doubles = [slot for slot in slots.of_number(number) if slot.role is slots.Role.NUMBER]
    return [f"px_put_float(&buffer, {name}{slot.suffix});" for slot in doubles]  # with its single


def _answer_test(
    arrays: list[str], specs: dict[str, Spec], kind: str, number: int, axis: int, answer: int
) -> str:
    if kind == questions.BLOCK:
        return f"at.block[{axis}] == {answer}"
    name = arrays[number]
    if kind == questions.EXTENT:
        is_long = answer == questions.TOO_LONG
        return f"{name}.shape[{axis}] " + (
            f"> {questions.MAX_EXTENT}" if is_long else f"== {answer}"
        )
    if not answer:
        return "1"
    if kind == questions.WHOLE_VECTORS:
        return f"{name}.shape[{axis}] * {_sizes(specs[name]['array'])[0]} % {VECTOR_BYTES} == 0"
    return " && ".join(f"{name}.shape[{i}] > 0" for i in range(specs[name]["ndim"])) or "1"


def _variant(parameters: list[tuple[str, Spec]], variant: Variant, number: int) -> list[str]:
    """C that launches this variant, if the arguments suit it."""
    tests = [f"at.grid[0] < {SMALL_GRID}"] if variant.small_grid else []
    puts, arrays = [], [name for name, spec in parameters if "array" in spec]
    for name, spec in parameters:
        if "array" in spec:
            facts, ndim = f"facts[{arrays.index(name)}]", spec["ndim"]
            size = slots.of_array(1, spec["small"])[-1].type.size
            tests += _array_tests(facts, spec)
            puts.append(
                f"px_put_array(&buffer, {name}.data, {ndim}, {name}.shape, &{facts}, {size});"
            )
        else:
            if spec["small"]:
                tests.append(f"{name} >= 0 && {name} - INT32_MAX <= 0")
            puts += _number_puts(name, number_of(spec))
    tests += [_answer_test(arrays, dict(parameters), *x) for x in variant.answers]
    for i, j in itertools.combinations(range(len(arrays)), 2):
        if not variant.may_overlap and {i, j} & {*variant.codes[0].written}:
            tests.append(f"px_apart(&facts[{i}], &facts[{j}])")
    if variant.codes[0].has_log:
        address, kernel_number = slots.LOG
        puts.append(f"px_put(&buffer, &module->log, {address.type.size}, {address.type.size});")
        puts.append(_put("0", kernel_number))
    body = [*puts, f"return px_start(&module->loaded[{number}], at, &buffer);"]
    condition = "\n        && ".join(tests) or "1"
    return [f"    if ({condition}) {{", *(f"        {line}" for line in body), "    }"]


def _function(
    kernel: str, symbol: str, prefix: str, entry: Entry, variants: list[Variant], first: int
) -> str:
    parameters = _parameters(entry, variants[0])
    arrays = [(name, spec) for name, spec in parameters if "array" in spec]
    declared = [f"const {prefix}_module *module", "px_launch at"]
    declared += [f"{_c_type(spec)} {name}" for name, spec in parameters]
    shown = (f"{n}: {describe(x)}" for n, x in zip(entry.names, variants[0].args, strict=True))
    lines = [
        *(_array_type(spec) for _, spec in arrays),
        c_spelling.comment(f"{kernel}({', '.join(shown)})"),
        f"static inline CUresult {symbol}({', '.join(declared)}) {{",
        *([f"    px_facts facts[{len(arrays)}];"] if arrays else []),
        "    px_buffer buffer;\n    buffer.size = 0;",
    ]
    for i, (array, spec) in enumerate(arrays):
        fields = f"{array}.data, {spec['ndim']}, {array}.shape, {array}.strides"
        survey = "px_survey(&facts[{}], {}, {}, {})".format(i, fields, *_sizes(spec["array"]))
        lines.append(f"    if (!{survey}) return PX_INVALID_VALUE;")
    for number, variant in enumerate(variants, first):
        lines += _variant(_parameters(entry, variant), variant, number)
    return "\n".join([*lines, "    return PX_INVALID_VALUE;", "}", ""])


def _code(code: Code) -> str:
    stack = 3 * GPU_STACK_BYTES if code.needs_stack else 0
    sizes = f"{code.hosted_shared}, {code.dynamic_shared_bytes}, {stack}"
    return f'{{{c_spelling.string(code.ptx)},\n"{code.entry}", {sizes}}}'


def header_text(stem: str, entries: dict[str, Entry]) -> str:
    """`stem` is the header's file name, without its suffix."""
    prefix, functions, every = c_spelling.prefix_for(stem), [], list[Variant]()
    counts = {name: len(entry.signatures) for name, entry in entries.items()}
    symbols = c_spelling.function_names(prefix, counts)
    for name, entry in entries.items():
        for number, variants in enumerate(entry.signatures, 1):
            if variants[0].cooperative or any(code.tensor_maps for code in variants[0].codes):
                problem = f"{name} uses TMA or a cooperative launch, which a C header cannot do"
                raise Error(problem, "leave it out with --kernel, or use only the bundle")
            symbol = symbols[name, number]
            functions.append(_function(name, symbol, prefix, entry, variants, len(every)))
            every += variants
    # The number comes first because no kernel's name can start with one.
    tables = [
        f"static const px_code {prefix}_{i}_codes[] = {{\n" + ",\n".join(map(_code, x.codes)) + "};"
        for i, x in enumerate(every)
    ]
    loads = "\n".join(
        f"    if (!status) status = px_load(&module->loaded[{i}], "
        f"{prefix}_{i}_codes, {len(x.codes)});"
        for i, x in enumerate(every)
    )
    has_log = int(any(code.has_log for variant in every for code in variant.codes))
    numbers = {"count": len(every), "log_bytes": 8 * messages.WORDS, "failed": messages.FAILED}
    module = _template("module", prefix=prefix, loads=loads, has_log=has_log, **numbers)
    guard = f"PYPTX_{c_spelling.spelled_out(stem).upper()}_H"
    note = "Written by `pyptx build`. Strides count elements."
    parts = [
        f"/* {note} */\n#ifndef {guard}\n#define {guard}",
        _template("common", span=SMALL_SPAN),
        *tables,
        module,
        *functions,
    ]
    return "\n".join([*parts, "#endif\n"])
