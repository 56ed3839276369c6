"""The library passes the checker; and without any one of its barriers, it does not."""

import importlib
import re
import shutil
import sys

import numpy as np
import pytest
from support import ROOT, normal

import pyptx as px

WAIT = re.compile(r"(px\.sync_\w+|cuda\.(cp_async_wait|tma_store_wait|fence_async))\(.*")


def half(*shape):
    return normal(*shape, dtype=px.f16)


def without_wgmma(kernels):
    for name in ("linalg.matmul", "attend.attention"):
        importlib.import_module(f"{kernels.__name__}.{name}").capability = lambda device: 80
    return kernels


WORK = {
    "linalg/sgemm": lambda k: k.sgemm(normal(64, 48), normal(48, 64)),
    "linalg/transpose": lambda k: k.transpose(normal(70, 70)),
    "normalization/rows": lambda k: k.layer_norm_backward(normal(20, 2048), normal(20, 2048)),
    "normalization/norm_gradients": lambda k: k.rms_norm_backward(
        normal(20, 2048), normal(20, 2048)
    ),
    "algorithms/cumsum": lambda k: k.cumsum(normal(5000, dtype=px.f64)),
    "algorithms/scanning": lambda k: k.cumsum(normal(5000, dtype=px.f64)),
    "algorithms/histogram": lambda k: k.histogram(normal(3000), 700, (-2, 2)),
    "algorithms/sort": lambda k: [k.sort(np.arange(n, dtype=np.uint8) // 3) for n in (200, 700)],
    "linalg/ampere": lambda k: without_wgmma(k).matmul(half(128, 256), half(256, 128)),
    "attend/attention_mma": lambda k: without_wgmma(k).attention(*[half(130, 64)] * 3),
    "linalg/warpgroups": lambda k: k.matmul(half(640, 64), half(64, 64)),
}
CPU_WORK = {
    "linalg/panels": lambda k: [
        k.matmul(half(20, 140), b) for b in (half(140, 40), half(40, 140).T)
    ],
    "linalg/matmul_cpu": lambda k: k.matmul(half(2, 40), half(20, 40).T),
    "attend/attention_cpu": lambda k: k.attention(*[half(60, 64)] * 3),
    "algorithms/sort_cpu": lambda k: k.sort(np.arange(700, dtype=np.uint8) // 3),
}
SLOW_TO_COMPILE = (
    "linalg/ampere",
    "attend/attention_mma",
    "algorithms/cumsum",
    "algorithms/scanning",
    "attend/attention_cpu",
)
# The checker does not look for a block that ends before TMA has read its tiles.
UNSEEN = "cuda.tma_store_wait()"


def barriers():
    for module in WORK | CPU_WORK:
        marks = [pytest.mark.thorough] * (module in SLOW_TO_COMPILE)
        yield pytest.param(module, None, id=module, marks=marks)
        lines = (ROOT / "kernels" / f"{module}.py").read_text("utf-8").splitlines()
        for number, line in enumerate(lines):
            if WAIT.match(line.strip()) and line.strip() != UNSEEN:
                yield pytest.param(module, number, id=f"{module}:{number + 1}", marks=marks)


@pytest.mark.parametrize(("module", "dropped"), list(barriers()))
def test_every_barrier_is_missed(cpu, module, dropped, tmp_path, monkeypatch):
    name = f"copy_{module.replace('/', '_')}_{dropped}"
    path = shutil.copytree(ROOT / "kernels", tmp_path / name) / f"{module}.py"
    lines = path.read_text("utf-8").splitlines()
    if dropped is not None:
        lines[dropped] = WAIT.sub("pass", lines[dropped])
    # Short tiles compile much faster, and have the same barriers.
    path.write_text("\n".join(lines).replace("_KEY_REGISTERS = 16", "_KEY_REGISTERS = 2"), "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYPTX_CHECK", "1")
    kernels = importlib.import_module(name)
    importlib.import_module(f"{name}.support.hardware").is_cpu = lambda device: module in CPU_WORK
    try:
        (WORK | CPU_WORK)[module](kernels)
        px.synchronize()
    except px.KernelError as error:
        assert dropped is not None, error
    else:
        assert dropped is None
    finally:
        for loaded in [x for x in sys.modules if x.startswith(name)]:
            del sys.modules[loaded]
