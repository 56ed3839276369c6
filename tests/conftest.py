"""Every test that takes `device` runs on the CPU and on a GPU, and its PTX goes through ptxas."""

import os
import zlib

import pytest
from support import ARCHITECTURES, assemble

import pyptx as px
from pyptx.runtime import cache
from pyptx.runtime.devices.cuda_compiler import CudaCompiler


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["PYPTX_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


def pytest_collection_modifyitems(items):
    if not px.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


def has(arch, first, last=999):
    return first <= int(arch.removeprefix("sm_")) <= last


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    obtain = cache.obtain
    marker = request.node.get_closest_marker("needs")
    choices = [arch for arch in ARCHITECTURES if not marker or has(arch, *marker.args)]
    arch = choices[zlib.crc32(request.node.name.encode()) % len(choices)]
    if marker and request.param == "cuda" and not has(px.Device("cuda").arch, *marker.args):
        pytest.skip("this GPU lacks an instruction that the test uses")

    def obtain_and_assemble(roots, signature, options, compiler, with_texts=False):
        found = obtain(roots, signature, options, compiler, with_texts)
        other = CudaCompiler(arch)
        is_new = found.was_compiled and compiler.target.kind == "cpu"
        if is_new and found.binary.shared_bytes <= other.target.shared_limit:
            assemble(obtain(roots, signature, options, other).binary.texts["ptx"], arch)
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
