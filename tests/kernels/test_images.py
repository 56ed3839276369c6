import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_rounded, costly, normal

import pyptx as px
from pyptx import kernels


def channels_last(array):
    return px.asarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def windows(x, size, stride, padding, dilation=1, fill=0):
    size, stride, padding, dilation = (
        np.broadcast_to(n, 2) for n in (size, stride, padding, dilation)
    )
    margins = [(0, 0), (0, 0), *((n, n) for n in padding)]
    padded = np.pad(x.astype(float), margins, constant_values=fill)
    every = sliding_window_view(padded, (size - 1) * dilation + 1, (2, 3))
    return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


@pytest.mark.parametrize(
    ("images", "filters", "stride", "padding", "dilation", "layout"),
    [
        costly((5, 64, 14, 14), (64, 3, 3), 1, 1, 1, channels_last),
        ((3, 72, 13, 9), (264, 3, 3), 2, 1, 1, channels_last),
        ((2, 3, 20, 33), (24, 5, 2), (1, 3), (2, 0), (1, 2), px.asarray),
        costly((2, 3, 23, 30), (16, 7, 7), 2, 3, 1, channels_last),
        costly((2, 3, 32, 48), (8, 16, 16), 16, 0, 1, px.asarray),
        costly((2, 16, 7, 7), (13, 1, 1), 1, 0, 1, channels_last),
        costly((1, 1, 1, 1), (8, 1, 1), 1, 0, 1, px.asarray),
        ((0, 8, 4, 4), (8, 3, 3), 1, 0, 1, px.asarray),
    ],
)
def test_conv2d(generation, images, filters, stride, padding, dilation, layout):
    x, bias = normal(*images, dtype=px.bf16), normal(filters[0])
    weight = normal(filters[0], images[1], *filters[1:], dtype=px.bf16)
    settings = {"stride": stride, "padding": padding, "dilation": dilation}
    result = kernels.conv2d(layout(x), layout(weight), bias, **settings)
    patches, weight = windows(x, filters[1:], *settings.values()), weight.astype(float)
    exact, size = (
        np.einsum("ncpqrs,kcrs->nkpq", f(patches), f(weight), optimize=True)
        + f(bias)[:, None, None]
        for f in (np.positive, abs)
    )
    assert_rounded(result, exact, 2.0**-23 * weight[0].size ** 0.5 * size)


@pytest.mark.parametrize(
    ("groups", "channels", "filters", "stride"),
    [
        (16, 1, 1, 1),
        costly(6, 4, 4, 2),
        (3, 8, 24, 2),
        costly(8, 16, 16, 1),
        costly(2, 32, 32, 2),
        costly(5, 1, 3, 1),
        costly(2, 5, 7, 1),
    ],
)
def test_conv2d_in_groups(generation, groups, channels, filters, stride):
    x, bias = normal(2, groups, channels, 9, 11, dtype=px.f16), normal(groups * filters)
    x[0, 0, 0, 0, 0] = np.nan  # which must stay in its group
    weight = normal(groups, filters, channels, 3, 3, dtype=px.f16, seed=1)
    images, settings = x.reshape(2, -1, 9, 11), {"stride": stride, "padding": 1}
    result = kernels.conv2d(
        images, weight.reshape(-1, channels, 3, 3), bias, groups=groups, **settings
    )
    parts = [
        np.einsum("ncpqrs,kcrs->nkpq", windows(x[:, g], 3, stride, 1), weight[g].astype(float))
        for g in range(groups)
    ]
    exact = np.concatenate(parts, 1) + bias[:, None, None]
    np.testing.assert_allclose(result.numpy(), exact, 1e-3, 1e-4)


@pytest.mark.parametrize(
    ("shape", "dtype", "size", "stride", "padding", "layout"),
    [
        ((2, 16, 11, 12), px.bf16, 3, 2, 1, channels_last),
        ((2, 5, 7, 7), px.f32, 7, None, 0, channels_last),
        ((3, 2, 9, 6), px.f64, (2, 3), (1, 2), (1, 0), px.asarray),
        ((0, 2, 4, 4), px.f16, 2, None, 0, px.asarray),
    ],
)
def test_pooling(device, shape, dtype, size, stride, padding, layout):
    x = normal(*shape, dtype=dtype)
    mean = windows(x, size, stride or size, padding).mean((4, 5))
    slack = 2.0**-49 if dtype == px.f64 else 2.0**-20
    assert_rounded(kernels.avg_pool2d(layout(x), size, stride, padding), mean, slack)
    x[:1, 1, 3, 3] = np.nan
    largest = windows(x, size, stride or size, padding, fill=-np.inf).max((4, 5))
    found = kernels.max_pool2d(layout(x), size, stride, padding).numpy()
    np.testing.assert_array_equal(found.astype(float), largest)


def test_bad_arguments(cpu):
    x, weight = px.zeros((1, 8, 4, 4), px.f16), px.zeros((8, 8, 5, 3), px.f16)
    for call, message in [
        (lambda: kernels.conv2d(x, weight), "larger than the image"),
        (lambda: kernels.conv2d(x, weight[:, :4]), "shapes must be"),
        (lambda: kernels.conv2d(x, weight, stride=0), "`stride` cannot"),
        (lambda: kernels.conv2d(x, weight, px.zeros(3)), "bias"),
        (lambda: kernels.max_pool2d(x, 2, padding=2), "half the window"),
        (lambda: kernels.avg_pool2d(x.view(px.i16), 2), "type must be"),
    ]:
        with pytest.raises(px.LaunchError, match=message):
            call()
