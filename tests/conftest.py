"""Every test that takes `device` runs on every back end, and its PTX goes through ptxas."""

import functools
import os
import re
import zlib
from collections import Counter

import pytest
from support import ARCHITECTURES, assemble

import pyptx as px
from pyptx.runtime.devices.cuda.linking import CudaPlatform
from pyptx.runtime.jit import cache
from pyptx.runtime.launch.native import plans


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["PYPTX_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def native_launches_on_the_cpu():
    """As early as on a GPU, so that the whole suite tests the plans."""
    plans.CALLS_BEFORE_LOADING["cpu"] = plans.CALLS_BEFORE_LOADING["cuda"]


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


# What docs/backends.md says that WebGPU lacks. A shared test that meets one of these is skipped.
LACKS = re.compile(
    "WebGPU has no (recursion|fences|clusters|clock|heap|raw addresses|cooperative launches|"
    "tensor cores|buffers of|long loops|nests of|f64|64-bit atomics)|tensor cores|needs a CUDA GPU|"
    "(?<=bytes of )shared memory"
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except px.Error as error:
        is_shared = (
            getattr(item, "callspec", None) and item.callspec.params.get("device") == "webgpu"
        )
        if is_shared and (lack := LACKS.search(error.message)):
            pytest.skip(f"WebGPU's limits: {lack[1] or lack[0]}")
        raise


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


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    obtain = cache.obtain
    marker = request.node.get_closest_marker("needs")
    choices = [arch for arch in ARCHITECTURES if not marker or has(arch, *marker.args)]
    arch = choices[zlib.crc32(request.node.name.encode()) % len(choices)]
    if marker and request.param == "cuda" and not has(px.Device("cuda").arch, *marker.args):
        pytest.skip("this GPU lacks an instruction that the test uses")
    if request.param == "webgpu" and marker:
        pytest.skip("WebGPU's limits: tensor cores")
    if request.param == "webgpu" and (lack := request.node.get_closest_marker("not_on_webgpu")):
        pytest.skip(f"WebGPU's limits: {lack.args[0]}")

    def obtain_and_assemble(job, platform):
        found, other = obtain(job, platform), CudaPlatform(arch)
        is_new = found.was_compiled and job.target.kind == "cpu"
        if is_new and found.binary.shared_bytes <= other.target.shared_limit:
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
def webgpu():
    with px.Device("webgpu") as chosen:
        yield chosen
        chosen.synchronize()
