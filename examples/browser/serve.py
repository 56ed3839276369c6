"""Runs a Python kernel in a browser: start this, and open the address that it prints.

The page needs only its three files, so any web server can take this one's place.
"""

import shutil
import sys
import tempfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyptx as px

STEPS = 200


@px.kernel(fma=False)  # so that every device draws the same picture
def mandelbrot(pixels, inside, left: px.f32, top: px.f32, step: px.f32):
    row, column = px.global_idx.y, px.global_idx.x
    if row >= pixels.shape[0] or column >= pixels.shape[1]:
        return
    c, z, n = complex(left + step * column, top - step * row), px.c64(0), 0
    while n < STEPS and z.real**2 + z.imag**2 <= 4:
        z, n = z * z + c, n + 1
    light = px.u32(255 * (px.f32(n % STEPS) / STEPS) ** 0.4)
    pixels[row, column] = 0xFF000000 | light << 16 | light * light // 255 * 0x101
    count = px.block.sum(px.u32(n == STEPS))
    if px.thread_idx.x == px.thread_idx.y == 0:
        px.atomic.add(inside, 0, count)


def write_page(folder: Path) -> None:
    types = px.Array[px.u32, 2], px.Array[px.u32, 1], px.f32, px.f32, px.f32
    (folder / "mandelbrot.wgsl").write_text(mandelbrot.compile(*types, arch="webgpu").wgsl)
    for name in ("index.html", "launch.js"):
        shutil.copy(Path(__file__).with_name(name), folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_page(Path(folder))
        port = int(sys.argv[1]) if sys.argv[1:] else 8000
        handler = partial(SimpleHTTPRequestHandler, directory=folder)
        server = ThreadingHTTPServer(("127.0.0.1", port), handler)
        print(f"http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()
