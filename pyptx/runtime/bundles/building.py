"""Compiles kernels for a bundle.

Nothing can be compiled later, so each signature gets up to three variants: the one that its example
asks for, one for arrays of any alignment, and one for any strides, sizes and overlaps.
"""

from __future__ import annotations

import base64
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyptx.abi.annotations import signature_of
from pyptx.abi.questions import OPTIMISATIONS
from pyptx.abi.signature import Argument, ArrayArg, ConstArg, GroupArg, NumberArg, Signature
from pyptx.capture.spans import load_span
from pyptx.driver import tools
from pyptx.errors import CompileError, Error
from pyptx.runtime.bundles.format import Code, Entry, Spec, Variant, constant_text, element_spec
from pyptx.runtime.devices.platform import Platform
from pyptx.runtime.jit import cache
from pyptx.runtime.jit.reflection import Reflection
from pyptx.runtime.launch.kernel import Kernel, jit_of

Example = tuple[Reflection, Signature]


def _changed(signature: Signature, change: Callable[[Any], Any]) -> Signature:
    def visit(arg: Argument) -> Any:
        if isinstance(arg, GroupArg):
            return arg._replace(items=tuple(map(visit, arg.items)))
        return arg if isinstance(arg, ConstArg) else change(arg)

    return signature._replace(args=tuple(map(visit, signature.args)))


def _unaligned(arg: Any) -> Any:
    return arg._replace(vector_aligned=False) if isinstance(arg, ArrayArg) else arg


def _strided(arg: Any) -> Any:
    is_array = isinstance(arg, ArrayArg) and arg.ndim
    return arg._replace(unit_axis=-1, contiguous=False) if is_array else arg


def _spec(arg: Argument, constants: Iterator[Any]) -> Spec:
    if isinstance(arg, NumberArg):
        return {"number": arg.type.name, "weak": arg.weak, "small": arg.small}
    if isinstance(arg, GroupArg):
        return {"group": [_spec(x, constants) for x in arg.items], "names": list(arg.names)}
    if isinstance(arg, ArrayArg):
        if arg.unit != arg.element.itemsize:
            raise Error(
                "an example array has odd strides", "use a type such as px.Array[px.f32, 1]"
            )
        facts = {name: getattr(arg, name) for name in ("ndim", "unit_axis", "contiguous", "small")}
        return {"array": element_spec(arg.element), "aligned": arg.vector_aligned} | facts
    if (text := constant_text(value := next(constants))) is None:
        hint = "use numbers, strings, types and tuples of those; let the kernel capture the rest"
        raise Error(f"a bundle cannot take the constant {value!r}", hint)
    return {"constant": text}


def _code(found: cache.Found, kernel: Kernel, platform: Platform) -> Code:
    binary, dependencies, _ = found
    if not binary.details.get("is_whole", True):
        problem = f"{kernel.__name__} uses px.extern or launches kernels, so it cannot be bundled"
        raise Error(problem, "ship its source instead")
    ptx, arch = binary.texts.get("ptx", ""), binary.details.get("arch", platform.target.arch)
    cubin = tools.assemble(ptx, arch).cubin if ptx and tools.find("ptxas") else binary.code
    sites = []
    for template, stored in binary.sites:
        span = load_span(stored, dependencies)
        sites.append([template, [[os.path.basename(span.file), *span[1:5]]] if span else []])
    copied = "entry written has_log shared_bytes dynamic_shared_bytes needs_stack tensor_maps"
    return Code(
        arch,
        ptx,
        base64.b64encode(cubin).decode(),
        sites=sites,
        hosted_shared=binary.details.get("hosted_shared", 0),
        **{name: getattr(binary, name) for name in copied.split()},
    )


def _variants(kernel: Kernel, example: Example, platforms: Sequence[Platform]) -> list[Variant]:
    reflection, signature = example
    if reflection.resources:
        raise Error("a bundle cannot take a texture", "pass an array")
    roots, count = jit_of(kernel).roots(reflection), len(reflection.arrays)
    unaligned = _changed(fastest := signature._replace(overlaps=()), _unaligned)
    pairs = tuple((i, j) for j in range(count) for i in range(j))
    large = _changed(unaligned, lambda x: x._replace(small=False))
    large = large._replace(overlaps=pairs, small_grid=False)

    def answering(signature: Signature, asked: Sequence[Any]) -> Signature:
        answers = reflection.answered(jit_of(kernel).usual_block(), signature, asked).answers
        if signature._replace(answers=()) != fastest:
            answers = tuple((x, 0 if x.kind in OPTIMISATIONS else n) for x, n in answers)
        return signature._replace(answers=answers)

    def build(wanted: Signature) -> Variant:
        constants, codes = iter(reflection.constants), []
        args, overlaps, small_grid, cluster, cooperative, *_ = wanted
        specs = [_spec(arg, constants) for arg in args]
        for platform in platforms:
            job = platform.job(roots, wanted, jit_of(kernel).options)
            job, found = cache.settle(job, platform, answering)
            codes.append(_code(found, kernel, platform))
            wanted = job.signature
        answers = [[*question, answer] for question, answer in wanted.answers]
        return Variant(
            specs, bool(overlaps), small_grid, list(cluster), cooperative, codes, answers
        )

    found = list(map(build, dict.fromkeys([fastest, unaligned])))
    try:
        return [*found, build(_changed(large, _strided))]
    except CompileError:  # it needs contiguous arrays
        return [*found, build(large)]


def entry_for(kernel: Kernel, examples: Sequence[Example], platforms: Sequence[Platform]) -> Entry:
    parameters = jit_of(kernel).parameters
    if parameters.code.co_flags & inspect.CO_VARARGS:
        raise Error(f"{kernel.__name__} has `*args`, so it cannot be bundled", "pass a tuple")
    declared = signature_of(jit_of(kernel).function, follow_wrapped=False).parameters
    plain = (type(None), bool, int, float, str)
    return Entry(
        list(parameters.names),
        parameters.code.co_argcount,
        {name: x.default for name, x in declared.items() if type(x.default) in plain},
        jit_of(kernel).options.max_threads,
        [_variants(kernel, example, platforms) for example in examples],
    )
