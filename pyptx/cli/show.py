"""`pyptx show`."""

from __future__ import annotations

import os
import re
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from functools import partial
from typing import NoReturn

from pyptx.abi.signature import with_gradient
from pyptx.cli import kernels
from pyptx.errors import Error
from pyptx.runtime.devices.device import Device, is_available, platform_for
from pyptx.runtime.jit import cache
from pyptx.runtime.jit.listing.render import text_of
from pyptx.runtime.jit.listing.stages import listing
from pyptx.runtime.launch.kernel import jit_of


def run(args: Namespace) -> None:
    parts = re.fullmatch(r"(.+?):([^\s:./\\(]+\s*(?:\(.*)?)", args.kernel, re.DOTALL)
    with redirect_stdout(sys.stderr):
        module = kernels.load(parts[1] if parts else args.kernel)
    names = [parts[2]] if parts else list(kernels.kernels_in(module))
    if len(names) != 1:
        hint = f"write {args.kernel}:NAME, with one of {', '.join(names)}" if names else "add one"
        raise Error(f"{args.kernel} has {len(names)} kernels", hint)
    _, kernel, example = kernels.find(module, names[0])
    if example is None and (launched := jit_of(kernel).variants.latest()):
        roots, signature = launched
        answering: cache.Answering = _cannot_answer
    else:
        reflection, signature = example or kernels.annotated(kernel)
        roots = jit_of(kernel).roots(reflection)
        answering = partial(reflection.answered, jit_of(kernel).usual_block())
    signature = with_gradient(signature) if args.gradient else signature
    arch = args.arch or (Device("cuda").arch if is_available() else "sm_90")
    platform = platform_for(arch)
    job, _ = cache.settle(
        platform.job(roots, signature, jit_of(kernel).options), platform, answering
    )
    is_watched = (
        sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )
    result = listing(job, args.stage, args.after)
    print(text_of(result, in_colour=is_watched if args.color == "auto" else args.color == "always"))


def _cannot_answer(*_: object) -> NoReturn:
    problem = "for this architecture, the kernel depends on more than its launch did"
    raise Error(problem, 'give its arguments, as in "FILE:NAME(Array[f32, 1], 16)"')
