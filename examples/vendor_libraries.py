"""cuFFT, cuBLAS and cuDNN work on a px.Array between two kernels, with no copy to the host.

Needs: a GPU, cupy, torch.
"""

import math

import cupy  # pyright: ignore[reportMissingImports]
import numpy as np
import torch  # pyright: ignore[reportMissingImports]

import pyptx as px


@px.kernel
def waves(out):
    y, x = px.global_idx.y, px.global_idx.x
    out[y, x] = math.sin(0.3 * x * y) + 0.1 * x


@px.kernel
def magnitude(values, out):
    y, x = px.global_idx.y, px.global_idx.x
    out[y, x] = abs(values[y, x])


def convolve(image):
    weights = torch.ones(1, 1, 3, 3, device="cuda")
    return torch.nn.functional.conv2d(torch.from_dlpack(image)[None, None], weights, padding=1)[
        0, 0
    ]


torch.backends.cudnn.allow_tf32 = False
image, result = px.empty((64, 64), px.f32), px.empty((64, 64), px.f32)
waves[(4, 4), (16, 16)](image)
host = image.numpy().astype(float)
windows = np.lib.stride_tricks.sliding_window_view(np.pad(host, 1), (3, 3))
for name, library, expected in [
    ("cuFFT", lambda x: cupy.fft.fft2(cupy.asarray(x)), np.fft.fft2(host)),
    ("cuBLAS", lambda x: cupy.asarray(x) @ cupy.asarray(x.T), host @ host.T),
    ("cuDNN", convolve, windows.sum(axis=(2, 3))),
]:
    waves[(4, 4), (16, 16)](image)
    magnitude[(4, 4), (16, 16)](library(image), result)
    np.testing.assert_allclose(result.numpy(), abs(expected), rtol=1e-4, atol=1e-2)
    print(f"{name} agrees with NumPy")
