"""The hash that names cache entries."""

from __future__ import annotations

try:
    from _blake2 import blake2b  # hashlib's own, without the time that it takes to load OpenSSL
except ImportError:
    from hashlib import blake2b


def digest(data: str | bytes) -> str:
    raw = data if isinstance(data, bytes) else data.encode(errors="backslashreplace")
    return blake2b(raw, digest_size=16).hexdigest()
