"""A compiled kernel as plain data, and its form in the cache."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

StoredSpan = list[list[Any]]  # from the innermost call outwards


class Binary(NamedTuple):
    code: bytes  # a cubin, PTX or an object file; empty if no device was there to link it
    entry: str
    written: list[int]  # the numbers of the arrays that it may write
    reads: list[bool]  # for each array, whether it may be read
    sites: list[tuple[list[Any], StoredSpan]]  # the template and position of each print and check
    has_log: bool
    shared_bytes: int
    dynamic_shared_bytes: int  # the least that a launch must ask for
    needs_stack: bool
    tensor_maps: list[Any]  # each as a TensorMap's fields
    details: dict[str, Any]  # the back end's own
    texts: dict[str, str]  # "ptx", and "ir" and "llvm" if they were asked for
    files: dict[str, list[int]]  # that were linked in, with the `file_version` of each

    @classmethod
    def asking(cls, questions: Sequence[Any]) -> Binary:
        """In place of code, what the compiler must know first. It is cached like any other."""
        return cls(b"", "", [], [], [], False, 0, 0, False, [], {"questions": questions}, {}, {})

    @property
    def questions(self) -> list[Any]:
        return list(self.details.get("questions", ()))

    def encode(self, steps: object) -> bytes:
        return json.dumps([steps, *self[1:]]).encode() + b"\n" + self.code

    @classmethod
    def decode(cls, payload: bytes) -> tuple[Any, Binary]:
        header, _, code = payload.partition(b"\n")
        steps, *fields = json.loads(header)
        return steps, cls(code, *fields)

    def is_current(self) -> bool:
        return all(file_version(path) == version for path, version in self.files.items())


def file_version(path: str) -> list[int]:
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]
