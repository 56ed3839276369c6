import ctypes
import gc
import pickle

import numpy as np
import pytest
from support import FLOATS, INTEGERS

import pyptx as px
from pyptx.runtime.memory import dlpack

INDICES = [
    1,
    -1,
    np.s_[1:, ::-2],
    np.s_[..., 2],
    np.s_[None, :, 1:3, -1],
    np.s_[5:],
    np.s_[::-1, ::-1, ::-1],
    (1, 2, 3),
]


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, px.bool, px.c64, px.c128])
def test_round_trip_and_fill(device, dtype):
    values = np.arange(6).reshape(2, 3).astype(dtype)
    array = px.asarray(values)
    assert (array.dtype, array.shape, array.device, array.nbytes) == (
        dtype,
        (2, 3),
        device,
        values.nbytes,
    )
    assert array.numpy().tobytes() == values.tobytes()
    assert px.full(5, 3, dtype).numpy().tobytes() == np.full(5, 3, dtype).tobytes()
    assert not px.zeros(5, dtype).numpy().any()


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_views_read_and_write_as_in_numpy(device, index):
    expected = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
    array = px.asarray(expected)
    np.testing.assert_array_equal(array[index], expected[index], strict=True)
    for value in (7, -expected[index]):
        array[index] = expected[index] = value
        np.testing.assert_array_equal(array, expected)


def test_reshape_transpose_view_and_copy(device):
    expected = np.arange(24, dtype=np.int32)
    for change in (
        lambda a: a.reshape(2, -1, 3).transpose(1, 0, 2),
        lambda a: a[::2].reshape((3, 4)).T.copy(),
        lambda a: a.view(np.uint8),
    ):
        np.testing.assert_array_equal(change(px.asarray(expected)), change(expected), strict=True)


@pytest.mark.webgpu_needs("f64")
def test_device_copies_broadcast_convert_and_may_overlap(device):
    array = px.asarray(np.arange(12.0).reshape(3, 4))
    array[1:] = array[:-1]
    array[0] = px.asarray([9], px.u8)
    assert px.asarray(array, px.i32).numpy().tolist() == [[9] * 4, [0, 1, 2, 3], [4, 5, 6, 7]]


def test_host_data_is_copied_and_device_data_is_shared(device):
    host = np.ones(3)
    array = px.asarray(host)
    host[0] = array.numpy()[1] = 5
    assert array.numpy().tolist() == [1, 1, 1]
    assert px.asarray(array) is array
    assert px.asarray(array, device="cpu").device is px.Device("cpu")
    assert pickle.loads(pickle.dumps(array[1:])).numpy().tolist() == [1, 1]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: px.zeros(-1),
        lambda: px.zeros(2.5),
        lambda: px.zeros(3, "text"),
        lambda: px.asarray([[1], [2, 3]]),
        lambda: px.asarray(["a"]),
        lambda: px.zeros(3)[3],
        lambda: px.zeros(3)[[0, 1]],
        lambda: px.zeros(3).reshape(2, 2),
        lambda: px.zeros((3, 3)).T.reshape(9),
        lambda: px.zeros(3, px.u8).view(px.f32),
        lambda: px.zeros(3).__setitem__(..., np.zeros(4)),
        lambda: px.empty(2**50),
        lambda: px.empty((2**50, 2**50)),
    ],
)
def test_mistakes(device, mistake):
    with pytest.raises(px.Error):
        mistake()


def test_dlpack_both_ways_without_a_copy(cpu):
    class Foreign:
        def __init__(self, array):
            self.__dlpack_device__, self.array = array.__dlpack_device__, array

        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

    array = px.zeros((2, 3), px.i16)
    shared = np.from_dlpack(array.T)
    px.kernel(lambda a: px.store(a, (1, 0), (4, 5)))[1, 1](Foreign(shared))
    assert array.numpy().tolist() == [[0, 4, 0], [0, 5, 0]]
    del array
    gc.collect()
    assert shared.sum() == 9


@pytest.mark.not_on_webgpu("sharing arrays with frameworks")
@pytest.mark.parametrize(
    ("settings", "flags"), [({}, 0), ({"copy": False}, 0), ({"copy": True}, 2)], ids=str
)
def test_dlpack_says_whether_it_copied(device, settings, flags):
    capsule = px.zeros(3).__dlpack__(max_version=(1, 0), **settings)
    address = dlpack.capsule_pointer(capsule, b"dltensor_versioned")
    assert ctypes.c_uint64.from_address(address + 24).value == flags
