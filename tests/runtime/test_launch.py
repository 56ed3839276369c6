import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_python

import pyptx as px


@px.kernel
def fill(a, value=7):
    i = px.global_idx.x
    if i < len(a):
        a[i] = value


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("dtype", [px.f16, px.bf16, px.f32, px.f64, np.float32, px.c64, float])
def test_float_passed_to_an_annotated_parameter(device, dtype):
    @px.kernel
    def run(out, x: dtype, y: dtype):
        out[0], out[1] = x, y

    run[1, 1](out := np.zeros(2, complex), 1.5, 0.1)
    assert out.tolist() == [1.5, complex(np.dtype(dtype).type(0.1))]


@pytest.mark.parametrize(
    "value",
    [
        True,
        0,
        -1,
        2**31,
        -(2**63),
        2**64 - 1,
        pytest.param(0.1, marks=pytest.mark.webgpu_needs("f64")),
        pytest.param(1 - 2j, marks=pytest.mark.webgpu_needs("f64")),
        np.int8(-3),
        np.uint32(2**32 - 1),
        np.float16(0.1),
        np.bool_(1),
        px.bf16(3.5),
        np.complex64(2j),
    ],
)
def test_scalars(device, value):
    @px.kernel
    def run(pad, x, out):
        out[0] = x

    run[1, 1](np.int8(1), value, out := np.zeros(1, np.asarray(value).dtype))
    assert out[0] == value


@pytest.mark.webgpu_needs("f64")
def test_keywords_defaults_and_rest(device):
    @px.kernel
    def run(out, *terms, scale=2):
        out[0] = sum(terms) * scale

    run[1, 1](out := np.zeros(1), 1, 2.5, 3)
    assert out[0] == 13
    run.launch(out, 4, grid=1, block=1, scale=3)
    assert out[0] == 12
    fill[1, 1](a=out)
    assert out[0] == 7


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("extent", [1, 1000, (5, 300), (33, 9, 5), (1, 1, 200), 0])
def test_over_covers_the_extent(device, extent):
    @px.kernel
    def run(a):
        g = px.global_idx
        if g.x < a.shape[0] and g.y < a.shape[1] and g.z < a.shape[2]:
            a[g.x, g.y, g.z] += 1

    run.over(extent)(a := np.zeros((*np.atleast_1d(extent), 1, 1)[:3]))
    assert a.sum() == a.size == np.count_nonzero(a)


@pytest.mark.webgpu_needs("f64")
def test_an_empty_grid_does_nothing(device):
    fill[(4, 0), 32](a := np.zeros(4))
    assert not a.any()


def test_kernels_without_arrays(device, capsys):
    px.kernel(lambda: print("hello"))[1, 2]()
    px.synchronize()
    assert capsys.readouterr().out == "hello\n" * 2


@px.kernel(max_threads=64)
def typed(a: px.Array[px.f32, 1], n: px.u8, k: px.Const[int] = 1):
    a[0] = px.dynamic_shared(px.f32, 4)[0] * 0 + n


def read_only():
    array = np.zeros(3)
    array.flags.writeable = False
    return array


F32 = np.zeros(1, np.float32)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda: fill[1, 2048](F32), "2048 threads"),
        (lambda: fill[1, 0](F32), "0 threads"),
        (lambda: fill[1, (1, 1, 128)](F32), "at most 64 along z"),
        (lambda: fill[(1, 70000), 1](F32), "too large"),
        (lambda: fill[10 / 3, 1](F32), "must be one to three integers"),
        (lambda: fill[-1, 1](F32), "none negative"),
        (lambda: fill[1](F32), r"kernel\[grid, block\]"),
        (lambda: fill(F32), "needs a grid"),
        (lambda: fill[1, 1](), "missing a required argument"),
        (lambda: fill[1, 1](F32, 1, 2), "too many"),
        (lambda: fill[1, 1]([1, 2]), "cannot take a list"),
        (lambda: fill[1, 1](F32, "s"), "px.Const"),
        (lambda: fill[1, 1](F32, 2**64), "64 bits"),
        (lambda: fill[1, 1](F32, (1.0,) * 400), "the limit is 4064"),
        (lambda: fill[1, 1](np.array(["a"])), "cannot use an array of <U1"),
        (lambda: fill[1, 1](np.zeros(1, ">f4")), "cannot use an array of >f4"),
        (lambda: fill[1, 1](np.ma.zeros(1)), "mask"),
        pytest.param(
            lambda: fill[1, 1](read_only()),
            "writes `a`, which is read-only",
            marks=pytest.mark.webgpu_needs("f64"),
        ),
        (lambda: fill.launch(F32, grid=1, block=1, shared=10**6), "dynamic bytes of shared"),
        (lambda: typed[1, 1](np.zeros(1), 1), r"`a`: expected px.Array\[px.f32, 1\]"),
        (lambda: typed[1, 1](3, 1), "`a`: expected"),
        (lambda: typed[1, 1](F32, 256), "256 does not fit"),
        (lambda: typed[1, 1](F32, 1.5), "`n`: expected px.u8"),
        (lambda: typed[1, 1](F32, 1, 2.0), "expected a constant int"),
        (lambda: typed[1, 128](F32, 1), "max_threads"),
        (lambda: typed[1, 1](F32, 1), "needs 16 bytes"),
    ],
)
def test_bad_launches(device, launch, message):
    with pytest.raises(px.LaunchError, match=message) as caught:
        launch()
    assert (caught.value.file, caught.value.line) == (__file__, launch.__code__.co_firstlineno)
    assert caught.value.hint


@pytest.mark.parametrize(
    "options", [{"fast": True}, {"max_threads": 5000}, {"fma": "no"}, {"min_blocks": 1.5}]
)
def test_bad_options(options):
    with pytest.raises(px.CompileError):
        px.kernel(**options)


@pytest.mark.webgpu_needs("f64")
def test_read_only_arrays_can_be_read(device):
    px.kernel(lambda a, out: px.store(out, 0, [a[0] + 1]))[1, 1](read_only(), out := np.zeros(1))
    assert out[0] == 1


@pytest.mark.webgpu_needs("f64")
def test_first_launch_from_a_new_thread(device):
    @px.kernel
    def fresh(a):
        a[0] = 5

    thread = threading.Thread(target=fresh[1, 1], args=[a := px.zeros(1)])
    thread.start()
    thread.join()
    assert a[0] == 5


@pytest.mark.thorough("webgpu")
def test_threads_compile_and_launch_at_once(device):
    def work(k):
        @px.kernel
        def add(a, n):
            a[px.global_idx.x] += px.block.sum(k) + n

        a = px.zeros(512, px.i64, device)
        for n in range(50):
            add[8, 64](a, n)
        return set(a.numpy().tolist())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [{50 * 64 * k + 1225} for k in range(8)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_another_thread_compiles(cpu, tmp_path):
    source = """
        import os, threading, numpy as np, pyptx as px
        def work(k):
            @px.kernel
            def run(a):
                a[px.global_idx.x] = k
            run[64, 64](a := np.zeros(4096))
            assert (a == k).all()
        work(0)
        thread = threading.Thread(target=lambda: [work(k) for k in range(1, 12)])
        thread.start()
        for k in range(20, 24):
            if not (child := os.fork()):
                work(k)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        print("done")
    """
    assert run_python("main.py", source=source, cwd=tmp_path).stdout == "done\n"


def test_import_is_light_and_needs_no_driver():
    check = (
        "import sys, pyptx; print([m for m in sys.modules if m.startswith(('cuda', 'llvmlite', "
        "'ml_dtypes'))])"
    )
    assert run_python("-c", check).stdout == "[]\n"


def test_without_a_gpu_the_cpu_is_the_default_and_says_why_once():
    check = (
        "import pyptx as px; print(px.is_available(), px.zeros(1).device, px.zeros(1).device, "
        "px.devices())"
    )
    result = run_python("-c", check, PYPTX_DEVICE="", CUDA_VISIBLE_DEVICES="")
    assert result.stdout == "False cpu cpu [px.Device('cpu')]\n"
    assert result.stderr.count("running kernels on the CPU: ") == 1


@pytest.mark.parametrize("name", ["gpu", "cuda:-1", "cuda:99", 0])
def test_unknown_devices(name):
    with pytest.raises(px.Error):
        px.Device(name)


@pytest.mark.gpu
def test_mixed_devices(gpu):
    with pytest.raises(px.LaunchError, match="`a` is on cuda:0, but `value` is on cpu"):
        fill[1, 1](px.zeros(1), px.zeros(1, device="cpu"))


@pytest.mark.gpu
def test_resources_of_a_compiled_kernel(gpu):
    @px.kernel(max_registers=32)
    def run(a, n):
        table, tile = px.local(100, px.f32), px.shared(10, px.f64)
        table[n] = table[2 * n] = table[int(a[1])] = tile[n] = a[0]
        px.sync_threads()
        a[0] = table[n + 1] + tile[0]

    compiled = run.compile(px.Array[px.f32, 1], int)
    assert (compiled.local_bytes, compiled.shared_bytes) == (400, 80)
    assert 0 < compiled.registers <= 32
