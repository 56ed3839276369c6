"""Eager calls of ops. Most are repeated, to reach the general trace and the native launcher."""

import contextlib
import cProfile
import dataclasses
import math
import os
import pickle
import threading
from typing import NamedTuple

import numpy as np
import pytest
from example_ops import (
    add_to,
    exp,
    has_plans,
    multiply,
    normalize,
    python_launches,
    scale,
    scale_kernel,
    square_in_place,
)

import pyptx as px

GAIN = 2
TURNS = 24


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(1, 9, shape).astype("f4")


def check(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=2e-6, strict=True)


@pytest.mark.parametrize("kind", [px.asarray, np.asarray])
def test_results_are_of_the_callers_kind(device, kind):
    for n in (5, 5, 0, 1, *range(300, 300 + TURNS)):
        x = numbers(n)
        out, norm = normalize(kind(x))
        assert type(out) is type(norm) is type(kind(x))
        check(out, x / np.linalg.norm(x))
        same = kind(x.copy())
        assert square_in_place(same) is same
        check(same, x * x)


def test_changing_lengths_and_numbers_are_traced_twice(device):
    runs = []

    def blocks_for(n):
        return math.ceil(n / 32)

    @px.op
    def step(cache, length, rate, power):
        runs.append(1)
        live = cache[: min(length, len(cache))]
        out = px.empty(max(len(live), 1), live.dtype)
        scale_kernel[blocks_for(len(live)), 32](live, float(rate) / math.sqrt(power) ** 2, out)
        return out, len(live) // 2

    x = numbers(400)
    cache = px.asarray(x)
    for length in range(2, 100):
        with python_launches() as launches:
            out, half = step(cache[: 3 * length], length, 1 / length, length)
        check(out, x[:length] / np.float32(length * length))
        assert half == length // 2
    assert len(runs) == 2
    assert launches.call_count == (0 if has_plans(device) else 1)


def test_branches_become_guards(device):
    @px.op
    def clipped(x, k):
        if len(x) > 10 and k >= 0:
            return scale(x[:10], k)
        return scale(x[::-1], -k), None

    for turn in range(4 * TURNS):
        x, k = numbers(7 + turn % 8), turn % 5 - 2
        found = clipped(px.asarray(x), k)
        is_long = len(x) > 10 and k >= 0
        check(found if is_long else found[0], k * x[:10] if is_long else -k * x[::-1])


@pytest.mark.parametrize(
    "use",
    [
        lambda n: sum(range(n)),
        lambda n: int(np.prod([n, 2])),
        lambda n: {3: 1, 4: 2}.get(n, 5),
        lambda n: len(f"{n**3}"),
        lambda n: (n << 62) >> 61,
        lambda n: -7 // n + -7 % n + n.bit_length(),
        lambda n: 2 ** (n - 5),
        lambda n: round(n / 2) + abs(4 - n),
        lambda n: np.float32(0.1) * n,
        lambda n: (type(n) is int) + isinstance(n, float) + isinstance(n / 1, float),
        lambda n: max([n, 4.5], key=abs),
    ],
)
def test_host_arithmetic_is_pythons(cpu, use):
    counted = px.op(lambda x: use(len(x)))
    for n in [3, 4, 5, 6, 11] * 6:
        found = counted(px.empty(n))
        assert (type(found), found) == (type(use(n)), use(n))


def test_an_exception_in_host_arithmetic_is_the_bodys_own(cpu):
    each = px.op(lambda x, parts: scale(x, len(x) // parts))
    for parts in range(1, TURNS):
        each(px.zeros(50), parts)
    with pytest.raises(ZeroDivisionError):
        each(px.zeros(50), 0)


class Settings:
    def __init__(self):
        self.gain, self.table = 1, [1]

    def factor(self):
        return self.gain * self.table[0]


def test_nothing_that_the_body_reads_is_stale(device, monkeypatch):
    settings, offset = Settings(), 0

    @px.kernel
    def shift(x):
        x[px.thread_idx.x] += offset

    @px.op
    def tuned(x, given):
        out = scale(x, GAIN * settings.factor() * given.gain)
        shift[1, len(x)](out)
        return out

    x, given = px.full(2, 1, px.f32), Settings()

    def check_now():
        for _ in range(TURNS):
            assert tuned(x, given)[0] == GAIN * settings.factor() * given.gain + offset

    check_now()
    for change in (
        lambda: monkeypatch.setitem(globals(), "GAIN", 3),
        lambda: setattr(settings, "gain", 5),
        lambda: settings.table.insert(0, 7),
        lambda: setattr(given, "gain", 2),
        lambda: monkeypatch.setattr(Settings, "factor", lambda self: 11),
    ):
        change()
        check_now()
    offset = 4
    check_now()


def test_a_method_depends_only_on_what_it_uses(device):
    runs = []

    class Simulation:
        def __init__(self):
            self.state, self.rate, self.steps, self.log = px.zeros(1, px.f32), 1, 0, os.environ

        @px.kernel
        def advance(self, x):
            self.state[0] += self.rate * x[0]

        @px.op
        def step(self, x):
            runs.append(1)
            self.advance[1, 1](x)

    simulation, x = Simulation(), px.full(1, 1, px.f32)
    for simulation.rate in (1, 10):
        for _ in range(TURNS):
            simulation.step(x)
            simulation.steps += 1
    assert (simulation.state[0], len(runs)) == (11 * TURNS, 2)


def test_a_body_that_cannot_be_followed_runs_each_time(device, monkeypatch):
    from_outside = px.op(lambda x: scale(x, int(os.environ["PYPTX_TEST_GAIN"])))
    for gain in range(TURNS):
        monkeypatch.setenv("PYPTX_TEST_GAIN", str(gain))
        assert from_outside(px.full(1, 1, px.f32))[0] == gain


def test_kernels_and_constants_may_close_over_the_bodys_numbers(device):
    @px.kernel
    def apply(x, function, count: px.Const, out):
        out[0] = function(x[0]) + count

    @px.op
    def closed(x, k):
        apply[1, 1](x, lambda value: value * k, len(x), out := px.empty(1, x.dtype))
        return out

    for k, n in [(1, 2), (2, 2), (3, 4)] * 3:
        assert closed(px.full(n, 5, px.f32), k)[0] == 5 * k + n


class Pair(NamedTuple):
    first: px.Array
    k: float


@dataclasses.dataclass
class Layer:
    weight: px.Array
    name: str
    gains: list


def test_containers_keywords_and_defaults(device):
    @px.op
    def combine(pair, layers, *, extra=3):
        x = scale(pair.first, pair.k * extra)
        for layer in layers["all"]:
            x = scale(multiply(x, layer.weight), layer.gains[-1] + len(layer.name))
        return {"layer": Layer(x, "out", [len(x)]), "same": pair.first}

    for turn in range(TURNS):
        x, w = px.asarray(numbers(turn + 2)), numbers(turn + 2, seed=1)
        layers = {"all": [Layer(px.asarray(w), "ab", [0, turn])] * 2}
        found = combine(Pair(x, 0.5), layers=layers, **({"extra": 1} if turn % 2 else {}))
        check(
            found["layer"].weight, x.numpy() * w * w * (turn + 2) ** 2 * (0.5 if turn % 2 else 1.5)
        )
        assert (found["same"] is x, found["layer"].gains) == (True, [turn + 2])


def test_views_fills_and_copies(device):
    def body(x, fill, make):
        out = make(x)
        out[1:] = x[:-1]
        out[:, ::2] = fill
        x[1:] = x[:-1]  # these overlap
        out[-1] = [1, 2, 3, 4]
        return out.T, out[0], x.reshape(-1)[1:].copy(), x[1]

    ours = px.op(lambda x, fill: body(x, fill, px.zeros_like))
    for turn in range(TURNS):
        x = numbers(3 + turn % 5, 4)
        given = px.asarray(x)
        expected = body(x, turn / 2, np.zeros_like)
        for found, wanted in zip((*ours(given, turn / 2), given), (*expected, x), strict=True):
            check(found, wanted)


def test_arrays_from_outside(device):
    table, total = px.asarray(numbers(40)), px.zeros(40, px.f32)

    @px.op
    def weigh(x):
        add_to(total[: len(x)], multiply(x, table[: len(x)]))
        counter = px.asarray([1, 2], px.f32)
        return square_in_place(counter), px.full_like(x, 7, px.i32)

    expected = np.zeros(40, "f4")
    for n in range(2, 2 + TURNS):
        table[0] = n
        squares, sevens = weigh(px.full(n, 1, px.f32))
        expected[:n] += table.numpy()[:n]
        assert (squares.numpy().tolist(), sevens.numpy().tolist()) == ([1, 4], [7] * n)
    check(total, expected)


def test_scratch_arrays_share_memory_only_in_turn(device):
    @px.op
    def chain(x):
        kept = scale(x, 3)
        for _ in range(6):
            x = scale(multiply(x, kept), 0.5)
        return x

    for n in range(1, TURNS):
        check(chain(px.full(n, 1, px.f32)), np.full(n, 1.5**6, "f4"))
    assert len(chain._operation.traces._cases.popitem()[1].traces[0].slots) == 3


def test_layouts_and_overlaps_that_change(device):
    host = numbers(64)
    x = px.asarray(host)
    views = [slice(8), slice(1, 9), slice(0, 16, 2), slice(7, None, -1), slice(8, 16)]
    for a, b in [(a, b) for a in views for b in views] * 2:
        check(multiply(x[a], x[b]), host[a] * host[b])
        check(exp(x[a], None), np.exp(host[a]))


def test_a_tuned_kernel(device):
    @px.autotune(
        {"block": [32, 64]}, grid=lambda x, block: -(-len(x) // block), key=lambda x: len(x) > 99
    )
    @px.kernel
    def increment(x):
        if (i := px.global_idx.x) < len(x):
            x[i] += 1

    @px.op
    def plus_two(x):
        increment(out := x.copy())
        increment(out)
        return out

    for n in (*range(80, 80 + TURNS), *range(200, 200 + TURNS)):
        x = px.full(n, 1, px.f32)
        with python_launches() as launches:
            increment(x)
            out = plus_two(x)
        check(out, np.full(n, 4, "f4"))
    assert increment.best["block"] in (32, 64)
    assert launches.call_count == (0 if has_plans(device) else 4)


def test_methods_and_pickles(device):
    class Model:
        def __init__(self, weight):
            self.weight = px.asarray(weight)

        @px.op
        def apply(self, x):
            return multiply(x, self.weight)

    x = numbers(3)
    for model in [Model(x), Model(2 * x)] * 9:
        check(model.apply(px.asarray(x)), x * model.weight.numpy())
    assert pickle.loads(pickle.dumps(scale)) is scale
    pytest.importorskip("cloudpickle")
    twice = px.op(lambda x: scale(x, 2))
    twice.backward(lambda gradient, result, x: twice(gradient))
    copy = pickle.loads(pickle.dumps(twice))
    check(copy(x), 2 * x)
    assert copy._operation.rule.__closure__[0].cell_contents is copy


@pytest.mark.not_on_webgpu("threads share one adapter's queue")
def test_threads_share_a_plan(device):
    wrong = []

    def work(k):
        with device:
            for n in range(1, 150):
                if not (scale(px.full(n, 1, px.f32), k).numpy() == k).all():
                    wrong.append((k, n))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert not wrong


def test_in_a_graph_and_on_a_stream(device):
    x = px.asarray(numbers(9))
    with px.Stream() as stream:
        for _ in range(TURNS):
            out, _ = normalize(x)
    stream.synchronize()
    with px.Graph() as graph:
        replayed, _ = normalize(x)
    x[...] = 1
    graph.launch()
    check(out, numbers(9) / np.linalg.norm(numbers(9)))
    check(replayed, np.full(9, 1 / 3, "f4"))


def change_after_launch(x):
    for k in (1, 2):
        px.kernel(lambda x: x.fill(k))[1, 1](x)  # noqa: B023


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x[0], "cannot read an array's values"),
        (lambda x: float(x[:1]), "cannot read an array's values"),
        (lambda x: np.asarray(x), "cannot read an array's values"),
        (lambda x: np.from_dlpack(x), "hand an array to another library"),
        (lambda x: px.synchronize(), "cannot wait for the device"),
        (lambda x: px.Stream().__enter__(), "cannot choose a stream"),
        (lambda x: px.empty(2, memory="managed"), "cannot make managed memory"),
        (lambda x: scale(x, x.address), "address can only be compared"),
        (lambda x: scale(x, "two"), "cannot take a str"),
        (lambda x: scale_kernel[1, 4096](x, 2, x), "4096 threads"),
        (lambda x: px.kernel(lambda: x.fill(0))[1, 1](), "cannot capture an op's array"),
        (change_after_launch, "changes afterwards"),
    ],
)
def test_mistakes_are_named_at_the_users_line(cpu, body, message):
    with pytest.raises(px.Error, match=message) as caught:
        px.op(body)(px.zeros(4))
    assert os.path.basename(caught.value.file) in ("test_calls.py", "example_ops.py")


def test_an_array_that_outlives_the_body(cpu):
    leaked = []
    px.op(lambda x: leaked.append(x))(px.zeros(4))
    for use in (lambda x: scale(x, 2), lambda x: x.numpy(), lambda x: scale_kernel[1, 4](x, 2, x)):
        with pytest.raises(px.Error, match="belongs to an op's body"):
            use(leaked[0])


def test_bad_input_after_many_good_calls(device):
    blocks = px.op(lambda x, threads: scale_kernel[1, threads](x, 2, x))
    x = px.zeros(4, px.f32)
    for threads in range(1, 1 + TURNS):
        blocks(x, threads)
    closed = px.zeros(4, px.f32)
    blocks(closed, 4)
    closed.close()
    for args, message in [((x, 0), "0 threads"), ((x, 1.5), "integers"), ((closed, 4), "closed")]:
        with pytest.raises(px.Error, match=message):
            blocks(*args)


@pytest.mark.parametrize("profiler", [contextlib.nullcontext, cProfile.Profile])
def test_what_special_methods_read_is_not_stale(cpu, profiler):
    class Factor:
        def __call__(self):
            return self.value

    factor, x = Factor(), np.ones(1, np.float32)
    scaled = px.op(lambda x: scale(x, factor()))
    with profiler():
        for factor.value in range(3):
            assert [scaled(x)[0] for _ in range(TURNS)] == [factor.value] * TURNS


def test_code_that_did_not_run_adds_no_dependency(cpu):
    runs = []

    class Model:
        length = 0

        @px.op
        def forward(self, x, start):
            runs.append(1)
            return scale(x, start)

        def __call__(self, x):
            self.length += 1
            return self.forward(x, self.length)

    model, x = Model(), np.ones(1, np.float32)
    assert [model(x)[0] for _ in range(TURNS)] == list(range(1, TURNS + 1))
    assert len(runs) == 2
