"""`pyptx doctor`. It fails only if kernels cannot run on a device that they should run on."""

from __future__ import annotations

import importlib
import math
import platform
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import pyptx as px
from pyptx.cli import cache
from pyptx.driver import api, tools
from pyptx.ir.digest import digest
from pyptx.runtime.devices.cuda.optix import optix_on
from pyptx.runtime.support import store

_PROBE_THREADS = 64


@px.kernel
def _probe(out: Any) -> None:
    out[px.thread_idx.x] = px.block.sum(math.exp(out[px.thread_idx.x]))


def _package(module: str, name: str) -> str:
    try:
        return str(importlib.import_module(module).__version__)
    except ImportError as error:
        raise px.Error(str(error), f"pip install {name}") from None


def _libdevice() -> str:
    from pyptx.nvptx import libdevice

    return libdevice.locate(None)


def _nvrtc() -> str:
    from pyptx.driver.nvrtc import compile_cuda, require_suitable_driver

    compile_cuda("__global__ void k() {}", "sm_90")
    if px.is_available():
        require_suitable_driver()
    return "compiles CUDA C++"


def _tool(name: str) -> str:
    if path := tools.find(name):
        return path
    raise px.Error("only listings and bundles use it", tools.INSTALL_HINT)


def _driver() -> str:
    major, minor = api.release()
    return f"CUDA {major}.{minor}, {api.device_count()} GPU(s)"


def _cache() -> str:
    name = digest("doctor")
    store.write("parts", name, b"probe")
    if store.limit() and store.read("parts", name) is None:
        problem = f"{store.folder()} cannot be used, so every process compiles anew"
        raise px.Error(problem, "set PYPTX_CACHE_DIR to a folder that only you can write")
    return cache.summary()


def _device(name: str) -> str:
    with px.Device(name) as device:
        out = px.zeros(_PROBE_THREADS, px.f32)
        _probe[1, _PROBE_THREADS](out)
        if (out.numpy() != _PROBE_THREADS).any():
            raise px.Error("a test kernel gave a wrong answer", "please report this")
        return f"{device.name}, {device.arch}: a test kernel ran"


def _probe_rays(scene: Any, out: Any) -> None:
    out[0] = scene.closest((0, 0, 2), (0, 0, -1)).t


def _optix(name: str) -> str:
    with px.Device(name) as device:
        optix_on(device.context)
        scene, out = px.rt.Scene([px.rt.Spheres([[0, 0, 0]], 1)]), px.zeros(1, px.f32)
        px.rt.raygen(_probe_rays).over(1)(scene, out)
        if out[0] != 1:
            raise px.Error("a test ray gave a wrong answer", "please report this")
        return f"a test ray was traced on {name}"


def _report(name: str, look: Callable[[], str], is_needed: bool) -> bool:
    try:
        print(f"ok       {name}: {look()}")
        return True
    except (px.Error, ImportError, OSError) as error:
        print(
            f"{'FAILED ' if is_needed else 'missing'}  {name}: {getattr(error, 'message', error)}"
        )
        if hint := getattr(error, "hint", None):
            print(f"         fix: {hint}")
        return False


def run(args: Namespace) -> int:
    system = f"Python {platform.python_version()}, {sys.platform} {platform.machine()}"
    print(f"pyptx {px.__version__}, {system}")
    needed = [_report(x, partial(_package, x, x), True) for x in ("numpy", "ml_dtypes", "llvmlite")]
    has_gpu = _report("driver", _driver, False)
    parts: dict[str, Callable[[], str]] = {
        "cuda-bindings": partial(_package, "cuda.bindings", "cuda-bindings"),
        "libdevice": _libdevice,
    }
    needed += [_report(name, look, has_gpu) or not has_gpu for name, look in parts.items()]
    parts = {name: partial(_tool, name) for name in ("ptxas", "nvdisasm")}
    for name, look in (parts | {"nvrtc": _nvrtc, "cache": _cache}).items():
        _report(name, look, False)
    devices = ["cpu", *(f"cuda:{i}" for i in range(api.device_count() if has_gpu else 0))]
    needed += [_report(name, partial(_device, name), True) for name in devices]
    _report("OptiX", partial(_optix, "cuda:0"), False)
    _report("webgpu", partial(_device, "webgpu"), False)
    return 0 if all(needed) else 1
