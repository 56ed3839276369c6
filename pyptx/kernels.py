"""Lets a source checkout find `kernels/`. Once installed, that package takes this file's place."""

import importlib.util
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernels import *  # noqa: F403

_spec = importlib.util.spec_from_file_location(
    __name__, Path(__file__).parent.parent / "kernels" / "__init__.py"
)
assert _spec and _spec.loader
sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
