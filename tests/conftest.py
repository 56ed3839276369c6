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


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    obtain = cache.obtain
    arch = ARCHITECTURES[zlib.crc32(request.node.name.encode()) % len(ARCHITECTURES)]

    def obtain_and_assemble(roots, signature, options, compiler, with_texts=False):
        found = obtain(roots, signature, options, compiler, with_texts)
        if found.was_compiled and found.binary.shared_bytes <= 64 << 10:
            assemble(
                obtain(roots, signature, options, CudaCompiler(arch)).binary.texts["ptx"], arch
            )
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
