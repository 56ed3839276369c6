import numpy as np
import pytest

import pyptx as px
from pyptx import kernels

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu


@px.kernel
def double(a):
    a[px.thread_idx.x] *= 2


class InterfaceOnly:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.mark.parametrize("dtype", [px.f32, px.bf16, px.u8])
def test_in_and_out_without_copies(gpu, dtype):
    array = px.full(4, 1, dtype)
    shared = cupy.from_dlpack(array)
    assert shared.data.ptr == array.address == px.asarray(shared).address
    double[1, 2](shared[::-2])
    assert array.numpy().tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("wrap", [lambda a: a, InterfaceOnly], ids=["direct", "interface"])
@pytest.mark.parametrize("on_side_stream", [False, True])
def test_ordering_with_cupys_current_stream(gpu, wrap, on_side_stream):
    large = cupy.ones((2048, 2048), np.float32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) if on_side_stream else cupy.cuda.Stream.null:
        for i in range(30):
            row = (large @ large)[i, i % 2 :]
            double[1, 4](wrap(row))
            assert row[:5].tolist() == [4096] * 4 + [2048]
            assert float(kernels.sum(large @ large)) == 2048**3


def test_every_layout_through_the_native_launcher(gpu):
    @px.op
    def copied(a):
        return a.copy()

    base = cupy.arange(256, dtype="f4").reshape(16, 16)
    views = [base, base[:3], base.T, base[:, ::2], base[0], base[:, 0], base[0, :5], base[:1]]
    for view in [*views, base.astype("i4"), base.reshape(4, 8, 8)] * 20:
        cupy.testing.assert_array_equal(copied(view), view)
