import pytest
from pyptx.kernels.algorithms import cumsum, sort
from pyptx.kernels.attend import attention
from pyptx.kernels.convolution import conv2d
from pyptx.kernels.linalg import matmul, sgemm
from pyptx.kernels.normalization import plans

from pyptx.runtime.ops.operation import Operation


@pytest.fixture(
    params=[
        pytest.param(90, marks=pytest.mark.needs(90, 90), id="wgmma"),
        pytest.param(89, marks=pytest.mark.needs(89), id="mma"),
        pytest.param(None, marks=pytest.mark.needs(89), id="panels"),
    ]
)
def generation(request, device, monkeypatch):
    """Runs a test on the CPU's own kernels, and on both families of tensor core kernels.

    Those get few blocks for many tiles.
    """
    if request.param is None and device.kind != "cpu":
        pytest.skip("these kernels are for the CPU")
    for module in (attention, conv2d, matmul) if request.param else ():
        monkeypatch.setattr(module, "is_cpu", lambda device: False)
        monkeypatch.setattr(module, "capability", lambda device: request.param)
        monkeypatch.setattr(module, "multiprocessors", lambda device: 4)
        op = getattr(module, module.__name__.rpartition(".")[2])
        monkeypatch.setattr(op, "_operation", Operation(op.__wrapped__))  # without its traces


@pytest.fixture(params=["own", "gpu"])
def either_plan(request, device, monkeypatch):
    """On the CPU, runs a test on the kernels that a GPU has too."""
    if request.param == "gpu" and device.kind != "cpu":
        pytest.skip("these are the device's own kernels")
    for module in (cumsum, plans, sgemm, sort) if request.param == "gpu" else ():
        monkeypatch.setattr(module, "is_cpu", lambda device: False)
