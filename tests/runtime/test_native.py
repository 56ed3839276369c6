"""The native launcher must send exactly what the Python path would, or else decline."""

import ctypes
import dataclasses
import hashlib
import operator
import random
import types

import numpy as np
import pytest

import pyptx as px
from pyptx.abi.signature import TensorMap
from pyptx.driver import api, tensor_map
from pyptx.runtime.devices import tensor_maps
from pyptx.runtime.devices.cpu.program import CpuProgram
from pyptx.runtime.launch import launchable
from pyptx.runtime.launch.native import launches, loading, single
from pyptx.runtime.launch.native.assembler import Assembler
from pyptx.runtime.support.geometry import geometry

pytestmark = pytest.mark.skipif(
    not loading.is_supported(), reason="there is no native launcher here"
)

SHAPE = geometry((3, 2), 64, 16)
WATCHED = {"scale": 2}


def launcher_of(plan, *settings):
    return lambda *args, **keywords: loading.load()(
        ([(plan,)], lambda *_, **__: "declined", *settings), *args, **keywords
    )


def request_for(kernel, args, keywords):
    return launchable.prepare(kernel, SHAPE, launchable.bind(kernel, args, keywords)[0])


def planned(request, args, keywords):
    def bind(*call):
        return launchable.bind(request.kernel, *call)

    return launcher_of(single.write(request, bind, None, args, keywords), SHAPE.packed(), None)


@pytest.fixture
def prepare(cpu, monkeypatch):
    sent = []
    monkeypatch.setattr(CpuProgram, "launch", lambda *launch: sent.append(launch[:3]))

    def prepare(kernel, *examples, **named):
        """A function that says whether some arguments were launched, and checks them if so."""
        launcher = planned(request_for(kernel, examples, named), examples, named)

        def attempt(*args, **keywords):
            if launcher(*args, **keywords) == "declined":
                return False
            expected = request_for(kernel, args, keywords)
            assert sent.pop() == (expected.program, SHAPE, expected.parameters)
            return True

        assert attempt(*examples, **named)
        return attempt

    return prepare


@px.kernel
def anything(*args):
    pass


@dataclasses.dataclass
class Settings:
    rate: px.f32
    pair: tuple


def test_every_kind_of_argument(prepare):
    def arguments(n):
        numbers = n, -n, n / 3, n > 9, np.float32(n / 7), np.int16(-n)
        return px.zeros((n, 4)), *numbers, None, abs, Settings(n / 9, (n, 1.5))

    attempt = prepare(anything, *arguments(3))
    assert attempt(*arguments(1001))
    others = [px.zeros(4), 2**31, 5, 3, 1, 0.5, np.int32(-1), 0, len, Settings(1.0, (1,))]
    for place, other in enumerate(others):
        args = list(arguments(3))
        args[place] = other
        assert not attempt(*args)
    assert not attempt(*arguments(3)[:-1])


def test_annotations(prepare):
    @px.kernel
    def annotated(a, byte: px.u8, single: px.f32, constant: px.Const, double: float):
        pass

    attempt = prepare(annotated, px.zeros(2), 1, 0.1, (300, "a"), 1)
    assert attempt(px.zeros(9), 255, 1e300, (int("300"), "a"), 2**60 + 1)
    for rest in [(256, 0.1, (300, "a")), (-1, 0.1, (300, "a")), (1, 0.1, (300.0, "a"))]:
        assert not attempt(px.zeros(9), *rest, 1)


def test_keywords_and_defaults(prepare):
    def function(a, n=1, *, k=2.0):
        pass

    attempt = prepare(px.kernel(function), a := px.zeros(2), k=3.0)
    assert attempt(a, **{"".join("k"): 4.0})
    assert not any([attempt(a), attempt(a, 3.0), attempt(a, n=3.0), attempt(a, 1, k=3.0)])
    function.__defaults__ = (5,)
    assert not attempt(a, k=3.0)


def test_layout_and_overlap(prepare):
    a = px.zeros(64, px.f32)
    attempt = prepare(anything, a[:32], a[32:])
    assert attempt(a[32:], a[:8])
    others = a, a[33:], a[32::2], a[:31:-1], a[32:].view(px.i32), np.zeros(3, "f4")
    assert not any(attempt(a[:32], other) for other in others)


def test_random_views(prepare):
    """Of records, so that some strides are no multiple of the item's size."""
    generator, launched = random.Random(0), 0
    base = px.zeros((6, 8), np.dtype([("a", "f4"), ("b", "u2")]))
    for whole in (base, base["a"], px.zeros((6, 8), px.f16)):

        def view(whole=whole):
            ends = [generator.choice([None, 0, 1, 4]) for _ in range(4)]
            part = whole[ends[0] : ends[1], ends[2] : ends[3] : generator.choice([1, 1, 2, -1])]
            return part.T if generator.random() < 0.3 else part

        for _ in range(4):
            model = view()
            attempt, found = prepare(anything, model), request_for(anything, [model], {})
            for other in (view() for _ in range(40)):
                if request_for(anything, [other], {}).program is found.program:
                    launched += attempt(other)
    assert launched > 50


def test_tensors(prepare):
    torch = pytest.importorskip("torch")
    attempt = prepare(anything, torch.zeros(3, 4), numbers := torch.zeros(2, dtype=torch.cfloat))
    assert attempt(torch.zeros(9, 8), numbers)
    assert not attempt(torch.zeros(3, 4), numbers.conj())
    for other in (torch.zeros(4, 3).T, torch.zeros(3, 4).int(), torch.zeros(3, 4, device="meta")):
        assert not attempt(other, numbers)


def test_guards(prepare, monkeypatch):
    attempt = prepare(px.kernel(lambda a: a.fill(WATCHED["scale"])), a := px.zeros(1))
    monkeypatch.setitem(WATCHED, "scale", 3)
    assert not attempt(a)


def test_a_struct_that_gains_an_attribute(prepare):
    attempt = prepare(anything, a := px.zeros(1), settings := Settings(0.5, ()))
    settings.note = 1
    assert not attempt(a, settings)


OPERATORS = "add sub mul floordiv mod and_ or_ xor lshift rshift truediv".split()
EDGES = [0, 1, -1, 2, -7, 63, 64, 2**31, 3**39, -(3**39), 2**63 - 1, -(2**63), 2**63]


@pytest.mark.parametrize(
    "function",
    [*(getattr(operator, name) for name in OPERATORS), lambda a, b: -a + b.bit_length()],
)
def test_arithmetic_is_pythons_or_is_declined(function):
    plan = Assembler((12, 5), {})
    compute = launcher_of(plan.finish(function(*map(plan.number, plan.args))))
    assert compute(13, 4) == function(13, 4)
    for a in EDGES:
        for b in EDGES:
            assert (found := compute(a, b)) == "declined" or found == function(a, b)


def test_an_interruption_gets_through_and_other_exceptions_do_not():
    def fail(kind):
        raise kind

    plan = Assembler((None,), {})
    call = launcher_of(plan.finish(plan.call(fail, *plan.args)))
    assert call(ValueError) == "declined"
    with pytest.raises(KeyboardInterrupt):
        call(KeyboardInterrupt)


def test_a_plan_that_is_entered_while_it_runs():
    plan = Assembler((1,), {})
    n = plan.number(plan.args[0])
    inner = plan.call(lambda n: count(n - 1) if n else 0, n, gives=0)
    count = launcher_of(plan.finish(plan.number(inner) + n))
    assert count(20) == 210


CONTEXT, FUNCTION = 0x1000, 0x2000
Word, Half = ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(ctypes.c_uint32)


def fake_map(*fields):
    return hashlib.sha512(repr(fields).encode()).digest() * 2


@pytest.fixture
def driver(cpu, monkeypatch):
    """Recording functions stand in for the driver's, and the CPU for a GPU."""
    state = types.SimpleNamespace(sent=[], status=0, context=CONTEXT)

    @ctypes.CFUNCTYPE(ctypes.c_int, Word)
    def current(out):
        out[0] = state.context
        return 0

    head = ctypes.c_uint64, *[ctypes.c_uint] * 7, ctypes.c_uint64

    @ctypes.CFUNCTYPE(ctypes.c_int, *head, Word, Word)
    def launch(*args):
        extra = args[-1]
        size = ctypes.c_uint64.from_address(extra[3]).value
        state.sent.append(
            (args[:9], (extra[0], extra[2], extra[4]), ctypes.string_at(extra[1], size))
        )
        return state.status

    head = ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_uint64

    @ctypes.CFUNCTYPE(ctypes.c_int, *head, Word, Word, Half, Half, *[ctypes.c_int] * 4)
    def encode(out, kind, rank, address, shape, strides, box, step, *settings):
        lists = shape[:rank], strides[: rank - 1], box[:rank], step[:rank]
        ctypes.memmove(out, fake_map(address, *lists, (kind, *settings)), 128)
        return out % 64 or any(stride % 16 for stride in lists[1])

    table = {"cuCtxGetCurrent": current, "cuLaunchKernel": launch, "cuTensorMapEncodeTiled": encode}
    monkeypatch.setattr(api, "address_of", lambda x: ctypes.cast(table[x], ctypes.c_void_p).value)
    monkeypatch.setattr(api, "failure", lambda name, status: px.DriverError(f"{name}: {status}"))
    monkeypatch.setattr(px.Device, "context", types.SimpleNamespace(handle=CONTEXT))
    monkeypatch.setattr(
        launches, "target_of", lambda _: types.SimpleNamespace(has_cuda_driver=True)
    )
    return state


def test_what_the_driver_is_sent(driver):
    spec = TensorMap(0, 8, True, 2, (1, 2, 0), (64, 16, 1), (1, 2, 1), 128, 1)
    program = types.SimpleNamespace(
        function=types.SimpleNamespace(handle=FUNCTION),
        tensor_maps=[(128, spec)],
        starts_early=False,
        **{"max_threads": 1024, "hosted_shared": 8, "allowed_shared": 48 << 10},
    )
    model = 1, px.zeros((3, 5, 8), px.f16).transpose(0, 2, 1)
    launch = planned(request_for(anything, model, {})._replace(program=program), model, {})

    args = 2, px.zeros((4, 9, 24), px.f16).transpose(0, 2, 1)
    assert launch(*args) is None
    parameters = request_for(anything, args, {}).parameters
    *fields, itemsize, swizzle = tensor_maps.describe(spec, tensor_maps.fields_in(spec, parameters))
    parameters = parameters.ljust(128, b"\0") + fake_map(
        *fields, tensor_map.settings(itemsize, swizzle)
    )
    assert driver.sent == [((FUNCTION, 3, 2, 1, 64, 1, 1, 24, 0), (1, 2, 0), parameters)]

    assert launch(2, px.zeros((4, 9, 23), px.f16).transpose(0, 2, 1)) == "declined"
    driver.status = 701
    with pytest.raises(px.DriverError, match="cuLaunchKernel: 701"):
        launch(*args)
    driver.context += 1
    assert launch(*args) == "declined"
