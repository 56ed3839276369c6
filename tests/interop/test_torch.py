import pytest

import pyptx as px
from pyptx import kernels

torch = pytest.importorskip("torch")
from pyptx.interop.torch import custom_op  # noqa: E402

pytestmark = pytest.mark.not_on_webgpu("sharing arrays with frameworks")


@px.kernel
def double(a):
    i = px.global_idx.x
    if i < len(a):
        a[i] *= 2


@pytest.mark.parametrize(
    "name", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "int8", "complex64"]
)
def test_in_and_out_without_copies(device, name):
    tensor = torch.ones(3, 2, device=str(device)).to(getattr(torch, name))
    double[1, 32](tensor[:, 1])
    assert tensor.to(torch.complex64).tolist() == [[1, 2]] * 3
    array = px.full((2, 3), 3, name)
    shared = torch.from_dlpack(array.T)
    assert (shared.data_ptr(), shared.dtype, shared.stride()) == (
        array.address,
        tensor.dtype,
        (1, 3),
    )
    if device.kind == "cuda":
        assert px.asarray(tensor).address == tensor.data_ptr()


@pytest.mark.parametrize("shape", [(), (1,), (2,), (3, 1)], ids=str)
def test_lazy_signs_are_refused(device, shape):
    @px.kernel
    def count(a):
        a[(0,) * a.ndim] += 1

    numbers = torch.zeros(shape, dtype=torch.complex64, device=str(device))
    for _ in range(40):  # long enough to reach the native launcher
        count[1, 1](numbers.imag)
    with pytest.raises(px.LaunchError, match="resolve_conj"):
        count[1, 1](numbers.conj().imag)
    assert numbers.sum() == 40j


@pytest.mark.gpu
def test_a_launch_follows_the_current_stream_without_waiting(gpu):
    tensor, side = torch.zeros(8, device="cuda"), torch.cuda.Stream()
    double[1, 8](tensor)
    for turn in range(30):  # long enough to reach the native launcher
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(40_000_000 if turn < 29 else 2_000_000_000)
            tensor.fill_(3)
            double[1, 8](tensor)
            assert turn < 29 or not side.query()
            assert tensor.tolist() == [6] * 8


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["current", "foreign", "ours"])
def test_a_tensor_is_not_reused_under_a_running_kernel(gpu, how):
    @px.kernel
    def late(a):
        start = px.clock()
        while px.clock() - start < 20_000_000:
            pass
        a[0] = 1

    side, ours = torch.cuda.Stream(), px.Stream(non_blocking=True)
    for _ in range(24):
        victim = torch.empty(1000, device="cuda")
        with torch.cuda.stream(side if how == "current" else None):
            late.launch(victim, grid=1, block=1, stream={"foreign": side, "ours": ours}.get(how))
        del victim
        fresh = torch.zeros(1000, device="cuda")
        torch.cuda.synchronize()
        assert fresh[0] == 0
        del fresh


@pytest.mark.gpu
def test_every_layout_through_the_native_launcher(gpu):
    @px.kernel
    def copy(a, out):
        y, x = px.global_idx.y, px.global_idx.x
        if y < a.shape[0] and x < a.shape[1]:
            out[y, x] = a[y, x]

    base = torch.rand(16, 16, device="cuda", requires_grad=True)
    views = [
        base,
        base.T,
        base[1:, 1:],
        base[:, ::2],
        base[:1],
        base[:, :1],
        base[0].expand(4, 16),
        base[:0],
        base.double(),
    ]
    for view in views * 12:
        copy[1, (16, 16)](view, out := torch.empty(view.shape, device="cuda", dtype=view.dtype))
        assert torch.equal(out, view)


@px.kernel
def power(x, n, out):
    y, i = px.global_idx.y, px.global_idx.x
    if y < x.shape[0] and i < x.shape[1]:
        out[y, i] = x[y, i] ** n


@px.kernel
def power_backward(x, n, out_gradient, x_gradient):
    y, i = px.global_idx.y, px.global_idx.x
    if y < x.shape[0] and i < x.shape[1]:
        x_gradient[y, i] = n * x[y, i] ** (n - 1) * out_gradient[y, i]


def like(x, n: int):
    return torch.empty_like(x)


operator = custom_op("pyptx_tests::power", power, like, backward=power_backward)


def test_custom_op_with_gradients_and_compilation(device):
    x = torch.rand(3, 5, dtype=torch.float64, device=str(device), requires_grad=True)
    torch.library.opcheck(operator, (x, 3))
    assert torch.autograd.gradcheck(operator, (x, 3))
    backend = "inductor" if device.kind == "cuda" else "aot_eager"
    result = torch.compile(lambda x: operator(x + 1, 3).sum(), fullgraph=True, backend=backend)(x)
    torch.testing.assert_close(result, ((x + 1) ** 3).sum())
    torch.testing.assert_close(torch.autograd.grad(result, x)[0], 3 * (x + 1) ** 2)


@pytest.mark.gpu
def test_inside_torchs_graph_capture(gpu):
    x, counter = torch.ones(2, 2, device="cuda"), px.full(1, 1)
    for _ in range(24):
        operator(x, 2)
    both = px.kernel(lambda y, counter: counter.fill(counter[0] + y[0, 0]))
    both[1, 1](x, counter)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = operator(x + 1, 2)
        both[1, 1](y, counter)
    x.fill_(2)
    graph.replay()
    assert (y.tolist(), counter[0]) == ([[9, 9]] * 2, 11)


def captured_write(x):
    if x.is_cpu:
        double[1, 4](x)
        return
    with px.Graph() as graph:
        double[1, 4](x)
    torch.cuda.synchronize()
    weight = torch.ones_like(x, requires_grad=True)
    loss = (weight * x).sum()
    graph.launch()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def shared(x):
    return px.asarray(x) if x.is_cuda else x


WRITES = {
    "launch": lambda x: double[1, 4](x),
    "view": lambda x: double.over(2)(x[2:]),
    "in a tuple": lambda x: double_first[1, 4]((x, 1)),
    "shared array": lambda x: double[1, 4](shared(x)[1:]),
    "out": lambda x: kernels.softmax(x, out=x),
    "out by a copy": lambda x: kernels.cumsum(x[:2], out=x[::2]),
    "elementwise": lambda x: kernels.add(x, 1.0, out=x),
    "fill": lambda x: kernels.fill_uniform(x, 1),
    "copy": lambda x: px.copy(x, px.zeros(4, px.f32)),
    "graph": captured_write,
}


@px.kernel
def double_first(pair):
    pair[0][px.thread_idx.x] *= 2


@pytest.mark.parametrize("name", WRITES)
def test_autograd_learns_of_a_write(device, name):
    x = torch.ones(4, device=str(device))
    for _ in range(1 if name == "graph" else 40):  # long enough to reach the native launcher
        weight = torch.ones_like(x, requires_grad=True)
        loss = (weight * x.fill_(1)).sum()
        WRITES[name](x)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_reading_a_tensor_leaves_its_version(device):
    x, out = torch.ones(4, device=str(device)), px.zeros(4, px.f32)
    with torch.inference_mode():
        unversioned = torch.ones_like(x)
    for _ in range(40):
        kernels.add(x, x, out=out)
        double[1, 4](unversioned)
    assert (x._version, unversioned[0].item()) == (0, 2.0**40)


@px.kernel
def copy_or_step(x, bias, out):
    if bias is not None:
        x[px.global_idx.x] += bias[0]
    out[px.global_idx.x] = x[px.global_idx.x]


@px.kernel
def copy_backward(x, bias, gradient, x_gradient):
    x_gradient[px.global_idx.x] = gradient[px.global_idx.x]


def test_what_an_operator_cannot_do_is_refused(device):
    operator = custom_op(
        "test::step", copy_or_step, lambda x, bias: torch.empty_like(x), backward=copy_backward
    )
    x = torch.ones(4, device=str(device))
    with pytest.raises(px.LaunchError, match="writes `x`"):
        operator(x, x.clone())
    assert x.tolist() == [1] * 4
    with pytest.raises(px.Error, match="forward-mode"):
        torch.func.jvp(lambda x: operator(x, None), (x,), (x,))
    assert torch.func.jvp(lambda y: y * operator(x, None), (x,), (x,))[1].tolist() == [1] * 4
    operator(x.requires_grad_(), None).sum().backward()
    assert x.grad.tolist() == [1] * 4


@pytest.mark.gpu
def test_exported_memory_outlasts_the_consumer_s_stream(gpu):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        tensor = torch.from_dlpack(px.full(1 << 20, 1, px.f32))
        torch.cuda._sleep(200_000_000)
        total = tensor.sum()
    del tensor
    others = [px.full(1 << 20, 2, px.f32) for _ in range(4)]
    torch.cuda.synchronize()
    assert (total.item(), others[0][0]) == (1 << 20, 2)


@px.autotune({"block": [32, 64]}, grid=lambda x, block: -(-len(x) // block))
@px.kernel
def square(x, out):
    if (i := px.global_idx.x) < len(x):
        out[i] = x[i] * x[i]


@px.kernel
def square_backward(x, gradient, x_gradient):
    if (i := px.global_idx.x) < len(x):
        x_gradient[i] = 2 * x[i] * gradient[i]


def test_a_tuned_operator_under_torch_func(device):
    operator = custom_op("tests::square", square, torch_like, backward=square_backward)
    x = torch.rand(3, 100, device=str(device))
    torch.testing.assert_close(operator(x[0]), x[0] ** 2)
    gradient = torch.func.grad(lambda row: operator(row).sum())
    torch.testing.assert_close(torch.func.vmap(gradient)(x), 2 * x)


def torch_like(x):
    return torch.empty_like(x)


def test_library_settings_in_the_frameworks_terms(device):
    x, eps = torch.rand(3, 8, device=str(device)), torch.tensor(0.5)
    expected = torch.nn.functional.layer_norm(x, (8,), eps=0.5)
    torch.testing.assert_close(torch.from_dlpack(kernels.layer_norm(x, eps=eps)), expected)
    rows = kernels.softmax([row.cpu().numpy() for row in x])
    torch.testing.assert_close(torch.from_dlpack(rows), x.softmax(-1))
    totals = kernels.cumsum(x, dtype=torch.float64, out=x.double())
    torch.testing.assert_close(totals, x.double().cumsum(-1))
