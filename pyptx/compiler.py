"""The way from the runtime to the compiler: one `Job` in, one `Program` out.

Importing this is cheap. The front end and a back end are loaded when a job needs them. Neither is
thread-safe, so the caller holds the compile lock.
"""

from __future__ import annotations

import enum
import gc
import operator
import pickle
import sys
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pyptx import stacks
from pyptx.abi.binary import Binary, file_version
from pyptx.abi.machine import Machine
from pyptx.abi.questions import Unanswered
from pyptx.abi.signature import Signature
from pyptx.abi.target import Target
from pyptx.capture.dependencies import Dependencies
from pyptx.capture.spans import Files, files_of, store_span
from pyptx.errors import CompileError, Span
from pyptx.ir import ops
from pyptx.ir.nodes import Module, Options

if TYPE_CHECKING:
    from pyptx.frontend.entry import Translation

Memo = Callable[[str, Callable[[], bytes]], bytes]  # finds a named part on disk, or makes it
_PYTHON_FRAMES = 12_000  # enough for the deepest nesting that the other limits allow


class Form(enum.Enum):
    KERNEL = enum.auto()
    TYPES = enum.auto()  # no code, only what `internal.note_types` was given
    C_FUNCTION = enum.auto()  # an object file for this processor, with a function named `entry`
    BARE_CODE = enum.auto()  # that function, needing no linker; empty if it cannot be had


class Roots(tuple[Any, ...]):
    """The function, its constant arguments, and the classes in its signature; each by identity."""

    def __hash__(self) -> int:
        return hash(tuple(map(id, self)))

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Roots) and len(self) == len(other)
        return is_alike and all(map(operator.is_, self, other))  # type: ignore[call-overload]

    def __ne__(self, other: object) -> bool:
        return not self == other


@dataclass(frozen=True)
class Job:
    """With what the function reads while it is compiled, this settles the program."""

    roots: Roots
    signature: Signature
    options: Options
    target: Target
    machine: Machine = field(default_factory=Machine)
    form: Form = Form.KERNEL
    with_texts: bool = False  # whether to keep each stage for reading
    listed_pass: str | None = None  # the pass after which the IR is kept, if not the last
    with_advice: bool = False  # whether to look for ops that are slow on a GPU


class Link(NamedTuple):
    """Code that the driver must link in: a `px.extern`'s, or with None, the device runtime."""

    code: Any
    span: Span | None


class Program(NamedTuple):
    binary: Binary  # for a GPU, it has PTX and no code yet
    dependencies: Dependencies
    links: tuple[Link, ...] = ()
    span_of_line: Callable[[int | None], Span | None] = lambda line: None  # of inline PTX
    ir_lines: tuple[tuple[str, Span | None], ...] = ()
    source_files: tuple[tuple[str, str], ...] = ()  # as line information spells each, and its path
    noted_types: tuple[Any, ...] = ()
    slow_ops: tuple[tuple[str, Span | None], ...] = ()  # the kind of each, and its place
    function_files: Files = ()  # by which spans are stored


def pass_names() -> list[str]:
    from pyptx.ir.pipeline import PASSES

    return [each.name for each in PASSES]


def preload() -> None:
    """Load the compiler now, so that processes that are forked later need not."""
    import pyptx.frontend.entry
    import pyptx.llvm.toolchain  # noqa: F401


def compile(job: Job, memo: Memo) -> Program:
    with _room_to_compile():
        program, module = _front_end(job)
        return _back_end(job, module, program, memo) if module else program


def start(job: Job) -> tuple[Dependencies, bytes]:
    """The half of `compile` that reads Python's objects. Any process can `finish` the bytes."""
    with _room_to_compile():
        program, module = _front_end(job)
        rest = replace(job, roots=Roots(), signature=Signature((), (), True))
        fields = program.binary, program.ir_lines, program.function_files
        return program.dependencies, pickle.dumps((rest, module, *fields))


def finish(started: bytes, memo: Memo) -> Program:
    """The other half. Its program has no dependencies; `start` gave those."""
    with _room_to_compile():
        job, module, binary, ir_lines, files = pickle.loads(started)
        program = Program(binary, Dependencies(()), ir_lines=ir_lines, function_files=files)
        return _back_end(job, module, program, memo) if module else program


def _front_end(job: Job) -> tuple[Program, Module | None]:
    """There is a module if a back end has anything to do."""
    try:
        translation, ir_lines = _optimised(job, threads_may_fail=False)
    except Unanswered as asked:
        return Program(Binary.asking(asked.questions), asked.dependencies), None
    program = _without_code(translation, ir_lines)
    return program, None if job.form is Form.TYPES else translation.module


def _back_end(job: Job, module: Module, program: Program, memo: Memo) -> Program:
    return stacks.call(lambda: _BACK_ENDS[job.target.kind](job, module, program, memo))


@contextmanager
def _room_to_compile() -> Iterator[None]:
    """Allow deep recursion, and pause the collector: its passes would make the time superlinear."""
    limit, was_collecting = sys.getrecursionlimit(), gc.isenabled()
    gc.disable()
    sys.setrecursionlimit(max(limit, _PYTHON_FRAMES))
    try:
        yield
    except RecursionError:
        hint = "move part of it into a loop, or into @px.func(inline=False)"
        raise CompileError("the kernel nests too deeply to compile", hint) from None
    finally:
        sys.setrecursionlimit(limit)
        if was_collecting:
            gc.enable()


def _optimised(
    job: Job, threads_may_fail: bool
) -> tuple[Translation, list[tuple[str, Span | None]]]:
    from pyptx.frontend import entry, limits
    from pyptx.ir import pipeline
    from pyptx.ir.analysis.failures import may_fail_apart
    from pyptx.ir.text import to_lines

    returns = job.form in (Form.C_FUNCTION, Form.BARE_CODE)
    translation = entry.translate(
        job.roots, job.signature, job.options, job.target, returns, threads_may_fail
    )
    module, ir_lines = translation.module, []

    def keep_text(name: str) -> None:
        if job.with_texts and name == (job.listed_pass or pipeline.PASSES[-1].name):
            ir_lines.extend(to_lines(module))

    pipeline.run(module, keep_text)
    # Only the passes can tell which checks remain, and the library waits differently if any do.
    if translation.needs.asked_about_failure and not threads_may_fail and may_fail_apart(module):
        return _optimised(job, threads_may_fail=True)
    limits.check_memory(module, job.target, translation.needs.needs_stack)
    return translation, ir_lines


def _without_code(translation: Translation, ir_lines: list[tuple[str, Span | None]]) -> Program:
    from pyptx.ir.analysis.effects import read_pointers, written_pointers
    from pyptx.ir.analysis.shared_memory import lay_out_shared

    module, dependencies, needs, has_log = translation
    written, read, files = written_pointers(module), read_pointers(module), files_of(dependencies)
    binary = Binary(
        code=b"",
        entry="",
        written=[number for number, array in enumerate(module.arrays) if array in written],
        reads=[array in read for array in module.arrays],
        sites=[(site.template, store_span(site.span, files)) for site in needs.sites],
        has_log=has_log,
        shared_bytes=lay_out_shared(module).size,
        dynamic_shared_bytes=needs.dynamic_shared_bytes,
        needs_stack=needs.needs_stack,
        tensor_maps=needs.tensor_maps,
        details={},
        texts={"ir": "".join(f"{line}\n" for line, _ in ir_lines)} if ir_lines else {},
        files={},
    )
    return Program(
        binary,
        dependencies,
        ir_lines=tuple(ir_lines),
        noted_types=tuple(needs.noted_types),
        function_files=files,
    )


def _for_cuda(job: Job, module: Module, program: Program, memo: Memo) -> Program:
    from pyptx.ir.analysis.shared_memory import lay_out_shared
    from pyptx.nvptx.compiler import compile_ptx, rearrange
    from pyptx.nvptx.line_info import recorded_path
    from pyptx.nvptx.optix import pipeline_of

    rearrange(module)
    if job.with_advice:
        from pyptx.ir.analysis.slowness import find_slow_ops

        program = program._replace(slow_ops=tuple(find_slow_ops(module)))
    ptx = compile_ptx(module, job.target, job.machine, memo, job.with_texts)
    calls = [op for op in module.walk() if op.spec is ops.LAUNCH or "code" in op.attrs]
    texts = program.binary.texts | {"ptx": ptx.text}
    binary = program.binary._replace(
        entry=ptx.entry,
        shared_bytes=lay_out_shared(module).size,
        details={"hosted_shared": ptx.hosted_shared, "arch": ptx.arch, "is_whole": not calls},
        texts=texts | {"llvm": ptx.llvm} if job.with_texts else texts,
        files={ptx.libdevice: file_version(ptx.libdevice)} if ptx.libdevice else {},
    )
    binary.details["starts_early"] = module.starts_early
    if module.programs:
        binary.details["pipeline"] = pipeline_of(module)
    paths = {span.file for _, span in program.ir_lines if span}
    return program._replace(
        binary=binary,
        links=tuple(Link(op.attrs.get("code"), op.span) for op in calls),
        span_of_line=ptx.asm_at,
        source_files=tuple((recorded_path(path), path) for path in paths),
    )


def _for_cpu(job: Job, module: Module, program: Program, memo: Memo) -> Program:
    from pyptx.cpu import compiler

    binary, files = program.binary, program.function_files
    if job.form is Form.C_FUNCTION:
        code = compiler.compile_library(module, job.machine)
        return program._replace(binary=binary._replace(code=code))
    if job.form is Form.BARE_CODE:
        return program._replace(binary=binary._replace(code=compiler.compile_function(module)))
    host = compiler.compile_kernel(module, job.machine, job.with_texts)
    details: dict[str, Any] = {
        "waits": [(store_span(span, files), in_warp) for span, in_warp in host.wait_sites],
        "cluster": host.cluster,
        "stack_bytes": host.stack_bytes,
        "gang_size": host.gang_size,
        "by_thread": b64encode(zlib.compress(host.by_thread.encode(), 1)).decode(),
    }
    if host.checked:
        details["granule"], sites = host.checked
        details["sites"] = [store_span(span, files) for span in sites]
    texts = binary.texts | {"llvm": host.llvm} if job.with_texts else {}
    return program._replace(
        binary=binary._replace(code=host.object, entry="run", details=details, texts=texts)
    )


def compile_by_thread(packed: str, machine: Machine) -> bytes:
    """The object file for the detail "by_thread" of a CPU kernel."""
    from pyptx.cpu import compiler

    text = zlib.decompress(b64decode(packed)).decode()
    return stacks.call(lambda: compiler.compile_by_thread(text, machine))


def _for_webgpu(job: Job, module: Module, program: Program, memo: Memo) -> Program:
    from pyptx.webgpu.compiler import compile_shader

    binary, files = program.binary, program.function_files
    shader = compile_shader(module, job.machine.adapter)
    details = {
        "layout": shader.layout,
        "span": store_span(module.span, files),
        "fault_sites": [store_span(span, files) for span in shader.fault_sites],
    }
    texts = binary.texts | {"wgsl": shader.text} if job.with_texts else {}
    code, entry = shader.text.encode(), shader.layout["entry"]
    return program._replace(
        binary=binary._replace(code=code, entry=entry, details=details, texts=texts)
    )


_BACK_ENDS = {"cuda": _for_cuda, "cpu": _for_cpu, "webgpu": _for_webgpu}
