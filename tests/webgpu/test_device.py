import cmath
import gc
import math

import numpy as np
import pytest
from support import flatten, run_python

import pyptx as px
from pyptx.runtime.devices.webgpu.program import WebProgram

VECTOR = px.Array[px.f32, 1]


@px.kernel
def shift(source, target):
    if (i := px.global_idx.x) < len(target):
        target[i] = source[i] + 1


@pytest.mark.webgpu
@pytest.mark.parametrize("dtype", [px.u8, px.f16, px.i64])
def test_neighbours_in_one_buffer(webgpu, dtype):
    a = px.asarray(expected := np.arange(30).astype(dtype))
    shift[1, 32](a[1:8], a[8:15])
    a[17:20], a[21:24] = a[3:6], 9
    expected[8:15], expected[17:20], expected[21:24] = expected[1:8] + 1, expected[3:6], 9
    np.testing.assert_array_equal(a.numpy(), expected)


@pytest.mark.webgpu
def test_a_pointer_into_either_of_two_spaces(webgpu):
    @px.kernel
    def run(a, turns):
        this, other = a[:4], px.shared(4, px.i16)
        for _ in range(turns):
            other[px.thread_idx.x] = 2 * this[3 - px.thread_idx.x]
            px.sync_threads()
            this, other = other, this

    run[1, 4](a := np.arange(4, dtype=np.int16), 4)
    assert a.tolist() == [0, 16, 32, 48]


@pytest.mark.webgpu
def test_what_a_launch_remembers_keeps_no_array_alive(webgpu):
    @px.kernel
    def put(a, i):
        a[i] = i + 1

    for _ in range(3):
        a = px.zeros(5, px.i32)
        for i in (0, 1, 1, 4):
            put[1, 1](a, i)
        assert a.numpy().tolist() == [1, 2, 0, 0, 5]
    gc.collect()
    groups = [x._bound for x in gc.get_objects() if type(x) is WebProgram]
    count = sum(map(len, groups))
    del a
    assert sum(map(len, groups)) == count - 1


@pytest.mark.webgpu
def test_a_grid_longer_than_one_dispatch(webgpu):
    @px.kernel
    def number(a):
        a[px.block_idx.x] = px.grid_dim.x - px.block_idx.x

    number[140_000, 1](a := np.zeros(140_000, np.int32))
    np.testing.assert_array_equal(a, np.arange(140_000, 0, -1))


@pytest.mark.webgpu
def test_a_long_loop_is_right_or_an_error(webgpu):
    @px.kernel
    def count(a, n):
        total = px.u32(0)
        for _ in range(n):
            total = total * 3 + 1
        a[0] = total

    try:
        count[1, 1](a := np.zeros(1, np.uint32), 100_000)
    except px.KernelError as error:
        assert "65,535" in error.message and error.line
    else:
        assert a[0] == (pow(3, 100_000, 2**33) - 1) // 2


@pytest.mark.webgpu_needs("f64")
@pytest.mark.webgpu
def test_its_memory_is_never_taken_for_the_hosts(webgpu):
    a = px.asarray([1.0, 2.0])
    with pytest.raises(BufferError, match="numpy"):
        np.from_dlpack(a)
    with pytest.raises(px.OutOfMemoryError, match="its limit is"):
        px.empty(1 << 31, px.u8)
    with px.Device("cpu"):
        mapped = px.mapped(2)
    shift[1, 2](a, mapped)
    assert mapped.tolist() == [2, 3]


def test_a_missing_adapter_is_explained(cpu, tmp_path):
    code = "import pyptx; pyptx.Device('webgpu')"
    shown = run_python("-c", code, check=False, PYPTX_WEBGPU_ADAPTER="no such thing").stderr
    assert "DriverError" in shown and "hint: " in shown


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: px.atomic.add(a, 0, px.thread_idx.x / 3), "no f64"),
        (lambda a: px.atomic.add(a.view(px.u64), 0, 1), "no 64-bit atomics"),
    ],
)
def test_an_export_uses_only_what_browsers_have(function, message):
    with pytest.raises(px.CompileError, match=message) as caught:
        px.kernel(lambda a: (function(a), None)[1]).compile(VECTOR, arch="webgpu")
    assert caught.value.line == function.__code__.co_firstlineno


def test_a_nest_that_a_driver_gets_wrong_is_refused():
    def nest(a, depth: px.Const):
        if depth:
            for _ in range(int(a[depth])):
                nest(a, depth - 1)
        else:
            a[0] += 1

    assert px.kernel(nest).compile(VECTOR, 11, arch="webgpu").wgsl
    with pytest.raises(px.CompileError, match="nests of 13 loops") as caught:
        px.kernel(nest).compile(VECTOR, 13, arch="webgpu")
    assert caught.value.line == nest.__code__.co_firstlineno + 2


def test_too_many_buffers():
    def total(out, *others):
        out[0] = sum(x[0] for x in others)

    layout = px.kernel(total).compile(*[VECTOR] * 8, arch="webgpu").layout
    assert {x["name"] for x in layout["bindings"] if x["type"] == "storage"} == {"out"}
    with pytest.raises(px.CompileError, match="needs 9"):
        px.kernel(total).compile(*[VECTOR] * 9, arch="webgpu")


ONE = "cbrt erfc expm1 frexp gamma isfinite lgamma log10 log1p log2 exp2 modf sinh cosh tanh tan"
ONE += " asin acos asinh acosh atanh erf floor ulp degrees"
TWO = "atan2 fmod hypot isclose nextafter pow remainder"


@pytest.mark.parametrize(
    "function",
    [
        *(lambda x, y, name=name: getattr(math, name)(x) for name in ONE.split()),
        *(getattr(math, name) for name in TWO.split()),
        *(divmod, np.logaddexp, np.heaviside, lambda x, y: (round(x), px.fma(x, y, y), np.sign(x))),
        lambda x, y: cmath.log(cmath.sqrt(complex(x, y) ** y / complex(y, x))).real,
    ],
)
def test_f32_math_needs_no_f64(function):
    def run(a):
        a[0] = sum(flatten(function(a[0], a[1])))

    assert "f64" not in px.kernel(run).compile(VECTOR, arch="webgpu").wgsl
