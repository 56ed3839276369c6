"""`pyptx translate`."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path

from pyptx.cli.files import write_whole
from pyptx.errors import Error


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
    result = translate(args.file, options)
    for line in (*result.notes, *result.refusals):
        print(line, file=sys.stderr)
    if not result.kernels:
        problem = "no kernel could be translated" if result.refusals else "there is no kernel"
        raise Error(f"{problem} in {args.file}", "a kernel is a __global__ function with a body")
    if output:
        write_whole(output, result.text.encode())
    else:
        sys.stdout.buffer.write(result.text.encode())
    return 1 if result.refusals else 0
