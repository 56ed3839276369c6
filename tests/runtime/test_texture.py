import numpy as np
import pytest

import pyptx as px


@px.kernel
def sample(texture, points, out):
    i = px.thread_idx.x
    out[i] = texture.sample(*[points[i, axis] for axis in range(len(texture.shape))])


PADDING = {"clamp": "edge", "border": "constant", "wrap": "wrap", "mirror": "symmetric"}


def reference(data, points, linear, address):
    padded, total = np.pad(data, 16, PADDING[address]), 0
    where = points[:, ::-1] + 16 - 0.5 * linear
    for corner in np.ndindex((1 + linear,) * data.ndim):
        weights = np.where(corner, where % 1, 1 - where % 1).prod(axis=1) if linear else 1
        total = total + weights * padded[tuple((where.astype(int) + corner).T)]
    return total


@pytest.mark.not_on_webgpu("textures")
@pytest.mark.parametrize("shape", [(8,), (4, 8), (2, 4, 8)], ids=str)
@pytest.mark.parametrize("filter", ["nearest", "linear"])
@pytest.mark.parametrize("address", PADDING)
def test_sampling(device, shape, filter, address):
    rng, normalized = np.random.default_rng(0), address in ("wrap", "mirror")
    data = rng.random(shape, np.float32)
    points = rng.integers(-20, 44, (200, len(shape))) / 4 + 0.125
    texture = px.Texture(data, filter=filter, address=address, normalized=normalized)
    for _ in range(20):
        sample[1, 200](
            texture, px.asarray(points / (shape[::-1] if normalized else 1)), out := px.zeros(200)
        )
    np.testing.assert_allclose(
        out, reference(data, points, filter == "linear", address), atol=2**-7
    )


@pytest.mark.not_on_webgpu("textures")
@pytest.mark.parametrize(
    ("dtype", "channels"),
    [(px.u8, 4), (px.i16, 1), (px.f16, 2), (px.i32, 1), (px.f32, 4), (px.i8, 1)],
)
@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 5)], ids=str)
def test_reading_and_writing(device, dtype, channels, shape):
    @px.kernel
    def shift(source, target):
        g = px.global_idx
        here = (g.z, g.y, g.x)[-len(source.shape) :]
        target[here] = source[(*here[:-1], g.x + 1)]

    data = (
        (np.arange(np.prod(shape) * channels) - 3)
        .reshape(shape + (channels,) * (channels > 1))
        .astype(dtype)
    )
    source, target = px.Texture(data, channels=channels), px.Texture(data, channels=channels)
    shift[1, (8, 4, 2)[: len(shape)]](source, target)
    expected, columns = np.zeros_like(data), (slice(None),) * (len(shape) - 1)
    expected[(*columns, slice(-1))] = data[(*columns, slice(1, None))]
    np.testing.assert_array_equal(target.numpy(), expected)
    sample[1, 1](source, np.full((1, 3), 0.5), out := np.zeros((1, channels)[: 1 + (channels > 1)]))
    assert out.ravel().tolist() == data.ravel()[:channels].tolist()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: px.Texture(np.zeros(4)),
        lambda: px.Texture(np.zeros((4, 3), "f4"), channels=3),
        lambda: px.Texture(np.zeros(4, "i4"), filter="linear"),
        lambda: px.Texture(np.zeros(4, "f4"), address="wrap"),
        lambda: px.Texture(np.zeros(0, "f4")),
        lambda: px.Texture(np.zeros(4, "f4")).upload(np.zeros(5)),
    ],
)
def test_mistakes(device, mistake):
    with pytest.raises(px.Error, match=r"px\.Texture"):
        mistake()


@pytest.mark.not_on_webgpu("textures")
def test_use_after_close(device):
    texture, points, out = px.Texture(np.ones(4, "f4")), px.zeros((1, 1)), px.zeros(1)
    for _ in range(24):
        sample[1, 1](texture, points, out)
    texture.close()
    with pytest.raises(px.Error, match="was closed"):
        sample[1, 1](texture, points, out)
