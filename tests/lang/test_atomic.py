import numpy as np
import pytest
from support import INTEGERS

import pyptx as px

UPDATES = {
    px.atomic.add: np.add,
    px.atomic.sub: np.subtract,
    px.atomic.min: np.minimum,
    px.atomic.max: np.maximum,
    px.atomic.and_: np.bitwise_and,
    px.atomic.or_: np.bitwise_or,
    px.atomic.xor: np.bitwise_xor,
}

ORDERED = pytest.mark.not_on_webgpu("fences")
WIDE = pytest.mark.webgpu_needs("64-bit atomics")


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(x, marks=WIDE) if x.itemsize == 8 else x
        for x in (*INTEGERS, px.f16, px.bf16, px.f32, px.f64)
    ],
)
@pytest.mark.parametrize(
    ("order", "scope"), [("relaxed", "device"), pytest.param("acq_rel", "system", marks=ORDERED)]
)
def test_updates_agree_with_numpy(device, dtype, order, scope):
    updates = tuple(UPDATES)[: 7 if dtype in INTEGERS else 4]

    @px.kernel
    def run(bins, values, out):
        i = px.global_idx.x
        for k, update in enumerate(updates):
            update(out, (k, bins[i]), values[i], order=order, scope=scope)

    rng = np.random.default_rng(2)
    bins, values = rng.integers(5, size=300), rng.integers(-3, 4, 300).astype(dtype)
    expected = np.full((len(updates), 5), 2, dtype)
    run[3, 100](bins, values, out := expected.copy())
    for row, update in zip(expected, updates, strict=True):
        UPDATES[update].at(row, bins, values)
    assert out.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [px.u8, px.i32, px.f32, pytest.param(px.f64, marks=WIDE)])
@pytest.mark.parametrize("order", ["relaxed", pytest.param("seq_cst", marks=ORDERED)])
@pytest.mark.webgpu_needs("f64")
def test_old_values_are_returned(device, dtype, order):
    @px.kernel
    def run(cells, tickets):
        i, mine = px.thread_idx.x, px.shared(1, dtype)
        px.atomic.store(mine, 0, 0, order=order, scope="block")
        px.sync_threads()
        tickets[0, i] = px.atomic.add(mine, 0, 1, order=order, scope="block")
        tickets[1, i] = px.atomic.exchange(cells, 0, i + 1, order=order, scope="cluster")
        tickets[2, i] = px.atomic.cas(cells, 1, 0, i + 1, order=order)

    run[1, 100](cells := np.zeros(2, dtype), tickets := np.zeros((3, 100)))
    assert sorted(tickets[0]) == list(range(100))
    assert sorted([*tickets[1], cells[0]]) == list(range(101))
    assert sorted(tickets[2]) == [0] + [cells[1]] * 99


@pytest.mark.webgpu_needs("f64")
def test_complex_add(device):
    @px.kernel
    def run(total):
        px.atomic.add(total, 0, px.global_idx.x + 1j)

    run[2, 5](total := np.zeros(1, np.complex64))
    assert total[0] == 45 + 10j


@pytest.mark.not_on_webgpu("fences")
def test_a_lock_lets_every_thread_through(device):
    @px.kernel
    def run(lock, total):
        while px.atomic.cas(lock, 0, 0, 1, order="acquire") != 0:
            pass
        total[0] += 1
        px.atomic.store(lock, 0, 0, order="release")

    run[4, 64](np.zeros(1, np.int32), total := np.zeros(1))
    assert total[0] == 256


@pytest.mark.not_on_webgpu("fences")
def test_a_spinning_thread_lets_later_ones_run(device):
    @px.kernel
    def relay(turn, order):
        me = px.block_dim.x - 1 - px.thread_idx.x
        while px.atomic.load(turn, 0, order="acquire") != me:
            px.nanosleep(20)
        order[me] = order[me - 1] + 1
        px.fence("block")
        px.atomic.add(turn, 0, 1, order="release")

    relay[1, 70](np.zeros(1, np.int32), order := np.zeros(70))
    assert order.tolist() == list(range(1, 71))
