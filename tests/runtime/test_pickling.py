import pickle

import numpy as np
import pytest
from pyptx.kernels.linalg.transpose import _transpose
from support import run_python

import pyptx as px
from pyptx.runtime.jit import pickling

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


@pytest.mark.webgpu_needs("f64")
def test_any_other_brings_its_source(device):
    pytest.importorskip("cloudpickle")
    kernel = pickle.loads(bytes.fromhex(run_python("-c", SENDER).stdout))
    pickle.loads(pickle.dumps(kernel))[1, 2](a := np.zeros(2))
    assert a.tolist() == [13, 13]
    with pytest.raises(px.LaunchError, match="max_threads"):
        kernel[1, 64](a)


def test_pickles_that_name_modules_which_have_since_moved(cpu):
    """Version 0.1 wrote these names."""
    call = b"cpyptx.runtime.creation\nasarray\n((lF1.5\naF2.5\nacpyptx.abi.types\nf16\n"
    array = pickle.loads(call + b"cpyptx.runtime.device\nDevice\n(Vcpu\ntRtR.")
    assert (array.numpy().tolist(), array.dtype, array.device) == ([1.5, 2.5], px.f16, cpu)
    for module, name, today in [
        ("lang.signature", "ArrayAnnotation", type(px.Array[px.f32, 1])),
        ("runtime.kernel", "Kernel", px.Kernel),
        ("runtime.bench", "Timing", px.Timing),
        ("runtime.autotune", "autotune", px.autotune),
        ("runtime.pickling", "_by_name", pickling._by_name),
    ]:
        assert pickle.loads(f"cpyptx.{module}\n{name}\n.".encode()) is today
