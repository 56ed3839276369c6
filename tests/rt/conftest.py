import pytest

from pyptx import rt


@pytest.fixture(params=["bvh", pytest.param("optix", marks=pytest.mark.gpu)])
def tracer(request, device, monkeypatch):
    """A GPU traces both ways."""
    if request.param == "bvh":
        monkeypatch.setenv("PYPTX_OPTIX", "0")
    elif not rt.has_optix():
        pytest.skip("needs OptiX")
    return device
