"""`pyptx show`."""

from __future__ import annotations

import os
import re
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from pyptx.cli import kernels
from pyptx.errors import Error
from pyptx.runtime import variants
from pyptx.runtime.device import Device, is_available
from pyptx.runtime.kernel import compiler_for
from pyptx.runtime.listing.stages import listing


def run(args: Namespace) -> None:
    parts = re.fullmatch(r"(.+?):([^\s:./\\(]+\s*(?:\(.*)?)", args.kernel, re.DOTALL)
    with redirect_stdout(sys.stderr):
        module = kernels.load(parts[1] if parts else args.kernel)
    names = [parts[2]] if parts else list(kernels.kernels_in(module))
    if len(names) != 1:
        hint = f"write {args.kernel}:NAME, with one of {', '.join(names)}" if names else "add one"
        raise Error(f"{args.kernel} has {len(names)} kernels", hint)
    _, kernel, example = kernels.find(module, names[0])
    if example is None and (launched := kernel._variants.latest()):
        roots, signature = launched
    else:
        reflection, signature = example or kernels.annotated(kernel)
        roots = variants.roots_of(kernel._function, reflection)
    arch = args.arch or (Device("cuda").arch if is_available() else "sm_90")
    compiler = compiler_for(arch)
    is_watched = (
        sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )
    result = listing((roots, signature, kernel._options), compiler, args.stage)
    print(result._text(in_colour=is_watched if args.color == "auto" else args.color == "always"))
