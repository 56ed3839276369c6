"""Every test that takes `device` runs on every back end, and its PTX goes through ptxas."""

import functools
import os
import zlib
from collections import Counter

import numpy as np
import pytest
from support import ARCHITECTURES, assemble, model_a_gpu

import pyptx as px
from pyptx.runtime.devices.cuda.linking import CudaPlatform
from pyptx.runtime.devices.device import backend_of
from pyptx.runtime.jit import cache


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["PYPTX_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@functools.cache
def why_no_webgpu():
    try:
        px.Device("webgpu")
    except px.DriverError as error:
        return error.message


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the costly variations")


def is_costly(item):
    device = item.callspec.params.get("device", "cpu") if hasattr(item, "callspec") else "cpu"
    return any(device in (x.args or ("cpu", "webgpu")) for x in item.iter_markers("thorough"))


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("gpu") and not px.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))
        if item.get_closest_marker("webgpu") and why_no_webgpu():
            item.add_marker(pytest.mark.skip(reason=f"needs WebGPU: {why_no_webgpu()}"))
        if is_costly(item) and not config.getoption("thorough"):
            item.add_marker(pytest.mark.skip(reason="a costly variation; --thorough runs it"))


@functools.cache
def webgpu_abilities():
    """What `webgpu_needs` can ask of the adapter: a feature by its name, or an amount."""
    backend = backend_of(px.Device("webgpu"))
    adapter = backend.platform.machine.adapter
    return {
        "f64": adapter.f64,
        "64-bit atomics": adapter.wide_atomics,
        "long loops": not adapter.cuts_loops,
        "hardware": backend.adapter.info["adapter_type"] != "CPU",
        "nesting": adapter.max_nesting,
        "buffers": adapter.storage_buffers,
        "shared_bytes": backend.target.shared_limit,
    }


def has_f64_parameter(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return any(x is y for x in parameters for y in (px.f64, px.c128, np.float64))


def skip_if_beyond_webgpu(item):
    """Only marks skip a test, and f64 as a parameter. An error of WebGPU's always fails it."""
    if item.get_closest_marker("needs"):
        pytest.skip("WebGPU's limits: tensor cores")
    if marker := item.get_closest_marker("not_on_webgpu"):
        pytest.skip(f"WebGPU's limits: {marker.args[0]}")
    abilities = webgpu_abilities()
    if has_f64_parameter(item) and not abilities["f64"]:
        pytest.skip("this WebGPU adapter's limits: f64")
    for marker in item.iter_markers("webgpu_needs"):
        wanted = dict.fromkeys(marker.args, True) | marker.kwargs
        for name, amount in wanted.items():
            if abilities[name] < amount:
                pytest.skip(f"this WebGPU adapter's limits: {name}")


def pytest_terminal_summary(terminalreporter):
    skips = (
        x.longrepr[2].removeprefix("Skipped: ") for x in terminalreporter.stats.get("skipped", ())
    )
    for reason, count in Counter(skips).most_common():
        terminalreporter.line(f"skipped {count}: {reason}")


def has(arch, first, last=999):
    return first <= int(arch.removeprefix("sm_")) <= last


DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.gpu),
    pytest.param("webgpu", marks=pytest.mark.webgpu),
]


ASSEMBLED = set()


def is_repeat(job, request):
    """Of a library kernel's many variants, only the first goes to ptxas without --thorough."""
    function = job.roots[0]
    if request.config.getoption("thorough") or not function.__module__.startswith("pyptx.kernels"):
        return False
    was_seen = function in ASSEMBLED
    ASSEMBLED.add(function)
    return was_seen


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    obtain = cache.obtain
    marker = request.node.get_closest_marker("needs")
    choices = [arch for arch in ARCHITECTURES if not marker or has(arch, *marker.args)]
    arch = choices[zlib.crc32(request.node.name.encode()) % len(choices)]
    if marker and request.param == "cuda" and not has(px.Device("cuda").arch, *marker.args):
        pytest.skip("this GPU lacks an instruction that the test uses")
    if request.param == "webgpu":
        skip_if_beyond_webgpu(request.node)

    def obtain_and_assemble(job, platform):
        found, other = obtain(job, platform), CudaPlatform(arch)
        is_new = found.was_compiled and job.target.kind == "cpu" and not found.binary.questions
        fits = found.binary.shared_bytes <= other.target.shared_limit
        if is_new and fits and not is_repeat(job, request):
            for_a_gpu = other.job(job.roots, job.signature, job.options)
            assemble(obtain(for_a_gpu, other).binary.texts["ptx"], arch)
        return found

    if request.param == "cpu" and not px.is_available():
        monkeypatch.setattr(cache, "obtain", obtain_and_assemble)
    with px.Device(request.param) as chosen:
        yield chosen
        chosen.synchronize()


@pytest.fixture
def gpu():
    with px.Device("cuda") as chosen:
        yield chosen
        chosen.synchronize()


@pytest.fixture
def cpu():
    with px.Device("cpu") as chosen:
        yield chosen


@pytest.fixture
def webgpu(request):
    skip_if_beyond_webgpu(request.node)
    with px.Device("webgpu") as chosen:
        yield chosen
        chosen.synchronize()


@pytest.fixture(params=[None, 80, 90], ids=["own", "ampere", "hopper"])
def generation(request, device, monkeypatch):
    """The CPU also runs the code that a GPU would get, on its models of the instructions."""
    if request.param and device.kind != "cpu":
        pytest.skip("only the CPU has models")
    if request.param:
        model_a_gpu(device, monkeypatch, request.param)
    return request.param
