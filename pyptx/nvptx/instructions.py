"""What inline PTX needs of its target: a later PTX version, or an architecture's own features.

The code for Blackwell has been assembled, and never run.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from pyptx.abi import architectures
from pyptx.abi.target import Target
from pyptx.errors import CompileError, Span
from pyptx.ir.nodes import Module


class Need(NamedTuple):
    opcodes: str  # alternatives, between commas; each lists words that the opcode has
    ptx: int  # as 10 * major + minor
    is_specific: bool = False  # only a target with the suffix "a" has it
    first: int = 0  # of the compute capabilities that this applies to
    last: int = 999


# What is not here needs no more than the oldest PTX that pyptx writes for the architecture; or it
# is left to the assembler, which is offered the driver's version.
NEEDS = (
    Need("cvt e4m3x2, cvt e5m2x2", 81, first=89, last=89),
    Need("cvt satfinite f16x2 f32, cvt satfinite bf16x2 f32, cvt satfinite tf32", 81, first=80),
    Need("multimem, st async, red async", 81, first=90),
    Need("multimem acc, wgmma sp", 82, first=90),
    Need("ld b128, st b128, atom b128, tensormap", 83),
    Need("mma e4m3, mma e5m2, wgmma s8 u8", 84, first=89),
    Need("mma ordered_metadata", 85, first=80),
    Need("mma m16n8k16 e4m3, mma m16n8k16 e5m2, mma f16 e4m3, mma f16 e5m2", 87, first=89),
    Need("ld v8 f32, ld v8 b32, st v8 f32, st v8 b32", 88, first=100),
    Need("wgmma, setmaxnreg, tensormap replace", 80, is_specific=True, first=90),
    Need("tcgen05, cta_group, gather4, scatter4, im2col w", 86, is_specific=True, first=100),
    Need("mma kind, redux f32, clusterlaunchcontrol multicast", 86, is_specific=True, first=100),
    Need("e2m1x2, e2m3x2, e3m2x2, ue8m0x2", 86, is_specific=True, first=100),
    Need("ldmatrix m16n16, ldmatrix m8n16, stmatrix m16n8", 86, is_specific=True, first=100),
    Need("multimem e4m3x4, multimem e5m2x4, multimem acc f16", 86, is_specific=True, first=100),
    Need("cvt rs, tcgen05 mxf4nvf4", 87, is_specific=True, first=100),
    Need("tcgen05 block16, tcgen05 block32, tcgen05 red", 88, is_specific=True, first=100),
)


class Dialect(NamedTuple):
    arch: str
    ptx: int


def _opcodes(module: Module) -> dict[str, Span | None]:
    """Those of the inline PTX, each with the place of its first use."""
    found: dict[str, Span | None] = {}
    for op in module.walk():
        if "text" in op.attrs:
            code = re.sub(r"//[^\n]*|/\*.*?\*/", " ", op.attrs["text"], flags=re.DOTALL)
            for opcode in re.findall(r"\b[a-z]\w*\.[\w.:]+", code):
                found.setdefault(opcode, op.span)
    return found


def _needs_of(opcode: str, capability: int) -> Iterator[Need]:
    words = set(re.split(r"\.|::", opcode))
    for need in NEEDS:
        is_named = any(words.issuperset(x.split()) for x in need.opcodes.split(","))
        if is_named and need.first <= capability <= need.last:
            yield need


def dialect_for(module: Module, target: Target, driver_version: int | None) -> Dialect:
    """With a driver, its own PTX version. Without one, the oldest that serves."""
    arch = target.arch
    capability = target.capability
    version = architectures.ptx_version(arch, driver_version)
    for opcode, span in _opcodes(module).items():
        needs = list(_needs_of(opcode, capability))
        if not target.variant and any(need.is_specific for need in needs):
            arch = f"sm_{capability}a"  # which every GPU of just that architecture runs
        wanted = max((need.ptx for need in needs), default=0)
        if driver_version and wanted > version:
            raise CompileError(
                f"on sm_{capability}, `{opcode}` needs PTX {wanted / 10}, and this driver reads "
                f"up to {version / 10}",
                f"update the NVIDIA driver to {architectures.first_driver(wanted)} or later",
                span,
            )
        version = max(version, wanted)
    return Dialect(arch, version)
