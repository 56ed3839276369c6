"""The library's products inside an op, against PyTorch's autograd."""

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support import costly

import pyptx as px
from pyptx import kernels

from .comparing import compare, randn


@pytest.mark.parametrize(
    "shapes", [[(9, 40), (40, 24)], costly([(2, 1, 9, 40), (3, 40, 24)]), costly([(0, 8), (8, 8)])]
)
def test_matmul(where, shapes):
    given = [randn(*x, where=where, dtype=torch.float16) for x in shapes]
    compare(px.op(lambda a, b: kernels.matmul(a, b)), torch.matmul, *given)


@pytest.mark.thorough
def test_sgemm(where):
    given = randn(9, 40, where=where), randn(40, 70, where=where)
    compare(px.op(lambda a, b: kernels.sgemm(a, b)), torch.matmul, *given)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("filters", "settings"),
    [
        ((8, 6, 3, 2), {"stride": 2, "padding": 1, "dilation": (1, 2)}),
        ((6, 1, 3, 3), {"padding": 1, "groups": 6}),
        ((4, 3, 1, 1), {"groups": 2}),
    ],
)
def test_conv2d(where, filters, settings):
    ours = px.op(lambda x, weight, bias: kernels.conv2d(x, weight, bias, **settings))
    for height in 9, 12:  # the second trace has symbols
        shapes = (2, 6, height, 7), filters, filters[:1]
        given = [randn(*x, where=where, dtype=torch.float16) for x in shapes]
        compare(ours, lambda *x: F.conv2d(*x, **settings), *given)


@pytest.mark.thorough
def test_what_has_no_gradient(where):
    x = randn(64, 64, where=where, dtype=torch.float16)
    for function, text in [
        (lambda x: kernels.attention(x, x, x), "use pyptx.nn.attention"),
        (lambda x: kernels.matmul(x, x, epilogue=lambda total, _: abs(total)), "an epilogue"),
    ]:
        with pytest.raises(px.Error, match=text):
            px.op(function)(x).sum().backward()
