import pytest
from pyptx.kernels.attend import attention
from pyptx.kernels.convolution import conv2d
from pyptx.kernels.linalg import matmul

from pyptx.runtime.ops.operation import Operation


@pytest.fixture(
    params=[
        pytest.param(90, marks=pytest.mark.needs(90, 90), id="wgmma"),
        pytest.param(89, marks=pytest.mark.needs(89), id="mma"),
    ]
)
def generation(request, device, monkeypatch):
    """Runs a test on both families of tensor core kernels, with few blocks for many tiles."""
    for module in (attention, conv2d, matmul):
        monkeypatch.setattr(module, "capability", lambda device: request.param)
        monkeypatch.setattr(module, "multiprocessors", lambda device: 4)
        op = getattr(module, module.__name__.rpartition(".")[2])
        monkeypatch.setattr(op, "_operation", Operation(op.__wrapped__))  # without its traces
