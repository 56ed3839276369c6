import importlib
import sys

import pyptx as px

ON_GPU = [
    "versus_cuda",
    "library",
    "tensor_cores",
    "memory_bound",
    "optimizer",
    "tiles",
    "gradients",
    "layers",
    "sweep",
    "rays",
    "launch",
    "ops",
    "runtime",
    "compile_time",
    "translated",
]
ANYWHERE = [
    "cpu",
    "cpu_kernels",
    "cpu_library",
    "cpu_llama",
    "cpu_gradients",
    "spatial",
    "scaling",
    "checker",
    "accuracy",
    "webgpu",
]


def main() -> None:
    names = sys.argv[1:] or ON_GPU * px.is_available() + ANYWHERE
    if unknown := set(names) - {*ON_GPU, *ANYWHERE}:
        sys.exit(f"unknown benchmark {min(unknown)}; choose from {', '.join(ON_GPU + ANYWHERE)}")
    print("; ".join(device.name for device in px.devices()))
    for name in names:
        module = importlib.import_module(f"benchmarks.{name}")
        print(f"\n== {name}: {(module.__doc__ or '').splitlines()[0]}", flush=True)
        module.main()


if __name__ == "__main__":
    main()
