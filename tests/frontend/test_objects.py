"""Objects act as they do in Python, or are refused."""

import collections
import dataclasses
import enum
import functools
from typing import NamedTuple

import numpy as np
import pytest
from support import check_like_python, like_python

import pyptx as px


@dataclasses.dataclass
class Grid:
    n: int
    step = 1.0

    def refined(self):
        self.step, self.label = 1 / self.n, "fine"
        return self


class Pair(collections.namedtuple("Pair", "a b")):
    step = 1.0


@px.kernel
def read_step(out, thing):
    out[0] = thing.step


@pytest.mark.webgpu_needs("f64")
def test_an_attribute_that_hides_the_class_s_is_refused(device):
    out, pair = px.zeros(1), Pair(1, 2)
    for _ in range(20):  # so that a GPU launches natively
        read_step[1, 1](out, Grid(4))
        read_step[1, 1](out, pair)
    assert out[0] == 1
    pair.step = 2.0
    for thing in (Grid(4).refined(), pair):
        with pytest.raises(px.CompileError, match="has a `step` of its own"):
            read_step[1, 1](out, thing)
    px.kernel(lambda out, grid: out.fill(grid.n))[1, 1](out, Grid(4).refined())
    assert out[0] == 4


def test_captured_structs_keep_their_attributes_or_are_refused(cpu):
    coarse, fine = Grid(2), Grid(4)
    check_like_python(chosen := lambda n: (coarse if n else fine).step, 0, 1)
    fine.refined()
    check_like_python(lambda n: fine.step + n, 0)
    with pytest.raises(px.CompileError, match="has a `step` of its own"):
        check_like_python(chosen, 0, 1)
    with pytest.raises(px.CompileError, match="has a `label` of its own"):
        check_like_python(lambda n: hasattr(coarse if n else fine, "label"), 0)


class Doubling:
    def __get__(self, instance, owner):
        return 0 if instance is None else 2 * instance.x


@dataclasses.dataclass
class WithDescriptor:
    x: int
    double = Doubling()

    @functools.cached_property
    def cached(self):
        return self.x


@dataclasses.dataclass
class Clamping:
    x: int

    def __setattr__(self, name, value):
        object.__setattr__(self, name, min(value, 1))


class Backwards(tuple):
    def __getitem__(self, index):
        return tuple.__getitem__(self, -1 - index)


class Metres(float):
    def __mul__(self, other):
        return 7.0


BACKWARDS = Backwards((1, 2, 3))


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda n: WithDescriptor(n).double, "descriptor"),
        (lambda n: WithDescriptor(n).cached, "descriptor"),
        (lambda n: Clamping(n).x, "overrides `__setattr__`"),
        (lambda n: BACKWARDS[n], "cannot call"),
    ],
)
def test_hooks_are_not_ignored(cpu, function, problem):
    with pytest.raises(px.CompileError, match=problem):
        check_like_python(function, 2)


@pytest.mark.parametrize("value", [BACKWARDS, Metres(2)])
def test_arguments_with_their_own_operators_are_refused(cpu, value):
    with pytest.raises(px.LaunchError, match="would not use the operators"):
        px.kernel(lambda x: None)[1, 1](value)


class Permission(enum.IntFlag):
    READ, WRITE, RUN = 1, 2, 4


class Colour(enum.StrEnum):
    RED, NONE = "red", ""


@like_python(0, 1)
def test_enums_with_a_mixin(n):
    permission = Permission.READ if n else Permission.RUN
    colour = Colour.RED if n else Colour.NONE
    return ~permission, permission in Permission.RUN | Permission.WRITE, colour == "red", not colour


class Point(NamedTuple):
    x: int

    def __str__(self):
        return f"<{self.x}>"


@dataclasses.dataclass
class Login:
    user: int
    secret: int = dataclasses.field(repr=False)

    def __format__(self, spec):
        return f"user {self.user}"


def test_printing(device, capsys):
    def show(n):
        print(Point(n), [Point(n)], f"{Point(n)!r}", Login(n, 2), f"{Login(n, 2)}")
        print(f"{Permission.READ if n else Permission.RUN:03d}")

    show(3)
    wanted = capsys.readouterr().out
    px.kernel(show)[1, 1](3)
    px.synchronize()
    assert capsys.readouterr().out == wanted


def test_printing_coordinates(device, capsys):
    @px.kernel
    def run():
        if px.global_idx.y == 1:
            print(px.thread_idx, f"{px.block_dim}", (px.global_idx,))

    run[1, (1, 2)]()
    px.synchronize()
    wanted = "Dim3(x=0, y=1, z=0) Dim3(x=1, y=2, z=1) (Dim3(x=0, y=1, z=0),)\n"
    assert capsys.readouterr().out == wanted


def pull(spring, i):
    return -spring.stiffness * spring.position[i]


class Limits:
    def __init__(self, owner):
        self.speed, self.owner = 100.0, owner


class Springs:
    def __init__(self):
        self.position, self.velocity = px.full(4, 2.0), px.zeros(4)
        self.stiffness, self.mode, self.limits = 3.0, "explicit", Limits(self)
        self.x, self.history = ["not for kernels"], np.zeros(1 << 20)

    @property
    def count(self):
        return len(self.position)

    @px.kernel
    def step(self, dt=0.5):
        if (i := px.global_idx.x) < self.count and self.mode == "explicit":
            self.velocity[i] += min(dt * pull(self, i), self.limits.speed)

    @px.kernel
    def misuse(self):
        self.position[0] = len(self.x)

    @px.kernel
    def clear(array):  # noqa: N805 (it has no `self`, so it is not bound)
        array.fill(0)


@pytest.mark.webgpu_needs("f64")
def test_a_kernel_as_a_method(device):
    springs = Springs()
    springs.step[1, 32]()
    springs.stiffness = 1.0
    for _ in range(20):
        springs.step.over(4)(dt=1.0)
    springs.step.launch(grid=1, block=4)
    assert springs.velocity.numpy().tolist() == [-44] * 4
    springs.step[1, 4](springs, 1.0)
    Springs.step[1, 4](springs)
    assert springs.velocity[0] == -47
    springs.clear[1, 1](springs.velocity)
    assert springs.velocity[0] == 0
    assert "ld.param" in springs.step.compile(arch="sm_90").ptx
    with pytest.raises(px.CompileError, match="cannot take the `x` of this Springs"):
        springs.misuse[1, 1]()


def test_a_kernel_as_a_method_of_a_dataclass(device):
    @dataclasses.dataclass
    class Counter:
        counts: px.Array

        @px.kernel
        def add(self, other):
            self.counts[0] += other.counts[0]

    first, second = Counter(px.full(1, 1)), Counter(px.full(1, 10))
    first.add[1, 1](second)
    first.add[1, 1](first)
    assert (first.counts[0], second.counts[0]) == (22, 10)


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("shape", [(-1, 3), (2, -1), (2, 3), (-1, -1), (-1, 4), (-2, -3)])
def test_reshape_with_run_time_lengths(device, shape):
    @px.kernel
    def run(out, a, rows, columns):
        b = a.reshape(rows, columns)
        out[:] = (*b.shape, b[1, 0])

    a, out = np.arange(6.0), np.zeros(3)
    if shape in ((-1, -1), (-1, 4), (-2, -3)):
        with pytest.raises(px.KernelError, match="does not have the array's size"):
            run[1, 1](out, a, *shape)
    else:
        run[1, 1](out, a, *shape)
        assert out.tolist() == [2, 3, 3]
