"""`pyptx cache`."""

from __future__ import annotations

from argparse import Namespace

from pyptx.errors import Error
from pyptx.runtime.support import store

_MIB = 1 << 20


def _amount(entries: list[tuple[int, int, str]]) -> str:
    nbytes = sum(size for _, size, _ in entries)
    return f"{len(entries)} entries, {nbytes / _MIB:.1f} MiB"


def summary() -> str:
    limit = f"of at most {store.limit() / _MIB:.0f} MiB" if store.limit() else "and turned off"
    return f"{store.folder()}: {_amount(store.entries(store.folder()))} {limit}"


def run(args: Namespace) -> None:
    if args.action == "info":
        print(summary())
        return
    entries = store.entries(store.folder())
    for _, _, path in entries:
        store.remove(path)
    if left := sorted(set(entries) & set(store.entries(store.folder()))):
        raise Error(
            f"could not remove {_amount(left)} in {store.folder()}", "check its permissions"
        )
    print(f"removed {_amount(entries)} from {store.folder()}")
