"""`pyptx build`."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path

from pyptx.abi import architectures
from pyptx.cli import kernels
from pyptx.cli.files import write_whole
from pyptx.driver import tools
from pyptx.errors import Error
from pyptx.runtime.bundles import building, format
from pyptx.runtime.bundles.header import header_text
from pyptx.runtime.devices.cuda.linking import CudaPlatform

_MARKS = {"bundle": b"pyptx bundle ", "header": b"/* Written by `pyptx build`."}


def _require_replaceable(path: Path, kind: str) -> None:
    if path.exists() and path.stat().st_size and not path.read_bytes().startswith(_MARKS[kind]):
        raise Error(f"{path} exists, and is not a {kind} that pyptx wrote", "choose another name")


def run(args: Namespace) -> None:
    output = Path(args.output or f"{Path(args.file).stem}.pxb")
    _require_replaceable(output, "bundle")
    if args.header:
        _require_replaceable(Path(args.header), "header")
    wanted = {name for text in args.arch or ["sm_80,sm_90"] for name in text.split(",")}
    platforms = [
        CudaPlatform(x) for x in sorted(wanted, key=lambda x: (architectures.capability(x), x))
    ]
    module = kernels.load(args.file)
    examples: dict[str, list[building.Example]] = {}
    for text in args.kernel or kernels.kernels_in(module):
        name, kernel, example = kernels.find(module, text)
        try:
            example = example or kernels.annotated(kernel)
        except Error as error:
            if args.kernel:
                raise
            print(f"left out {name}: {error.message}", file=sys.stderr)
        else:
            examples.setdefault(name, []).append(example)
    if not examples:
        raise Error(f"{args.file} has no kernel with known types", "annotate one, or use --kernel")
    if not tools.find("ptxas"):
        print(f"without ptxas, the bundle has only PTX; {tools.INSTALL_HINT}", file=sys.stderr)
    entries = {
        name: building.entry_for(getattr(module, name), each, platforms)
        for name, each in examples.items()
    }
    header = args.header and header_text(Path(args.header).stem, entries)
    write_whole(output, format.encode(entries))
    if header:
        write_whole(Path(args.header), header.encode())
