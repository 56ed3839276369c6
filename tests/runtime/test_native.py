"""The native launcher must send exactly what the Python path would, or else decline.

A recording function stands in for the driver, so these run without a GPU.
"""

import ctypes
import dataclasses
import hashlib
import types

import numpy as np
import pytest

import pyptx as px
from pyptx.abi.signature import TensorMap
from pyptx.capture.dependencies import Dependencies
from pyptx.driver import tensor_map
from pyptx.runtime.devices import tensor_maps
from pyptx.runtime.devices.host_queue import HostMemory
from pyptx.runtime.jit.reflection import reflect
from pyptx.runtime.launch.native import loading, plans
from pyptx.runtime.support import geometry

pytestmark = pytest.mark.skipif(
    not loading.is_supported(), reason="there is no native launcher here"
)

CONTEXT, FUNCTION = 0x1000, 0x2000
KNOWN = (ctypes.c_uint64 * 4)(1)
WATCHED = {"scale": 2}
Word = ctypes.POINTER(ctypes.c_uint64)


def fake_map(*fields):
    return hashlib.sha512(repr(fields).encode()).digest() * 2


@pytest.fixture
def prepare(cpu, monkeypatch):
    sent = []

    @ctypes.CFUNCTYPE(ctypes.c_int, Word)
    def current(out):
        out[0] = CONTEXT
        return 0

    @ctypes.CFUNCTYPE(
        ctypes.c_int, ctypes.c_uint64, *[ctypes.c_uint] * 7, ctypes.c_uint64, Word, Word
    )
    def launch(*args):
        extra = args[-1]
        sent.append(
            (args[:9], ctypes.string_at(extra[1], ctypes.c_uint64.from_address(extra[3]).value))
        )
        return 0

    Half = ctypes.POINTER(ctypes.c_uint32)
    head = ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_uint64

    @ctypes.CFUNCTYPE(ctypes.c_int, *head, Word, Word, Half, Half, *[ctypes.c_int] * 4)
    def encode(out, kind, rank, address, shape, strides, box, step, *settings):
        lists = shape[:rank], strides[: rank - 1], box[:rank], step[:rank]
        ctypes.memmove(out, fake_map(address, *lists, (kind, *settings)), 128)
        return out % 64 or any(stride % 16 for stride in lists[1])

    functions = {
        "cuCtxGetCurrent": current,
        "cuLaunchKernel": launch,
        "cuTensorMapEncodeTiled": encode,
    }
    launcher = loading.load(
        {k: ctypes.cast(f, ctypes.c_void_p).value for k, f in functions.items()}, plans.OBJECTS
    )
    monkeypatch.setattr(
        HostMemory, "known_streams", lambda self: ctypes.addressof(KNOWN), raising=False
    )

    def prepare(examples, annotations=None, maps=()):
        """A function that gives what is sent for some arguments, or None if it was declined."""
        annotations = annotations or [None] * len(examples)
        shape, namespace = geometry.geometry((3, 2), 64, 16), types.SimpleNamespace
        dependencies = Dependencies([WATCHED])
        dependencies.read("item", WATCHED, "scale")
        function = namespace(handle=FUNCTION, module=namespace(context=namespace(handle=CONTEXT)))
        variant = namespace(
            program=namespace(
                function=function, max_threads=1024, hosted_shared=0, tensor_maps=maps
            ),
            binary=namespace(written=[], has_log=False, shared_bytes=0, dynamic_shared_bytes=0),
            dependencies=dependencies,
        )
        model = reflect(examples, annotations, ["x"] * len(examples))
        plan = plans.build(
            variant,
            model.signature(True),
            model,
            namespace(device=cpu, geometry=shape, parameters=model.data),
        )
        configuration = plans.configuration(shape, [(plan,)], lambda *args: "declined", None)

        def attempt(*args):
            if launcher(configuration, *args) == "declined":
                return False
            settings, data = sent.pop()
            expected = reflect(args, annotations, ["x"] * len(args))
            assert settings == (FUNCTION, 3, 2, 1, 64, 1, 1, 16, 0)
            assert expected.signature(True) == model.signature(True)
            for offset, spec in maps:
                *fields, itemsize, swizzle = tensor_maps.describe(spec, expected.data)
                encoded = fake_map(*fields, tensor_map.settings(itemsize, swizzle))
                assert data[offset:] == encoded
                expected.data = expected.data.ljust(offset, b"\0") + encoded
            assert len(data) == len(expected.data)
            assert all(
                a == b or b == 0 for a, b in zip(data, expected.data, strict=True)
            )  # padding is 0
            return functions

        assert attempt(*examples)
        return attempt

    return prepare


@dataclasses.dataclass
class Settings:
    rate: px.f32
    pair: tuple


def test_every_kind_of_argument(prepare):
    def arguments(n):
        return (
            px.zeros((n, 4)),
            n,
            -n,
            n / 3,
            True,
            np.float32(n / 7),
            np.int16(-n),
            None,
            abs,
            Settings(n / 9, (n, 1.5)),
        )

    attempt = prepare(arguments(3))
    assert attempt(*arguments(1001))
    for place, other in enumerate(
        [px.zeros(4), 2**31, 5, 3, 1, 0.5, np.int32(-1), 0, len, Settings(1.0, (1,))]
    ):
        args = list(arguments(3))
        args[place] = other
        assert not attempt(*args)
    assert not attempt(*arguments(3)[:-1])


def test_annotations(prepare):
    attempt = prepare([px.zeros(2), 1, 0.1, 300], [None, px.u8, px.f32, px.Const])
    assert attempt(px.zeros(9), 255, 1e300, int("300"))
    assert not any(
        attempt(px.zeros(9), *rest)
        for rest in [(256, 0.1, 300), (-1, 0.1, 300), (1, 0.1, 301), (1, 0.1, 300.0)]
    )


def test_layout_and_overlap(prepare):
    a = px.zeros(64, px.f32)
    attempt = prepare([a[:32], a[32:]])
    assert attempt(a[32:], a[:8])
    assert not any(
        attempt(a[:32], other)
        for other in (a, a[33:], a[32::2], a[:31:-1], a[32:].view(px.i32), np.zeros(3, "f4"))
    )


def test_guards(prepare, monkeypatch):
    attempt = prepare([a := px.zeros(1)])
    monkeypatch.setitem(WATCHED, "scale", 3)
    assert not attempt(a)


def test_tensor_maps_are_encoded_for_each_launch(prepare):
    spec = TensorMap(0, 8, True, 2, (1, 2, 0), (64, 16, 1), (1, 2, 1), 128, 1)
    attempt = prepare((1, px.zeros((3, 5, 8), px.f16).transpose(0, 2, 1)), maps=[(112, spec)])
    assert attempt(2, px.zeros((4, 9, 24), px.f16).transpose(0, 2, 1))
    assert not attempt(2, px.zeros((4, 9, 23), px.f16).transpose(0, 2, 1))


def test_a_struct_that_gains_an_attribute(prepare):
    attempt = prepare([a := px.zeros(1), settings := Settings(0.5, ())])
    settings.note = 1
    assert not attempt(a, settings)
