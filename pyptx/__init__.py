"""pyptx compiles Python functions into GPU kernels.

Importing it never touches the driver, and loads neither LLVM nor the compiler.
"""

import importlib
from typing import TYPE_CHECKING, Any

from pyptx.abi.types import (
    bf16,
    bool,
    c64,
    c128,
    f8e4m3,
    f8e5m2,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
)
from pyptx.errors import (
    CompileError,
    DriverError,
    Error,
    KernelError,
    LaunchError,
    OutOfMemoryError,
)
from pyptx.lang import atomic, block, warp
from pyptx.lang.bits import assume, bit_reverse, bitcast, clz, ffs, fma, mul_hi, popcount, rsqrt
from pyptx.lang.compile_time import Const, func, static, target, unroll
from pyptx.lang.cuda.asm import asm, inout
from pyptx.lang.cuda.foreign_code import extern
from pyptx.lang.gradients import (
    checkpoint,
    custom_jvp,
    grad,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)
from pyptx.lang.grid import sync_grid
from pyptx.lang.memory import (
    address,
    cluster_shared,
    dynamic_shared,
    free,
    load,
    local,
    malloc,
    shared,
    store,
)
from pyptx.lang.threads import (
    block_dim,
    block_idx,
    clock,
    cluster_dim,
    cluster_idx,
    cluster_rank,
    fence,
    global_dim,
    global_idx,
    grid_dim,
    grid_range,
    lane_id,
    nanosleep,
    sync_cluster,
    sync_threads,
    sync_warp,
    thread_idx,
    warp_id,
)
from pyptx.moved import register as _register_moved_modules
from pyptx.runtime.arrays.array import Array
from pyptx.runtime.arrays.copying import copy
from pyptx.runtime.arrays.creation import (
    asarray,
    empty,
    empty_like,
    full,
    full_like,
    zeros,
    zeros_like,
)
from pyptx.runtime.devices.device import Device, devices, is_available, synchronize
from pyptx.runtime.devices.streams import Event, Stream, current_stream
from pyptx.runtime.jit.compiled import Compiled
from pyptx.runtime.launch.kernel import Kernel, kernel
from pyptx.runtime.ops.entrances import install as _install_entrances

# What few programs need is imported at its first use.
_MODULES = ("cuda", "nn", "random", "rt", "spatial", "tile")
_ELSEWHERE = {
    "Bundle": "pyptx.runtime.bundles.loading",
    "load_bundle": "pyptx.runtime.bundles.loading",
    "Graph": "pyptx.runtime.launch.graph",
    **dict.fromkeys(("Module", "load_module"), "pyptx.runtime.foreign.modules"),
    **dict.fromkeys(("mapped", "pinned"), "pyptx.runtime.arrays.creation"),
    **dict.fromkeys(("Op", "op"), "pyptx.runtime.ops.op"),
    "check_gradient": "pyptx.runtime.tools.gradient_check",
    "Texture": "pyptx.runtime.arrays.texture",
    "Timing": "pyptx.runtime.tools.bench",
    "autotune": "pyptx.runtime.tools.autotune",
    "bench": "pyptx.runtime.tools.bench",
    "elementwise": "pyptx.kernels",
    "reduce": "pyptx.kernels",
    "result_type": "pyptx.runtime.jit.result_type",
}

if TYPE_CHECKING:
    from pyptx import cuda, nn, random, rt, spatial, tile
    from pyptx.kernels import elementwise, reduce
    from pyptx.runtime.arrays.creation import mapped, pinned
    from pyptx.runtime.arrays.texture import Texture
    from pyptx.runtime.bundles.loading import Bundle, load_bundle
    from pyptx.runtime.foreign.modules import Module, load_module
    from pyptx.runtime.jit.result_type import result_type
    from pyptx.runtime.launch.graph import Graph
    from pyptx.runtime.ops.op import Op, op
    from pyptx.runtime.tools.autotune import autotune
    from pyptx.runtime.tools.bench import Timing, bench
    from pyptx.runtime.tools.gradient_check import check_gradient
else:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return importlib.import_module(f"pyptx.{name}")
        if name not in _ELSEWHERE:
            raise AttributeError(f"module 'pyptx' has no attribute {name!r}")
        return globals().setdefault(name, getattr(importlib.import_module(_ELSEWHERE[name]), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_register_moved_modules()
_install_entrances()

__version__ = "0.1.0"

__all__ = [
    "Array",
    "Bundle",
    "CompileError",
    "Compiled",
    "Const",
    "Device",
    "DriverError",
    "Error",
    "Event",
    "Graph",
    "Kernel",
    "KernelError",
    "LaunchError",
    "Module",
    "Op",
    "OutOfMemoryError",
    "Stream",
    "Texture",
    "Timing",
    "address",
    "asarray",
    "asm",
    "assume",
    "atomic",
    "autotune",
    "bench",
    "bf16",
    "bit_reverse",
    "bitcast",
    "block",
    "block_dim",
    "block_idx",
    "bool",
    "c64",
    "c128",
    "check_gradient",
    "checkpoint",
    "clock",
    "cluster_dim",
    "cluster_idx",
    "cluster_rank",
    "cluster_shared",
    "clz",
    "copy",
    "cuda",
    "current_stream",
    "custom_jvp",
    "devices",
    "dynamic_shared",
    "elementwise",
    "empty",
    "empty_like",
    "extern",
    "f8e4m3",
    "f8e5m2",
    "f16",
    "f32",
    "f64",
    "fence",
    "ffs",
    "fma",
    "free",
    "full",
    "full_like",
    "func",
    "global_dim",
    "global_idx",
    "grad",
    "grid_dim",
    "grid_range",
    "i8",
    "i16",
    "i32",
    "i64",
    "inout",
    "is_available",
    "jvp",
    "kernel",
    "lane_id",
    "load",
    "load_bundle",
    "load_module",
    "local",
    "malloc",
    "mapped",
    "mul_hi",
    "nanosleep",
    "nn",
    "op",
    "pinned",
    "popcount",
    "random",
    "reduce",
    "result_type",
    "rsqrt",
    "rt",
    "shared",
    "spatial",
    "static",
    "stop_gradient",
    "store",
    "sync_cluster",
    "sync_grid",
    "sync_threads",
    "sync_warp",
    "synchronize",
    "target",
    "thread_idx",
    "tile",
    "u8",
    "u16",
    "u32",
    "u64",
    "unroll",
    "value_and_grad",
    "vjp",
    "warp",
    "warp_id",
    "zeros",
    "zeros_like",
]
