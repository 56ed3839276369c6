"""The known answers are those that Random123 and the authors of xoroshiro publish."""

import math

import numpy as np
import pytest
from support import apply

import pyptx as px
from pyptx.lang.normal import normal_pair
from pyptx.random import Philox, Xoroshiro, philox4x32

ONES = 0xFFFFFFFF
PHILOX = {
    (0, 0, 0, 0, 0, 0): (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8),
    (ONES,) * 6: (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD),
    (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0): (
        *(0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
}


def test_philox(device):
    words = np.array(list(PHILOX), np.uint64).T.copy()
    found = apply(lambda *x: philox4x32(x[:4], x[4:]), px.u32, *words, width=4)
    assert found.tolist() == list(map(list, PHILOX.values()))

    def draw(offset, stream, seed):
        generator, later = Philox(seed, stream, offset), Philox(seed, stream, offset + 1)
        return [generator.bits32() for _ in range(5)] + [later.bits32()]

    drawn = apply(draw, px.u32, *(words[::2] | words[1::2] << np.uint64(32)), width=6)
    np.testing.assert_array_equal(drawn[:, :4], found)
    np.testing.assert_array_equal(drawn[:, 4], drawn[:, 5])


def test_xoroshiro_in_an_array(device):
    @px.kernel
    def draw(states, out):
        generator = Xoroshiro(states[0].s0, states[0].s1)
        out[:] = generator.bits64(), generator.bits64()
        states[0] = generator

    states, out = px.asarray([Xoroshiro(1, 2)]), np.zeros((2, 2), np.uint64)
    draw[1, 1](states, out[0])
    draw[1, 1](states, out[1])
    expected = [393217, 669327710093319, 1732421326133921491, 11394790081659126983]
    assert out.ravel().tolist() == expected


def test_xoroshiro_seeding_and_jump(device):
    def states(s0, s1):
        stepped, jumped, seeded = Xoroshiro(s0, s1), Xoroshiro(s0, s1), Xoroshiro.seeded(1234567)
        stepped.bits64()
        jumped.jump()
        return stepped.s0, stepped.s1, jumped.s0, jumped.s1, seeded.s0, seeded.s1

    units = np.packbits(np.eye(128, dtype=np.uint8), axis=1).view(np.uint64)
    found = apply(states, px.u64, *units.T.copy(), width=6)
    step, jump = (np.unpackbits(found[:, i : i + 2].copy().view(np.uint8), 1) for i in (0, 2))
    for _ in range(64):  # a step is linear over GF(2), so squaring its matrix doubles it
        step = (step.astype(np.float32) @ step.astype(np.float32) % 2).astype(np.uint8)
    np.testing.assert_array_equal(jump, step)
    assert found[0, 4:].tolist() == [6457827717110365317, 3203168211198807973]


@pytest.mark.parametrize(("dtype", "word"), [(px.f32, np.uint32), (px.f64, np.uint64)])
def test_normal_pairs_are_box_mullers(device, dtype, word):
    first, second = np.random.default_rng(0).integers(0, np.iinfo(word).max, (2, 5000), word)
    first[:3] = 0, np.iinfo(word).max, 1 << 20
    found = apply(lambda a, b: normal_pair(a, b, dtype), dtype, first, second, width=2)
    scale = 2.0 ** -np.iinfo(word).bits
    radius = np.sqrt(-2 * np.log((first | 1).astype(dtype).astype(float) * scale))
    angle = (second & ~word(3) | 2).view(f"i{second.itemsize}") * (math.pi / 2 * scale)
    pair = np.stack([np.cos(angle), np.sin(angle)], 1)
    pair = np.where(second[:, None] & 1, pair[:, ::-1], pair)
    expected = pair * np.where(second & 2, -radius, radius)[:, None]
    np.testing.assert_allclose(found, expected, rtol=5 * np.finfo(dtype).eps)


def distance(samples, cdf):
    """Kolmogorov's statistic, which exceeds 1.95 once in a thousand."""
    ranks = (np.arange(len(samples)) + 0.5) / len(samples)
    return abs(cdf(np.sort(samples)) - ranks).max() * len(samples) ** 0.5


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("make", [Philox, Xoroshiro.seeded], ids=["philox", "xoroshiro"])
def test_distributions_are_right_and_alike_on_every_device(device, make):
    def draw(stream):
        g = make(42, stream)
        floats = g.uniform(), g.uniform(px.f64), *g.normal_pair(), g.normal(px.f64)
        return *floats, g.integers(-3, 4), g.integers(-(1 << 63), 1 << 62)

    found = apply(draw, px.f64, np.arange(50_000), width=7)
    normal = np.vectorize(lambda x: (1 + math.erf(x / 2**0.5)) / 2)
    for column, cdf in ((0, abs), (1, abs), (2, normal), (3, normal), (4, normal)):
        assert distance(found[:, column], cdf) < 1.95
    assert distance(found[:, 6], lambda x: (x + 2.0**63) / (3 * 2.0**62)) < 1.95
    assert abs(np.corrcoef(found.T) - np.eye(7)).max() < 0.02
    values, counts = np.unique(found[:, 5], return_counts=True)
    assert values.tolist() == list(range(-3, 4))
    assert counts.std() < 150
    with px.Device("cpu"):
        on_cpu = apply(draw, px.f64, np.arange(50_000), width=7)
    np.testing.assert_array_equal(found, on_cpu)
