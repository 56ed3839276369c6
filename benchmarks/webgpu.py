"""Kernels on WebGPU against the same algorithms written in WGSL, on the same adapter."""

from functools import partial

import numpy as np

import pyptx as px
from benchmarks import timing

GEMM = """
@group(0) @binding(0) var<uniform> size: vec4u;
@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(2) var<storage, read> b: array<f32>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;
var<workgroup> left: array<f32, 256>;
var<workgroup> right: array<f32, 256>;
@compute @workgroup_size(16, 16)
fn main(@builtin(local_invocation_id) t: vec3u, @builtin(global_invocation_id) g: vec3u) {
  let n = size.x;
  var total = 0.0;
  for (var start = 0u; start < n; start += 16u) {
    var x = 0.0;
    var y = 0.0;
    if g.y < n && start + t.x < n { x = a[g.y * n + start + t.x]; }
    if g.x < n && start + t.y < n { y = b[(start + t.y) * n + g.x]; }
    left[t.y * 16u + t.x] = x;
    right[t.y * 16u + t.x] = y;
    workgroupBarrier();
    PRODUCTS
    workgroupBarrier();
  }
  if g.y < n && g.x < n { out[g.y * n + g.x] = total; }
}"""
PRODUCT = "total += left[t.y * 16u + k] * right[k * 16u + t.x];"
GEMMS = {
    "loop": GEMM.replace("PRODUCTS", f"for (var k = 0u; k < 16u; k++) {{ {PRODUCT} }}"),
    "unrolled": GEMM.replace(
        "PRODUCTS", "".join(f"{{ let k = {k}u; {PRODUCT} }}" for k in range(16))
    ),
}
REDUCTION = """
@group(0) @binding(0) var<uniform> size: vec4u;
@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
var<workgroup> partial: array<f32, 256>;
@compute @workgroup_size(256)
fn main(@builtin(local_invocation_index) t: u32, @builtin(workgroup_id) block: vec3u,
        @builtin(num_workgroups) grid: vec3u) {
  var total = 0.0;
  for (var i = block.x * 256u + t; i < size.x; i += grid.x * 256u) { total += a[i]; }
  partial[t] = total;
  for (var step = 128u; step > 0u; step >>= 1u) {
    workgroupBarrier();
    if t < step { partial[t] += partial[t + step]; }
  }
  if t == 0u { out[block.x] = partial[0]; }
}"""


def gemm(a, b, out, n, by: px.Const):
    left, right = px.shared((16, 16), px.f32), px.shared((16, 16), px.f32)
    x, y, row, column = px.thread_idx.x, px.thread_idx.y, px.global_idx.y, px.global_idx.x
    total = 0.0
    for start in range(0, n, 16):
        left[y, x] = a[row, start + x] if row < n and start + x < n else 0
        right[y, x] = b[start + y, column] if column < n and start + y < n else 0
        px.sync_threads()
        for k in range(16) if by == "loop" else tuple(range(16)):
            total += left[y, k] * right[k, x]
        px.sync_threads()
    if row < n and column < n:
        out[row, column] = total


def reduction(a, out):
    partial, t, total = px.shared(256, px.f32), px.thread_idx.x, 0.0
    for i in px.grid_range(len(a)):
        total += a[i]
    partial[t], step = total, 128
    while step:
        px.sync_threads()
        if t < step:
            partial[t] += partial[t + step]
        step >>= 1
    if t == 0:
        out[px.block_idx.x] = partial[0]


def by_hand(code, n, arrays, grid):
    adapter = px.Device()._backend.adapter
    device, size = adapter.device, np.array([n, 0, 0, 0], np.uint32)
    stage = {"module": device.create_shader_module(code=code), "entry_point": "main"}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    buffers = [device.create_buffer_with_data(data=size, usage="UNIFORM")]
    buffers += [adapter.buffer_at(array.address) for array in arrays]
    entries = [{"binding": i, "resource": {"buffer": x}} for i, x in enumerate(buffers)]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def run():
        with adapter.commands() as encoder:
            (step := encoder.begin_compute_pass()).set_pipeline(pipeline)
            step.set_bind_group(0, group)
            step.dispatch_workgroups(*grid)
            step.end()

    return run


def compare(name, out, is_right, *rivals):
    for run in rivals:
        out[...] = 0
        run()
        assert is_right(out.numpy())
    repeats = 1 if "llvmpipe" in px.Device().name else 20
    batches = [lambda f=f: ([f() for _ in range(repeats)], px.synchronize()) for f in rivals]
    ours, theirs = (x / repeats for x in timing.on_host(*batches, rounds=15))
    print(f"{name}: {ours * 1e3:.2f} ms, WGSL {theirs * 1e3:.2f} ms: {theirs / ours:.2f}x")


def main() -> None:
    try:
        device = px.Device("webgpu")
    except px.DriverError as error:
        print(f"skipped: {error.message}")
        return
    rng, n = np.random.default_rng(0), 256 if "llvmpipe" in device.name else 2048
    most = device._backend.adapter.limits["max-storage-buffer-binding-size"] // 4
    length = min(1 << (24 if "llvmpipe" in device.name else 28), most)
    print(device.name)
    with device:
        x, y = rng.random((2, n, n), np.float32)
        a, b, out, grid = px.asarray(x), px.asarray(y), px.zeros((n, n), px.f32), (n // 16,) * 2
        launch = px.kernel(gemm)[grid, (16, 16)]
        for by, code in GEMMS.items():
            rivals = lambda by=by: launch(a, b, out, n, by), by_hand(code, n, (a, b, out), grid)
            compare(f"GEMM, {by}", out, lambda z: np.allclose(z, x @ y, rtol=1e-4), *rivals)
        sums, total = px.zeros(1024, px.f32), px.kernel(reduction)[1024, 256]
        for n in (length, 1024):  # on a GPU, the second times the host
            values = px.asarray(data := rng.random(n, np.float32))
            rivals = partial(total, values, sums), by_hand(REDUCTION, n, (values, sums), (1024,))
            exact = data.sum(dtype=float)
            compare(f"reduction of {n}", sums, lambda z, x=exact: np.isclose(z.sum(), x), *rivals)
