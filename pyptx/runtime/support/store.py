"""Checksummed files in a private folder of bounded size. Any fault here is only a cache miss."""

from __future__ import annotations

import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from pyptx.ir.digest import digest

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_FORMAT = "v1"
_MAGIC = b"pyptx cache 1\n"
_ENTRY = re.compile(r"[0-9a-f]{32}(-[0-9a-f]{32})?|[0-9a-f]{16}\.tmp")
_DEFAULT_LIMIT = 1 << 30
_CLOCK_TICK = 2  # seconds; a file changed more lately could change again and keep its times
_SWEEPS_PER_LIMIT = 20  # the folder is measured about this often while that many bytes are written


def _sources(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(folder), key=lambda x: x.name):
        if entry.name.endswith((".py", ".pyc", ".wgsl")):
            yield entry
        elif entry.name not in ("__pycache__", "kernels") and entry.is_dir():
            yield from _sources(entry.path)


def source_digest(package: str) -> str:
    """Of the files' contents. They are read again only if the file system shows a change."""
    files = [(entry, entry.stat()) for entry in _sources(package)]
    marks = [(x.path, at.st_ino, at.st_size, at.st_mtime_ns, at.st_ctime_ns) for x, at in files]
    if known := read("parts", name := digest(repr(marks))):
        return known.decode()
    contents = []
    for entry, _ in files:
        with open(entry, "rb") as file:
            contents += [entry.name.encode(), file.read()]
    found = digest(b"".join(contents))
    if all(time.time() - max(at.st_mtime, at.st_ctime) > _CLOCK_TICK for _, at in files):
        write("parts", name, found.encode())
    return found


@cache
def compiler_fingerprint() -> str:
    """Covers pyptx's own source, and the versions of what it compiles with."""
    import llvmlite
    import numpy

    source = source_digest(_PACKAGE)
    return f"{source} {sys.version} {sys.platform} {llvmlite.__version__} {numpy.__version__}"


def limit() -> int:
    text = os.environ.get("PYPTX_CACHE_SIZE") or str(_DEFAULT_LIMIT)
    if match := re.fullmatch(r"(\d+) *([KMG]?)(?:i?B)?", text.strip(), re.IGNORECASE):
        return int(match[1]) << 10 * " KMG".index(match[2].upper() or " ")
    _warn_once(f"PYPTX_CACHE_SIZE={text!r} is not a size such as 500M; using the default")
    return _DEFAULT_LIMIT


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _platform_folder() -> str:
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local")
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Caches")
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


def folder() -> str:
    base = os.environ.get("PYPTX_CACHE_DIR") or os.path.join(_platform_folder(), "pyptx")
    return os.path.join(os.path.expanduser(base), _FORMAT)


def _root() -> str:
    """The folder. It holds machine code, so it is refused if anyone else can write to it."""
    root = folder()
    if not limit():
        raise OSError("the cache is off")
    os.makedirs(root, 0o700, exist_ok=True)
    status = os.stat(root)
    if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        _warn_once(f"{root} is not private to this user, so pyptx will not cache kernels in it")
        raise OSError("the cache is not private")
    return root


def folder_for(name: str) -> str | None:
    """Where another program can keep its own cache, if there is to be one."""
    try:
        return os.path.join(_root(), name)
    except OSError:
        return None


def names(group: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(os.path.join(_root(), group)) if "." not in name)
    except OSError:
        return []


def _checksum(group: str, name: str, payload: bytes) -> bytes:
    return _MAGIC + digest(f"{group}/{name}".encode() + payload).encode()


def read(group: str, name: str) -> bytes | None:
    try:
        with open(path := os.path.join(_root(), group, name), "rb") as file:
            header, payload = file.read(len(_MAGIC) + 32), file.read()
    except OSError:
        return None
    if header != _checksum(group, name, payload):
        return None
    with suppress(OSError):
        os.utime(path)  # the entries used longest ago go first
    return payload


def write(group: str, name: str, payload: bytes) -> None:
    with suppress(OSError):
        place = os.path.join(root := _root(), group)
        os.makedirs(place, 0o700, exist_ok=True)
        temporary = os.path.join(place, f"{os.urandom(8).hex()}.tmp")
        try:
            with open(temporary, "xb") as file:
                file.write(_checksum(group, name, payload) + payload)
            os.replace(temporary, os.path.join(place, name))
        finally:
            with suppress(OSError):
                os.unlink(temporary)
        if int.from_bytes(os.urandom(8)) % limit() < len(payload) * _SWEEPS_PER_LIMIT:
            _sweep(root)


def entries(root: str) -> list[tuple[int, int, str]]:
    """When each was last used, its size and its path. Files that are not ours are left out."""
    found = []
    for place, _, inner in os.walk(root):
        for path in (os.path.join(place, name) for name in inner if _ENTRY.fullmatch(name)):
            with suppress(OSError):
                found.append(((status := os.stat(path)).st_mtime_ns, status.st_size, path))
    return found


def remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
        os.rmdir(os.path.dirname(path))


def _sweep(root: str) -> None:
    files = entries(root)
    excess = sum(size for _, size, _ in files) - limit() * 3 // 4
    for _, size, path in sorted(files):
        if excess <= 0:
            break
        excess -= size
        remove(path)


_memos: dict[str, bytes] = {}


def memo(key: str, make: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, which are made if there are none."""
    if key not in _memos:
        name = digest(compiler_fingerprint() + key)
        if (data := read("parts", name)) is None:
            write("parts", name, data := make())
        _memos[key] = data
    return _memos[key]
