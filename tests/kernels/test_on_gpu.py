"""What only a GPU can show: other libraries' arrays and streams, and more than 2³¹ elements."""

import operator

import pytest

import pyptx as px
from pyptx import kernels

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]
HUGE = (1 << 31) + 4096


def normal(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def close(result, exact):
    assert isinstance(result, torch.Tensor)
    return (result.double() - exact).norm() < 5e-3 * exact.norm()


def test_tensors_on_a_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(24):  # the later launches are native
            torch.cuda._sleep(1_000_000)
            a, b, keys = normal(520, 264), normal(264, 512), normal(9000)
            product = kernels.matmul(a, b, epilogue=_shifted, args=(keys,))
            assert close(product, a.double() @ b.double() + keys[:512])
            assert torch.equal(kernels.sort(keys), keys.sort().values)
            assert close(kernels.cumsum(keys.abs()), keys.abs().double().cumsum(0))


def _shifted(total, index, shifts):
    return total + shifts[index[-1]]


def test_cupy_arrays():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(100_000, dtype="i4")[::-1]
        assert (kernels.cumsum(kernels.sort(x)) == cupy.arange(len(x)).cumsum()).all()


@pytest.fixture
def room():
    if torch.cuda.mem_get_info()[0] < 48 << 30:
        pytest.skip("needs 48 GiB of free GPU memory")
    yield
    torch.cuda.empty_cache()


def test_huge_arrays(room):
    x = kernels.fill_integers(torch.empty(HUGE, dtype=torch.uint8, device="cuda"), 1, 0, 200)
    counts = sum(torch.bincount(part, minlength=200) for part in x.split(1 << 28))
    assert counts.min() > 0.99 * counts.max()
    total = int((counts * torch.arange(200, device="cuda")).sum())
    assert torch.equal(kernels.histogram(x, 200, (0, 200)), counts)
    assert int(px.reduce(operator.add, x, initial=0)) == int(kernels.sum(x)) == total
    assert int(kernels.cumsum(x, dtype=px.i32)[-1]) == px.i32(total)
    assert torch.equal(kernels.add(x, x)[-9000:], 2 * x[-9000:])
    ordered, ends = kernels.sort(x), counts.cumsum(0)
    assert ordered[ends - 1].tolist() == ordered[ends - counts].tolist() == list(range(200))
    del x, ordered

    a, b = normal(HUGE // 64, 64), normal(64, 64)
    last, functional = a[-256:].double(), torch.nn.functional
    assert close(kernels.matmul(a, b)[-256:], last @ b.double())
    assert close(kernels.softmax(a)[-256:], last.softmax(-1))
    assert close(kernels.rms_norm(a)[-256:], functional.rms_norm(last, (64,), eps=1e-5))
    q = a.view(-1, 64, 64)
    exact = functional.scaled_dot_product_attention(*[q[-2:].double()] * 3)
    assert close(kernels.attention(q, q, q)[-2:], exact)
    images, weight = a.view(-1, 8, 8, 64).permute(0, 3, 1, 2), b.view(64, 64, 1, 1)
    exact = functional.conv2d(images[-2:].double(), weight.double())
    assert close(kernels.conv2d(images, weight)[-2:], exact)
    assert torch.equal(kernels.max_pool2d(images, 2)[-2:], functional.max_pool2d(images[-2:], 2))
