"""Finds kernels in a file, and the signatures to compile them for."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
import traceback
import unicodedata
from pathlib import Path
from types import ModuleType
from typing import Any

import pyptx
from pyptx.abi.annotations import signature_of
from pyptx.errors import Error
from pyptx.lang.compile_time import ConstAnnotation
from pyptx.runtime.bundles.building import Example
from pyptx.runtime.launch.kernel import Kernel, jit_of


def load(file: str) -> ModuleType:
    """Runs the file as a module, so its `if __name__ == "__main__":` part is left out."""
    if not (path := Path(file)).is_file():
        raise Error(f"there is no file {file}", "give the path of a Python module")
    name = path.stem if path.stem not in sys.modules else f"_pyptx_{path.stem}"
    loader = importlib.machinery.SourceFileLoader(name, os.path.abspath(path))
    spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, os.path.dirname(loader.path))
    try:
        loader.exec_module(module)
    except Error:
        raise
    except (Exception, SystemExit) as error:
        frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename == loader.path]
        shown = "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])
        hint = 'put what only a script should do under `if __name__ == "__main__":`'
        raise Error(f"importing {file} failed:\n{shown.rstrip()}", hint) from None
    return module


def kernels_in(module: ModuleType) -> dict[str, Kernel]:
    return {name: x for name, x in vars(module).items() if isinstance(x, Kernel)}


def annotated(kernel: Kernel) -> Example:
    jit = jit_of(kernel)
    parameters = jit.parameters
    types = {}
    for name, declared in signature_of(jit.function, follow_wrapped=False).parameters.items():
        annotation = parameters.annotation(name)
        is_type = annotation not in (None, Any) and not isinstance(annotation, ConstAnnotation)
        if not is_type and declared.default is declared.empty:
            hint = f'annotate it, or give types as in "{kernel.__name__}(f32, Array[f32, 1], 16)"'
            raise Error(f"parameter `{name}` of {kernel.__name__} has no type or value", hint)
        types[name] = annotation if is_type else declared.default
    leading = tuple(types.pop(x) for x in parameters.names[: parameters.code.co_posonlyargcount])
    return jit.specialize(leading, types, cluster=1, cooperative=False)


def find(module: ModuleType, text: str) -> tuple[str, Kernel, Example | None]:
    """`text` is a kernel's name, or a call of it with types for arguments."""
    name, opening, rest = text.partition("(")
    kernels = kernels_in(module)
    name = unicodedata.normalize("NFKC", name.strip())  # as Python does to the names that it reads
    if name not in kernels:
        hint = f"it has {', '.join(kernels)}" if kernels else "define one with @px.kernel"
        raise Error(f"{Path(module.__file__ or '').name} has no kernel `{name}`", hint)
    if not opening:
        return name, kernels[name], None

    def specialize(
        *args: Any, cluster: Any = 1, cooperative: bool = False, **keywords: Any
    ) -> Example:
        return jit_of(kernels[name]).specialize(args, keywords, cluster, cooperative)

    types = {key: x for key, x in vars(pyptx).items() if isinstance(x, type) and key != "bool"}
    try:
        example = eval(
            f"__call({rest}", types | {"px": pyptx} | vars(module) | {"__call": specialize}
        )
    except Error:
        raise
    except Exception as error:
        raise Error(
            f"cannot read the signature {text}: {error}", "write it as a Python call"
        ) from None
    if not isinstance(example, tuple):
        raise Error(f"cannot read the signature {text}", "write it as a Python call")
    return name, kernels[name], example
