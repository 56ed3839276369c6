"""GPU code that was not written in Python, and `px.extern`, which calls into it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pyptx import c_text
from pyptx.abi.signature import ArrayAnnotation, array_annotation
from pyptx.abi.types import ScalarType, ir_type, part_count, scalar_type
from pyptx.errors import CompileError
from pyptx.ir.digest import digest
from pyptx.lang.primitive import outside_kernel

Code = str | bytes | os.PathLike[str]
_BINARY = (b"\x7fELF", b"\x50\xed\x55\xba", b"!<ar")
_FILE_NAME = re.compile(r"[^\n;{}]*\.(cu|cuh|ptx|cubin|fatbin|a|o)")


class ForeignCode(NamedTuple):
    kind: str  # "binary", "ptx" or "cuda"
    data: Any  # bytes for a binary, else text
    filename: str
    headers: tuple[tuple[str, str], ...] = ()
    options: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<{self.kind} {digest(repr(tuple(self)))}>"


def read_code(
    code: Code, headers: Mapping[str, str] | None = None, options: Sequence[str] = ()
) -> ForeignCode:
    """`code` is text, bytes, or the path of a file. Its kind shows in its contents."""
    path = "source.cu"
    if isinstance(code, os.PathLike) or (isinstance(code, str) and _FILE_NAME.fullmatch(code)):
        path = os.fsdecode(code)
        try:
            with open(path, "rb") as file:
                code = file.read()
        except OSError as error:
            raise CompileError(f"cannot read {path}: {error.strerror}", "check the path") from None
    filename = os.path.basename(path)
    headers = headers or {}
    if (
        not isinstance(code, (str, bytes, bytearray, memoryview))
        or isinstance(options, str)
        or not all(isinstance(x, str) for x in (*headers, *headers.values(), *options))
    ):
        raise CompileError(
            "expected code as text, bytes or a path, headers as text, and a list of options",
            "check the arguments",
        )
    if isinstance(code, str):
        text = c_text.tidy(code, path)
    elif bytes(code[:4]) in _BINARY:
        return ForeignCode("binary", bytes(code), filename)
    else:
        text = c_text.decode(bytes(code), path)
    if not text.strip():
        raise CompileError(f"{path} is empty", "pass PTX, CUDA C++, a cubin or a fatbin")
    if re.search(r"^\s*\.version\s+\d", text, re.MULTILINE):
        # The assembler refuses all but ASCII, even in comments and in the names of source files.
        return ForeignCode(
            "ptx", text.encode("ascii", "backslashreplace").decode() + "\n", filename
        )
    included = tuple((name, c_text.tidy(header, name)) for name, header in headers.items())
    return ForeignCode("cuda", text + "\n", filename, included, tuple(options))


class Extern:
    """A device function in foreign code. `px.extern` makes one."""

    def __init__(
        self,
        name: str,
        code: ForeignCode,
        args: tuple[Any, ...],
        returns: ScalarType | None,
        cpu: Any,
    ) -> None:
        self.__name__ = name
        self._code = code
        self._args = args
        self._returns = returns
        self._cpu = cpu

    def __call__(self, *args: Any) -> Any:
        raise outside_kernel(self.__name__)

    def __repr__(self) -> str:
        return f"<extern {self.__name__}{self._args} -> {self._returns} in {self._code}>"


def _c_type(spelling: Any, may_be_array: bool) -> ScalarType | ArrayAnnotation:
    if may_be_array and (array := array_annotation(spelling)):
        return array
    scalar = None if spelling is int or spelling is float else scalar_type(spelling)
    if scalar is None or part_count(scalar) == 2 or ir_type(scalar).is_narrow_float:
        hint = (
            "use a sized integer, px.bool, px.f32 or px.f64; pass anything else through a px.Array"
        )
        raise CompileError(f"px.extern cannot pass {spelling!r}", hint)
    return scalar


def extern(
    name: str,
    code: Code,
    args: Sequence[Any] = (),
    returns: Any = None,
    *,
    headers: Mapping[str, str] | None = None,
    options: Sequence[str] = (),
    cpu: Callable[..., Any] | None = None,
) -> Extern:
    """A function for kernels to call: `name` in PTX, a relocatable cubin or `extern "C"` CUDA.

    `args` has a type for each parameter; `px.Array` passes a pointer to an array's first element.
    `cpu` is a Python function that takes its place on the CPU and on WebGPU.
    """
    if not (
        isinstance(name, str)
        and re.fullmatch(r"(?!px_|pyptx_)[A-Za-z_]\w+|[A-Za-z]", name, re.ASCII)
    ):
        raise CompileError(
            f"{name!r} cannot be the name of a device function", "pass its C name first"
        )
    if any(
        str(option).startswith(("-I", "--include", "-include", "--pre-include"))
        for option in options
    ):
        hint = "pass their text in `headers=`, so that a change recompiles the kernel"
        raise CompileError("px.extern cannot read headers from files", hint)
    result: Any = None if returns is None else _c_type(returns, False)
    return Extern(
        name, read_code(code, headers, options), tuple(_c_type(x, True) for x in args), result, cpu
    )


class Declaration(NamedTuple):
    code: ForeignCode
    args: tuple[Any, ...]
    returns: ScalarType | None
    stand_in: Any  # a Python function, for targets without PTX


def declaration_of(function: Extern) -> Declaration:
    return Declaration(function._code, function._args, function._returns, function._cpu)
