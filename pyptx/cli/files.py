"""Writes a command's output."""

from __future__ import annotations

import os
from pathlib import Path

from pyptx.errors import Error


def write_whole(path: Path, data: bytes) -> None:
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        temporary.write_bytes(data)
        temporary.replace(path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}", "choose another folder") from None
    finally:
        temporary.unlink(missing_ok=True)
    print(f"wrote {path} ({len(data)} bytes)")
