"""Without a GPU, a bundle's variants are compiled for the CPU and launched by the same code."""

import base64
import json
import random
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from support import assemble, run_python

import pyptx as px
from pyptx.abi.binary import Binary
from pyptx.capture.dependencies import Dependencies
from pyptx.runtime.bundles import building, format, loading, schema
from pyptx.runtime.devices.device import platform_for
from pyptx.runtime.launch.kernel import jit_of
from pyptx.runtime.support import geometry, log

pytestmark = pytest.mark.not_on_webgpu("bundles")

STORED = Path(__file__).parent / "data" / "version1.pxb"
VECTOR, MATRIX = px.Array[px.f32, 1], px.Array[px.i32, 2]


@dataclass
class Affine:
    scale: px.i16
    shift: float


@px.kernel(max_threads=128)
def transform(source, target, by, mode: px.Const = "add", first=0):
    i = px.global_idx.x
    assert by.scale != 13, f"{by.scale} is unlucky"
    if i == 0:
        for j in range(source.shape[0]):
            for k in range(source.shape[1]):
                target[j, k] = source[j, k] * by.scale + by.shift + first + source[0, 0]


@px.kernel
def flat(a):
    a.reshape(-1)[px.global_idx.x] = 1


def _load_on_cpu(code, device):
    fields = {name: getattr(code, name) for name in Binary._fields if name in code._fields}
    details = {"waits": [], "cluster": (1, 1, 1), "stack_bytes": 0, "gang_size": 1}
    nothing = Dependencies(())
    binary = Binary(
        base64.b64decode(code.cubin), details=details, reads=[], texts={}, files={}, **fields
    )
    return device._backend.load(binary, nothing), binary, log.register(binary, nothing)


@pytest.fixture
def bundled(device, monkeypatch):
    if device.kind == "cpu":
        monkeypatch.setattr(loading, "choose", lambda codes, arch: codes[0])
        monkeypatch.setattr(loading, "_load", _load_on_cpu)
        monkeypatch.setitem(schema._CODE, "arch", str)

    def bundled(kernel, *signatures):
        examples = [jit_of(kernel).specialize(args, {}, 1, False) for args in signatures]
        platform = platform_for(device.arch)
        data = format.encode({"k": building.entry_for(kernel, examples, [platform])})
        return loading.BundledKernel("k", format.decode(data, "")["k"])

    return bundled


@pytest.mark.parametrize(
    ("cut", "first"),
    [
        (lambda x: (x[0], x[1]), 0),
        (lambda x: (x.reshape(-1)[1:22].reshape(7, 3), x[1, :7, :3]), 1 << 20),
        (lambda x: (x.reshape(-1)[1:22].reshape(7, 3), x.reshape(-1)[40:61].reshape(7, 3)), 2),
        (lambda x: (x[0].T, x[1, ::-1]), -5),
        (lambda x: (x[0], x[0]), 0),
        (lambda x: (x[0, :0], x[1, :0]), 1 << 40),
    ],
)
def test_any_layout_gives_what_the_source_does(bundled, cut, first):
    start, results = np.arange(128, dtype=np.int32).reshape(2, 8, 8), []
    for kernel in (transform, bundled(transform, (MATRIX, MATRIX, Affine))):
        kernel[2, 32](*cut(array := px.asarray(start)), Affine(3, 0.5), first=first)
        results.append(array.numpy())
    np.testing.assert_array_equal(*results)


def test_arguments_are_checked(bundled):
    kernel, a = bundled(transform, (MATRIX, MATRIX, Affine)), px.zeros((4, 4), px.i32)
    locked = np.broadcast_to(np.int32(1), (4, 4))
    for args, message in [
        ((a.view(px.f32), a, Affine(1, 1)), r"`source`: expected px.Array\[px.i32, 2\], not"),
        ((a, a[0], Affine(1, 1)), "`target`: expected"),
        ((a, a, Affine(1 << 20, 1)), "does not fit"),
        ((a, a, 3), "`by`: expected"),
        ((a, a, Affine(1, 1), "multiply"), "`mode`: expected 'add'"),
        ((a, a, Affine(1, 1), "add", 0.5), "`first`: expected"),
        ((a, a), r"takes \(source, target"),
        ((a, locked, Affine(1, 1)), "read-only"),
    ]:
        with pytest.raises(px.LaunchError, match=message):
            kernel[1, 1](*args)
    with pytest.raises(px.LaunchError, match="too large"):
        kernel[1, 256](a, a, Affine(1, 1))
    with pytest.raises(px.LaunchError, match="built for cluster"):
        kernel.launch(a, a, Affine(1, 1), grid=2, block=1, cluster=2)
    kernel.over(1)(a, a, Affine(13, 1))
    with pytest.raises(
        px.KernelError, match=r"test_bundles.py:\d+: assertion failed: 13 is unlucky"
    ):
        px.synchronize()


def test_several_signatures_and_a_kernel_that_needs_contiguous_arrays(bundled):
    kernel = bundled(flat, (VECTOR,), (MATRIX,))
    for array in (px.zeros(9, px.f32)[::2], px.zeros((2, 3), px.i32)):
        kernel[1, array.size](array)
        assert (array.numpy() == 1).all()
    with pytest.raises(px.LaunchError, match=r"(?s)f32, 1.*i32, 2.*needs it to be contiguous"):
        kernel[1, 1](px.zeros((2, 3), px.i32).T)


def test_small_arrays_keep_their_lengths(bundled):
    @px.kernel
    def doubled(a):
        a[px.thread_idx.x] *= 2

    kernel = bundled(doubled, (np.zeros((50, 3), "f4"),))
    for array in (px.full((4, 3), 1, px.f32), px.full((3, 4), 1, px.f32).T):
        kernel[1, 4](array)
        assert (array.numpy() == 2).all()
    with pytest.raises(px.LaunchError, match="3"):
        kernel[1, 4](px.zeros((4, 2), px.f32))


def test_tiles_keep_their_block(bundled):
    @px.kernel(max_threads=64)
    def doubled(a):
        px.tile.store(a, 0, px.tile.load(a, 0, 256) * 2)

    kernel = bundled(doubled, (np.zeros(256, "f4"),))
    for length in (256, 101):
        kernel[1, 64]((array := px.full(300, 1, px.f32))[:length])
        assert array.numpy().tolist() == [2] * length + [1] * (300 - length)
    with pytest.raises(px.LaunchError, match="64"):
        kernel[1, 32](array)


def test_the_first_format_still_opens():
    bundle = px.load_bundle(STORED)
    assert (list(bundle), bundle.architectures) == (["saxpy"], ["sm_75"])
    assert bundle["saxpy"].signatures == ["(px.f32, px.Array[px.f32, 1], px.Array[px.f32, 1])"]
    x, y = px.zeros(8, px.f32, "cpu"), px.zeros(8, px.f32, "cpu")
    variant, packing = bundle["saxpy"]._match(geometry.geometry(1, 1), [2, x, y])
    assert packing.data == struct.pack("fQiiQii", 2, x.address, 8, 1, y.address, 8, 1)
    assert "px_saxpy" in assemble(variant.codes[0].ptx, "sm_75")
    with pytest.raises(px.LaunchError, match="built for sm_75, not for cpu"):
        bundle["saxpy"][1, 1](2, x, y)
    with pytest.raises(px.Error, match="no kernel 'daxpy'"):
        bundle["daxpy"]


def test_neither_the_source_nor_llvmlite_is_needed(device, tmp_path):
    source = f"""
        import sys
        sys.modules["llvmlite"] = None
        import numpy as np, pyptx as px
        x, y = (px.asarray(np.arange(4, dtype="f4")) for _ in range(2))
        try:
            px.load_bundle({str(STORED)!r})["saxpy"][1, 32](2, x, y)
        except px.LaunchError as error:
            print(error.message)
        print(y.numpy())
    """
    shown = run_python("t.py", source=source, cwd=tmp_path).stdout
    assert ("[0. 3. 6. 9.]" if device.kind == "cuda" else "not for cpu") in shown


@pytest.mark.parametrize(
    ("built", "device_arch", "chosen"),
    [
        ("sm_75 sm_80 sm_90", "sm_89", "sm_80"),
        ("sm_80 sm_90a", "sm_100", "sm_80"),
        ("sm_90a", "sm_90", "sm_90a"),
        ("sm_90", "sm_86", None),
    ],
)
def test_the_newest_code_that_runs_is_chosen(built, device_arch, chosen):
    codes = [format.Code(arch, *[None] * 11) for arch in built.split()]
    assert getattr(loading.choose(codes, device_arch), "arch", None) == chosen


def test_damage_is_reported(tmp_path):
    data, rng = STORED.read_bytes(), random.Random(0)
    for changed, message in [
        (data.replace(b"bundle 1", b"bundle 3"), "format 3, and this pyptx reads up to 2"),
        (data.replace(b"\n", b"\r\n"), "damaged"),
        (b"", "not a pyptx bundle"),
        (tmp_path / "absent", "cannot read"),
    ]:
        with pytest.raises(px.Error, match=message):
            px.load_bundle(changed)
    for _ in range(300):
        at = rng.randrange(len(data))
        for changed in (
            data[:at],
            data[:at] + bytes([data[at] ^ 2 << rng.randrange(7)]) + data[at + 1 :],
        ):
            with pytest.raises(px.Error):
                px.load_bundle(changed)


def test_nonsense_under_a_right_checksum_is_an_error_or_a_bundle():
    text, rng = zlib.decompress(STORED.read_bytes().split(b"\n", 2)[2]), random.Random(1)
    x, refused = px.zeros(4, px.f32, "cpu"), 0
    for _ in range(600):
        node = root = json.loads(text)
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], (dict, list)) and node[key] and rng.random() < 0.9):
                break
            node = node[key]
        node[key] = rng.choice([None, -1, "x", [], {}, [[]], 1.5, True])
        with pytest.raises(px.Error) as caught:  # at best, it says that this is no GPU
            px.load_bundle(format.seal(json.dumps(root).encode()))["saxpy"][1, 1](1, x, x[::-1])
        refused += "damaged" in str(caught.value)
    assert refused > 300
