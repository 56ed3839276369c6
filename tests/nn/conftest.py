import sys

import pytest
from support import costly, model_a_gpu

import pyptx as px
from pyptx.nn import machine
from pyptx.runtime.ops.operation import Operation

torch = pytest.importorskip("torch")


@pytest.fixture
def where(device):
    """PyTorch's name for the device."""
    if device.kind == "webgpu":
        pytest.skip("WebGPU's limits: PyTorch has no such device")
    torch.manual_seed(0)
    return str(device)


@pytest.fixture(params=[None, costly(89), costly(90)], ids=["own", "mma", "wgmma"])
def any_generation(request, where, device, monkeypatch):
    """The CPU also runs a GPU's plans and code, on its models of the instructions."""
    if request.param and device.kind != "cpu":
        pytest.skip("only the CPU has models")
    if request.param:
        model_a_gpu(device, monkeypatch, request.param)
        shared = 99 << 10 if request.param == 89 else 227 << 10
        monkeypatch.setattr(machine, "current", lambda: machine.Machine(request.param, 8, shared))
        for module in [x for name, x in sys.modules.items() if name.startswith("pyptx.nn")]:
            for op in [x for x in vars(module).values() if type(x) is px.Op]:
                operation = Operation(op.__wrapped__, op._operation.autocast)  # without its traces
                operation.rule = op._operation.rule
                monkeypatch.setattr(op, "_operation", operation)
    return where
