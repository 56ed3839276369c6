"""Modules that have moved since a release. Pickles name them, and must still load."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

_NEW_NAMES = {
    "pyptx.lang.layout": "pyptx.abi.elements",
    "pyptx.lang.signature": "pyptx.abi.signature",
    "pyptx.lang.types": "pyptx.abi.types",
    "pyptx.runtime.autotune": "pyptx.runtime.tools.autotune",
    "pyptx.runtime.device": "pyptx.runtime.devices.device",
    "pyptx.runtime.pickling": "pyptx.runtime.jit.pickling",
    **{
        f"pyptx.runtime.{name}": "pyptx"  # all that a pickle can name in them is public
        for name in "array bench copying creation graph kernel modules result_type".split()
        + "special_memory streams texture".split()
    },
}


class _Moved(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):  # tools ask every module for these
            raise AttributeError(name)
        return getattr(importlib.import_module(_NEW_NAMES[self.__name__]), name)


def register() -> None:
    sys.modules.update({name: _Moved(name) for name in _NEW_NAMES})
