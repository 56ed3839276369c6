"""The headers that are never read, since those in `include` have what kernels use of them."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from pyptx.translate.syntax import BUILT_IN

_C = (
    "assert ctype errno float inttypes limits math stdarg stdbool stddef stdint stdio stdlib "
    "string time"
)
_CPP = (
    "algorithm array atomic chrono complex deque exception fstream functional initializer_list "
    "iomanip iostream iterator limits list map memory mutex numeric optional queue random set "
    "sstream stdexcept string string_view thread tuple type_traits unordered_map unordered_set "
    "utility vector"
)
_CUDA = (
    "cooperative_groups.h cooperative_groups/memcpy_async.h cooperative_groups/reduce.h "
    "cooperative_groups/scan.h cuda.h cuda/atomic cuda/barrier cuda/pipeline cuda/std/limits "
    "cuda/std/type_traits cuda_bf16.h cuda_fp16.h cuda_fp8.h cuda_pipeline.h cuda_runtime.h "
    "cuda_runtime_api.h device_functions.h device_launch_parameters.h math_constants.h mma.h "
    "vector_functions.h vector_types.h cub/cub.cuh cub/block/block_reduce.cuh "
    "cub/block/block_scan.cuh cub/warp/warp_reduce.cuh cub/warp/warp_scan.cuh "
    "cub/block/block_load.cuh cub/block/block_store.cuh cuda/std/array"
)
_TORCH = (
    "torch/extension.h torch/torch.h torch/types.h torch/all.h ATen/ATen.h ATen/AccumulateType.h "
    "ATen/cuda/Atomic.cuh c10/util/BFloat16.h c10/util/Half.h"
)
# Programs define some of these names for themselves, so only their `#include` brings them in.
_ON_REQUEST = {**dict.fromkeys(_TORCH.split(), "torch.h"), "cuComplex.h": "complexes.h"}
# The rest of CUDA's toolkit. Reading it would not help, so it is never asked for.
_TOOLKIT = re.compile(
    r"(cooperative_groups|cub|cuda|thrust)/|cu(blas|fft|rand|solver|sparse)\w*\.h"
)
_POSIX = (
    "fcntl.h malloc.h memory.h omp.h pthread.h strings.h sys/stat.h sys/time.h sys/types.h unistd.h"
)
_STANDARD = {
    *_POSIX.split(),
    *(f"{x}.h" for x in _C.split()),
    *(f"c{x}" for x in _C.split()),
    *_CPP.split(),
}


def is_standard(name: str) -> bool:
    return name in _STANDARD or bool(_TOOLKIT.match(name))


@cache
def built_in() -> dict[str, bytes]:
    """Ours; and in `cuda`, those that hide the real ones, which would declare it all again."""
    ours = {x.name: x.read_bytes() for x in Path(__file__).with_name("include").glob("*.h")}
    links = {f"cuda/{x}": f'#include "{BUILT_IN}{y}"\n'.encode() for x, y in _ON_REQUEST.items()}
    return ours | links | {f"cuda/{name}": b"" for name in _CUDA.split()}
