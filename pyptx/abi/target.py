"""What a kernel is compiled for. Code asks a target what it has, and never what kind it is."""

from __future__ import annotations

from dataclasses import dataclass

from pyptx.abi import architectures

_USUAL_WEBGPU_SHARED = 32 << 10
GPU_STACK_BYTES = 8 << 10  # for each thread that the GPU can hold, so it adds up to gigabytes


@dataclass(frozen=True)
class Target:
    kind: str  # what `px.target.kind` gives, and the name of the back end
    arch: str
    title: str  # what an error calls it
    shared_limit: int
    stack_bytes: int  # that recursion may use
    usual_turns: int = 1024  # of a loop, that a gradient keeps in each thread's own memory
    warp_size: int = 32
    capability: int = 0  # of an NVIDIA GPU, as 10 * major + minor
    variant: str = ""  # "a" adds that one architecture's instructions, and "f" its family's

    # What a kernel can use.
    has_ptx: bool = False  # inline PTX, `px.extern` code and tensor maps
    has_child_launches: bool = False
    has_host_calls: bool = False  # `breakpoint()`, and the system's own functions
    has_monitor: bool = False  # which finds races under `check=True`
    has_math_library: bool = False  # and a fused multiply-add; else `lang/libm` stands in
    has_tensor_cores: bool = False  # and NVIDIA's asynchronous instructions, or models of them
    has_textures: bool = False
    has_raw_addresses: bool = False  # else a kernel reaches only the memory of its parameters

    # What the runtime can do with such a device.
    has_host_memory: bool = False  # its arrays are ordinary memory of this process
    has_mapped_memory: bool = False  # its kernels can use `px.mapped` arrays where they are
    has_cuda_driver: bool = False  # so streams that others share, special memory and fast launches

    def allows(self, first: int, last: int | None = None) -> bool:
        """Whether it runs what compute capabilities `first` to `last` do, if only as a model."""
        if not self.has_ptx:
            return self.has_tensor_cores
        return first <= self.capability <= (last or self.capability)


CPU = Target(
    "cpu",
    "cpu",
    "the CPU",
    shared_limit=227 << 10,
    stack_bytes=256 << 10,
    has_host_calls=True,
    has_monitor=True,
    has_math_library=True,
    has_tensor_cores=True,
    has_textures=True,
    has_raw_addresses=True,
    has_host_memory=True,
    has_mapped_memory=True,
)


def cuda(arch: str, shared_limit: int | None = None) -> Target:
    capability, variant = architectures.parse(arch)
    return Target(
        "cuda",
        arch,
        arch,
        shared_limit=shared_limit or architectures.ARCHITECTURES[capability].shared_bytes,
        stack_bytes=GPU_STACK_BYTES,
        capability=capability,
        variant=variant,
        has_ptx=True,
        has_child_launches=True,
        has_math_library=True,
        has_tensor_cores=True,
        has_textures=True,
        has_raw_addresses=True,
        has_mapped_memory=True,
        has_cuda_driver=True,
    )


def webgpu(shared_limit: int = _USUAL_WEBGPU_SHARED) -> Target:
    # WGSL promises a thread only 8 KiB, and lavapipe takes minutes to compile that much.
    return Target("webgpu", "webgpu", "WebGPU", shared_limit, stack_bytes=1 << 20, usual_turns=64)
