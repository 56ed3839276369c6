"""The bundle file. Later releases must read whatever an earlier one wrote.

It is the line `pyptx bundle 2`, a line with the SHA-256 of the rest, and then JSON compressed by
zlib: an object with an entry for each kernel, as these classes describe. The version also fixes
what the code expects: parameters as `abi/slots.py` lays them out, the log of `abi/messages.py`,
the fields of a TensorMap, and the questions of `abi/questions.py`. Version 1 had no `answers`.
"""

from __future__ import annotations

import hashlib
import json
import re
import zlib
from typing import Any, NamedTuple

from pyptx.abi.elements import Element, Struct
from pyptx.abi.types import ScalarType
from pyptx.errors import Error
from pyptx.runtime.bundles import schema

VERSION = 2

# An argument is one of these, where the first key says which:
#   {"number": type, "weak", "small"}
#   {"array": element, "ndim", "unit_axis", "contiguous", "aligned", "small"}
#   {"group": [argument, ...], "names": [field, ...]}
#   {"constant": text}
Spec = dict[str, Any]


class Code(NamedTuple):
    arch: str
    ptx: str
    cubin: str  # in base 64; empty if there was no ptxas
    entry: str
    written: list[int]
    sites: list[Any]
    has_log: bool
    shared_bytes: int
    hosted_shared: int
    dynamic_shared_bytes: int
    needs_stack: bool
    tensor_maps: list[Any]


class Variant(NamedTuple):
    args: list[Spec]
    may_overlap: bool
    small_grid: bool
    cluster: list[int]
    cooperative: bool
    codes: list[Code]
    answers: list[Any]  # each a question's fields, and then the answer that the code is for


class Entry(NamedTuple):
    names: list[str]
    positional: int
    defaults: dict[str, Any]  # those that JSON can hold
    max_threads: int | None
    signatures: list[list[Variant]]  # each from the fastest to the most general


def element_spec(element: Element) -> Any:
    if not isinstance(element, Struct):
        return element.name
    return [element.itemsize, [[x.name, x.offset, element_spec(x.element)] for x in element.fields]]


def constant_text(value: Any) -> str | None:
    """Equal only for constants that compile alike; None for those that have no such text."""
    if type(value) is tuple:
        parts = list(map(constant_text, value))
        return None if None in parts else f"({''.join(f'{part}, ' for part in parts)})"
    if isinstance(value, ScalarType):
        return f"px.{value.name}"
    return ascii(value) if type(value) in (type(None), bool, int, float, str) else None


def _plain(value: Any) -> Any:
    if isinstance(value, (Code, Variant, Entry)):
        return {name: _plain(item) for name, item in value._asdict().items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def seal(payload: bytes) -> bytes:
    body = zlib.compress(payload, 9)
    return f"pyptx bundle {VERSION}\n{hashlib.sha256(body).hexdigest()}\n".encode() + body


def encode(entries: dict[str, Entry]) -> bytes:
    return seal(json.dumps({name: _plain(entry) for name, entry in entries.items()}).encode())


def _variant(fields: dict[str, Any]) -> Variant:
    return Variant(**fields)._replace(codes=[Code(**code) for code in fields["codes"]])


def _entry(fields: dict[str, Any]) -> Entry:
    schema.check(fields, schema.ENTRY, "a kernel")
    signatures = [list(map(_variant, each)) for each in fields["signatures"]]
    if any(len(x.args) != len(fields["names"]) for each in signatures for x in each):
        raise ValueError("a signature has the wrong number of arguments")
    return Entry(**fields)._replace(signatures=signatures)


def _add_answers(kernels: dict[str, Any]) -> None:
    for entry in kernels.values():
        for variants in entry["signatures"]:
            for variant in variants:
                variant["answers"] = []


def decode(data: bytes, name: str) -> dict[str, Entry]:
    again = "copy it again in binary mode, or rebuild it with `pyptx build`"
    if not (header := re.match(rb"pyptx bundle (\d{1,9})\r?\n", data)):
        raise Error(f"{name} is not a pyptx bundle", "make one with `pyptx build`")
    if int(header[1]) > VERSION:
        problem = f"{name} has format {int(header[1])}, and this pyptx reads up to {VERSION}"
        raise Error(problem, "upgrade pyptx, or rebuild the bundle with this version")
    checksum, _, body = data[header.end() :].partition(b"\n")
    if checksum != hashlib.sha256(body).hexdigest().encode():
        raise Error(f"{name} is damaged: its checksum does not match", again)
    try:
        kernels = json.loads(zlib.decompress(body))
        if int(header[1]) == 1:
            _add_answers(kernels)
        return {kernel: _entry(x) for kernel, x in kernels.items()}
    except (zlib.error, KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise Error(f"{name} is damaged: {error}", again) from None
