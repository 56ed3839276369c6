import pickle

import numpy as np
import pytest
from pyptx.kernels.linalg.transpose import _transpose
from support import run_python

import pyptx as px

SENDER = """
import pickle, sys, pyptx as px
def helper(x):
    return x * px.f32(3)
def make(k):
    @px.kernel(max_threads=32)
    def run(a: px.Array[px.f64, 1], n: px.Const[int] = 1):
        a[px.thread_idx.x] = helper(k) + n
    return run
print(pickle.dumps(make(4)).hex())
"""


def test_an_importable_kernel_travels_by_name():
    assert pickle.loads(pickle.dumps(_transpose)) is _transpose


def test_any_other_brings_its_source(device):
    pytest.importorskip("cloudpickle")
    kernel = pickle.loads(bytes.fromhex(run_python("-c", SENDER).stdout))
    pickle.loads(pickle.dumps(kernel))[1, 2](a := np.zeros(2))
    assert a.tolist() == [13, 13]
    with pytest.raises(px.LaunchError, match="max_threads"):
        kernel[1, 64](a)
