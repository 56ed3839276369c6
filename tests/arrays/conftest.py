import dataclasses

import pytest

from pyptx.runtime.devices.device import backend_of
from pyptx.runtime.devices.platform import Platform


@pytest.fixture(params=[None, 80, 90], ids=["own", "ampere", "hopper"])
def generation(request, device, monkeypatch):
    """The CPU also runs the code that a GPU would get, on its models of the instructions."""
    if request.param and device.kind != "cpu":
        pytest.skip("only the CPU has models")
    if request.param:
        backend = backend_of(device)
        target = dataclasses.replace(backend.platform.target, capability=request.param)
        monkeypatch.setattr(backend, "platform", Platform(target, backend.platform.machine))
    return request.param
