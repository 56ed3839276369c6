"""The CUDA driver as Python objects that own what they stand for. It can be used on its own.

Most programs need only `px.Stream`, `px.Event`, `px.Graph` and `px.load_module`, which work on the
CPU too where they can.
"""

from pyptx.driver.api import device_count, version
from pyptx.driver.context import Context, get_context
from pyptx.driver.linker import Linker
from pyptx.driver.memory import Memory, MemoryInfo, Pool, PoolStatistics
from pyptx.driver.module import Function, Module
from pyptx.driver.nvrtc import CompiledCuda, compile_cuda
from pyptx.driver.stream import Event, Stream

__all__ = [
    "CompiledCuda",
    "Context",
    "Event",
    "Function",
    "Linker",
    "Memory",
    "MemoryInfo",
    "Module",
    "Pool",
    "PoolStatistics",
    "Stream",
    "compile_cuda",
    "device_count",
    "get_context",
    "version",
]
