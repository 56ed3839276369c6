"""`pyptx translate`."""

from __future__ import annotations

import gc
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from pyptx.cli.files import write_whole
from pyptx.errors import Error

_QUIET_SECONDS = 3  # before the first line of progress, and between two
_OBJECTS_PER_COLLECTION = 100_000  # syntax trees only grow, so searching them for garbage is waste


def _progress() -> Callable[[int, int, str], None]:
    last = time.monotonic()

    def report(number: int, count: int, name: str) -> None:
        nonlocal last
        if time.monotonic() - last > _QUIET_SECONDS:
            print(f"[{number}/{count}] {name}", file=sys.stderr, flush=True)
            last = time.monotonic()

    return report


def run(args: Namespace) -> int:
    try:
        from pyptx.translate.module import translate
    except ImportError as error:
        raise Error(f"this needs libclang: {error}", "install pyptx-jit[translate]") from None
    output = args.output and Path(args.output)
    if output and output.exists() and (not args.force or output.samefile(args.file)):
        raise Error(f"{output} exists", "choose another name, or pass --force to replace it")
    options = [f"-D{macro}" for macro in args.D or ()]
    options += [f"-I{folder}" for folder in args.I or ()]
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        result = translate(args.file, options, args.instance or (), _progress())
    finally:
        gc.set_threshold(*thresholds)
    for line in (*result.notes, *result.refusals):
        print(line, file=sys.stderr)
    if result.refusals and not result.kernels:
        hint = "change the lines that are named above, or port those kernels by hand"
        raise Error(f"no kernel could be translated in {args.file}", hint)
    if not result.kernels:
        hint = "a kernel is a __global__ function with a body"
        raise Error(f"there is no kernel in {args.file}", hint)
    if output:
        write_whole(output, result.text.encode())
    else:
        sys.stdout.buffer.write(result.text.encode())
    return 1 if result.refusals else 0
