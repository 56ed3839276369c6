"""Which of the headers that were not found the user should hear of."""

from __future__ import annotations

from pyptx.translate.source import Source

_C = (
    "assert ctype errno float inttypes limits math stdarg stdbool stddef stdint stdio stdlib "
    "string time"
)
_CPP = (
    "algorithm array atomic chrono complex deque exception fstream functional iomanip iostream "
    "iterator limits list map memory mutex numeric queue random set sstream stdexcept string "
    "thread tuple type_traits unordered_map unordered_set utility vector"
)
_CUDA = (
    "cooperative_groups cuda cuda_bf16 cuda_fp16 cuda_runtime cuda_runtime_api "
    "device_launch_parameters"
)
# These are never read: prelude.h has what kernels use of them.
_STANDARD = {
    *(f"{name}.h" for name in f"{_C} {_CUDA}".split()),
    *(f"c{name}" for name in _C.split()),
    *_CPP.split(),
}


def missed(source: Source) -> list[str]:
    """All but the standard ones. In quotes, even such a name may be a file of the user's."""
    quoted = {x.name for x in source.includes if not source.text(x).endswith(">")}
    return [name for name in source.missing_headers if name in quoted or name not in _STANDARD]
