"""Fit a picture with 2-D Gaussians. PyTorch's Adam steps through a kernel that has no backward.

`python fit_gaussians.py fit.png` saves the target, the start and the fit, side by side.

Needs: torch, PIL.
"""

import math
import sys
from typing import cast

import numpy as np
import torch
from PIL import Image

import pyptx as px

SIDE = 16  # of a block, in pixels
REACH = 9.0  # the squared distance, in standard deviations, at which a Gaussian ends


@px.kernel
def splat(centres, shapes, colours, image):
    """Each thread paints one pixel, from front to back. A colour's last item is its opacity."""
    row, column = px.global_idx.y, px.global_idx.x
    height, width, _ = image.shape
    if row >= height or column >= width:
        return
    here = np.array([column / width, row / height], np.float32)
    colour, clearness = np.zeros(3, np.float32), px.f32(1)
    for i in range(len(centres)):
        offset = shapes[i] @ (here - centres[i])
        if (distance := offset @ offset) < REACH:
            cover = colours[i, 3] * (math.exp(-distance / 2) - math.exp(-REACH / 2))
            colour += clearness * cover * colours[i, :3]
            clearness *= 1 - cover
    image[row, column] = colour


@px.op
def render(centres, shapes, colours, size):
    image = px.empty((size, size, 3), px.f32)
    blocks = -(-size // SIDE)
    splat[(blocks, blocks), (SIDE, SIDE)](centres, shapes, colours, image)
    return image


def sunset(size):
    y, x = np.mgrid[0 : 1 : size * 1j, 0 : 1 : size * 1j]
    image = np.stack([0.3 + 0.9 * y, 0.2 + 0.5 * y, 0.7 - 0.5 * y], -1)
    image[np.hypot(x - 0.65, y - 0.4) < 0.15] = 1, 0.9, 0.5
    image[y > 0.6 + 0.1 * np.sin(7 * x)] = 0.25, 0.2, 0.4
    image[y > 0.8 + 0.06 * np.cos(9 * x)] = 0.05, 0.2, 0.15
    return torch.tensor(image, dtype=torch.float32)


def main(size=64, count=80, steps=150):
    torch.manual_seed(0)
    torch.set_default_device(str(px.Device()))
    target = sunset(size)
    centres = torch.rand(count, 2, requires_grad=True)
    shapes = torch.eye(2).repeat(count, 1, 1).requires_grad_()
    colours = torch.randn(count, 4, requires_grad=True)
    rates = (centres, 0.01), (shapes, 0.05), (colours, 0.15)
    optimizer = torch.optim.Adam([{"params": [x], "lr": rate} for x, rate in rates])

    def picture():
        image = render(centres, shapes * 1.5 * math.sqrt(count), colours.sigmoid(), size)
        return cast(torch.Tensor, image)  # an op that is given tensors gives tensors

    start = picture()
    for _ in range(steps):
        optimizer.zero_grad()
        (picture() - target).square().mean().backward()
        optimizer.step()

    before, after = (-10 * (x - target).square().mean().log10().item() for x in (start, picture()))
    print(f"{count} Gaussians, {steps} steps: PSNR from {before:.1f} to {after:.1f} dB")
    assert after > 25
    for path in sys.argv[1:]:
        strip = torch.cat([target, start, picture()], 1).detach().clamp(0, 1)
        Image.fromarray((strip * 255).byte().cpu().numpy()).save(path)


if __name__ == "__main__":
    main()
