"""`pyptx translate`."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from pyptx.cli.files import write_whole
from pyptx.errors import Error

_QUIET_SECONDS = 3  # a run that is over sooner shows no progress


def _progress() -> Callable[[int, int, str], None]:
    start = time.monotonic()

    def report(number: int, count: int, name: str) -> None:
        if count > 1 and time.monotonic() - start > _QUIET_SECONDS:
            print(f"[{number}/{count}] {name}", file=sys.stderr, flush=True)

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
    result = translate(args.file, options, args.instance or (), _progress())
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
