"""pyptx compiles Python functions into GPU kernels.

Importing it never touches the driver, and loads neither LLVM nor the compiler.
"""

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
from pyptx.lang.grid import sync_grid
from pyptx.lang.memory import address, dynamic_shared, free, load, local, malloc, shared, store
from pyptx.lang.threads import (
    block_dim,
    block_idx,
    clock,
    cluster_dim,
    cluster_idx,
    fence,
    global_dim,
    global_idx,
    grid_dim,
    grid_range,
    lane_id,
    nanosleep,
    sync_threads,
    sync_warp,
    thread_idx,
    warp_id,
)
from pyptx.lang.types import (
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
from pyptx.runtime.array import Array
from pyptx.runtime.compiled import Compiled
from pyptx.runtime.copying import copy
from pyptx.runtime.creation import asarray, empty, full, zeros
from pyptx.runtime.device import Device, devices, is_available, synchronize
from pyptx.runtime.graph import Graph
from pyptx.runtime.kernel import Kernel, kernel
from pyptx.runtime.modules import Module, load_module
from pyptx.runtime.special_memory import mapped, pinned
from pyptx.runtime.streams import Event, Stream, current_stream
from pyptx.runtime.texture import Texture

__version__ = "0.1.0"

__all__ = [
    "Array",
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
    "OutOfMemoryError",
    "Stream",
    "Texture",
    "address",
    "asarray",
    "asm",
    "assume",
    "atomic",
    "bf16",
    "bit_reverse",
    "bitcast",
    "block",
    "block_dim",
    "block_idx",
    "bool",
    "c64",
    "c128",
    "clock",
    "cluster_dim",
    "cluster_idx",
    "clz",
    "copy",
    "current_stream",
    "devices",
    "dynamic_shared",
    "empty",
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
    "func",
    "global_dim",
    "global_idx",
    "grid_dim",
    "grid_range",
    "i8",
    "i16",
    "i32",
    "i64",
    "inout",
    "is_available",
    "kernel",
    "lane_id",
    "load",
    "load_module",
    "local",
    "malloc",
    "mapped",
    "mul_hi",
    "nanosleep",
    "pinned",
    "popcount",
    "rsqrt",
    "shared",
    "static",
    "store",
    "sync_grid",
    "sync_threads",
    "sync_warp",
    "synchronize",
    "target",
    "thread_idx",
    "u8",
    "u16",
    "u32",
    "u64",
    "unroll",
    "warp",
    "warp_id",
    "zeros",
]
