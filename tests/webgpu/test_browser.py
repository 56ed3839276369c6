"""Exported shaders in headless Chromium, whose compiler is stricter than wgpu's."""

import math
import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

import pyptx as px
from benchmarks import accuracy

from .test_divergence import nest

EXAMPLE = ROOT / "examples" / "browser" / "serve.py"
BROWSER = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = "enable-unsafe-webgpu use-webgpu-adapter=swiftshader disable-background-networking"
RUN = """async ([code, threads, inputs, values]) => {
  const { array, launch, read } = await import("./launch.js");
  window.device ??= await (await navigator.gpu.requestAdapter()).requestDevice();
  const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
  if (messages.length) throw new Error(messages.map((x) => `${x.lineNum}: ${x.message}`).join());
  for (const [name, words] of Object.entries(inputs)) {
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_DST;
    values[name] = device.createBuffer({ size: 4 * words.length, usage });
    device.queue.writeBuffer(values[name], 0, new Uint32Array(words));
  }
  values.out = array(device, 4 * threads);
  await launch(device, code, [1], [threads], values);
  return [...new Uint32Array(await read(device, values.out))];
}"""

pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium, on PATH or in CHROMIUM")


@pytest.fixture(scope="module")
def page():
    from playwright.sync_api import sync_playwright

    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, EXAMPLE, "0"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server,
        sync_playwright() as driver,
    ):
        try:
            flags = [f"--{flag}" for flag in FLAGS.split()]
            page = driver.chromium.launch(executable_path=BROWSER, args=flags).new_page()
            page.goto(server.stdout.readline().strip())
            page.wait_for_selector(".done", timeout=120_000)
            yield page
        finally:
            server.terminate()


def test_the_example_draws_what_the_cpu_does(page, cpu):
    pixels, inside = np.zeros((440, 600), np.uint32), np.zeros(1, np.uint32)
    runpy.run_path(EXAMPLE)["mandelbrot"][(38, 28), (16, 16)](pixels, inside, -2.2, 1.1, 0.005)
    assert page.inner_text("#result").startswith(f"{inside[0]} points")
    code = "c => [...new Uint32Array(c.getContext('2d').getImageData(0, 0, 600, 440).data.buffer)]"
    assert (page.eval_on_selector("canvas", code) == pixels.ravel()).mean() > 0.999


@pytest.mark.parametrize("seed", range(6))
def test_barriers_pass_its_uniformity_rules(page, cpu, seed, tmp_path):
    run, same, out = nest(seed, tmp_path), np.full(40, 3, np.uint32), np.zeros(40, np.uint32)
    run[1, 40](2, same, out)
    code = run.compile(int, *[px.Array[px.u32, 1]] * 2, arch="webgpu").wgsl
    assert page.evaluate(RUN, [code, 40, {"same": same.tolist()}, {"n": 2}]) == out.tolist()


@pytest.mark.parametrize("name", ["sin", "gamma", "erfc", "sqrt"])
def test_math(page, name):
    x = accuracy.draw(np.random.default_rng(0), *accuracy.DOMAINS[name][0], np.float32)[:256]

    @px.kernel
    def run(x, out):
        out[px.thread_idx.x] = getattr(math, name)(x[px.thread_idx.x])

    code = run.compile(x, x.copy(), arch="webgpu").wgsl
    found = np.uint32(page.evaluate(RUN, [code, 256, {"x": x.view("u4").tolist()}, {}]))
    np.testing.assert_allclose(found.view("f4"), list(map(getattr(math, name), x)), rtol=5e-7)
