"""Reads the command line, and turns errors into messages."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from pyptx import __version__
from pyptx.errors import Error

_CALL = '"saxpy(f32, Array[f32, 1], Array[f32, 1])"'


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "pyptx", description="Compiles Python functions into GPU kernels."
    )
    parser.add_argument("--version", action="version", version=f"pyptx {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="say what was found, what is missing, and how to fix it")

    show = commands.add_parser(
        "show", help="list a kernel's code beside its source, with its costs"
    )
    show.add_argument("kernel", help=f"file.py:name, or with types as in file.py:{_CALL}")
    show.add_argument("--stage", choices=["ir", "llvm", "ptx", "sass", "wgsl"], help="default: ptx")
    show.add_argument("--after", metavar="PASS", help="show the IR as this pass left it")
    show.add_argument("--gradient", action="store_true", help="show its derived gradient")
    show.add_argument("--arch", help="sm_80, cpu, webgpu, ...; default: the GPU's, or sm_90")
    show.add_argument("--color", choices=["auto", "always", "never"], default="auto")

    cache = commands.add_parser("cache", help="describe or empty the cache of compiled kernels")
    cache.add_argument("action", choices=["info", "clear"])

    build = commands.add_parser("build", help="compile a module's kernels ahead of time")
    build.add_argument("file", help="the Python module")
    build.add_argument("-o", "--output", help="the bundle; default: the module's name with .pxb")
    build.add_argument("--header", help="also write a C header")
    build.add_argument(
        "-k",
        "--kernel",
        action="append",
        help=f"a name, or a signature such as {_CALL}; may be repeated; "
        "default: all that are annotated",
    )
    build.add_argument("--arch", action="append", help="may be repeated; default: sm_80 and sm_90")

    translate = commands.add_parser("translate", help="turn CUDA C++ kernels into Python")
    translate.add_argument("file", help="the .cu file")
    translate.add_argument("-o", "--output", help="default: print it")
    translate.add_argument("--force", action="store_true", help="replace the output if it exists")
    translate.add_argument("-D", action="append", metavar="NAME[=VALUE]", help="define a macro")
    translate.add_argument("-I", action="append", metavar="FOLDER", help="look for headers there")
    translate.add_argument(
        "--instance", action="append", metavar="'KERNEL<...>'", help="a template's arguments"
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = importlib.import_module(f"pyptx.cli.{args.command}").run(args)
        sys.stdout.flush()
        return int(status or 0)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (Error, OSError) as error:
        print(f"pyptx {args.command}: {error}", file=sys.stderr)
        return 1
