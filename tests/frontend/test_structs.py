import dataclasses
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from support import like_python

import pyptx as px


@dataclass
class Vector:
    x: float
    y: float = 1.0

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, k):
        return Vector(k * self.x, k * self.y)

    def __abs__(self):
        return math.hypot(self.x, self.y)

    def __getitem__(self, i):
        return self.y if i else self.x

    @property
    def total(self):
        return self.x + self.y

    @classmethod
    def diagonal(cls, v):
        return cls(v, v)

    def grow(self, by):
        self.x += by


@dataclass
class Arrow(Vector):
    tail: Vector = field(default_factory=lambda: Vector(0.0))

    def grow(self, by):
        super().grow(by * 2)
        self.tail.y -= by


class Pair(NamedTuple):
    key: int
    value: float = 0.5

    def swapped(self):
        return Pair(int(self.value), self.key)


@like_python(0, 1, 4)
def test_methods_and_operators(n):
    v = Vector(n * 1.0) + 2 * Vector.diagonal(0.25)
    return v.x, abs(v), v.total, v[n], v == Vector(0.5, 1.5), dataclasses.replace(v, y=7.0).total


@like_python(0, 1, 4)
def test_mutation_is_seen_through_every_name(n):
    arrow = Arrow(1.0, 2.0)
    tail, same = arrow.tail, arrow
    for k in range(n):
        if k != 1:
            same.grow(k + 0.5)
    return arrow.x, tail.y, same is arrow, isinstance(arrow, Vector)


@like_python(0, 1, 4)
def test_rebinding_in_a_loop(n):
    v = Vector(0.0)
    for k in range(n):
        v = v + Vector(k * 1.0)
        v.y *= 2
    return v.x, v.y


@like_python(0, 3)
def test_named_tuples(n):
    pair = Pair(n)._replace(value=n * 2.5)
    key, value = pair.swapped()
    match pair:
        case Pair(0, _):
            value = -1
    return key, value, pair[0], pair < Pair(1, 0.0)


@dataclass
class Particle:
    alive: px.bool
    position: tuple[px.f32, px.f32, px.f32]
    mass: px.f64
    tag: px.u8


def test_layout_is_c_layout(device):
    fields = [("alive", "?"), ("position", "f4", 3), ("mass", "f8"), ("tag", "u1")]
    assert px.zeros(1, Particle).numpy().dtype == np.dtype(fields, align=True)


@pytest.mark.webgpu_needs("f64")
def test_arrays_of_structs(device):
    @px.kernel
    def step(a):
        i = px.thread_idx.x
        before = a[i]
        a[i].mass *= 2
        a[i].position[i] += 10
        if i == 2:
            a[i] = Particle(True, before.position, before.mass, 300 + i)

    a = px.asarray([Particle(False, (1, 2, 3), 1.5, 7)] * 3)
    step[1, 3](a)
    result = a.numpy()
    assert result["position"].tolist() == [[11, 2, 3], [1, 12, 3], [1, 2, 3]]
    assert result[["alive", "mass", "tag"]].tolist() == [
        (False, 3, 7),
        (False, 3, 7),
        (True, 1.5, 46),
    ]


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("align", [False, True])
def test_structured_dtypes(device, align):
    @px.kernel
    def run(a, record):
        i = px.thread_idx.x
        a[i]["wide"] += a[i].tiny + record.wide
        a["tiny"][i] = i

    a = np.zeros(4, np.dtype([("tiny", "i1"), ("wide", "f8")], align=align))
    a["tiny"], a["wide"] = 3, np.arange(4) + 0.5
    run[1, 4](a, a[1].copy())
    assert a.tolist() == [(i, i + 5.0) for i in range(4)]


@dataclass
class Sparse:
    starts: px.Array
    values: px.Array
    scale: px.f16

    def row(self, i):
        return self.values[self.starts[i] : self.starts[i + 1]]


@pytest.mark.webgpu_needs("f64")
def test_struct_arguments_hold_arrays(device):
    @px.kernel
    def run(matrix, extra, out):
        i = px.thread_idx.x
        out[i] = sum(matrix.row(i)) * matrix.scale + extra[0].value + extra[1][i]

    matrix = Sparse(px.asarray([0, 2, 2, 5]), px.asarray(np.arange(5.0)), 0.1)
    run[1, 3](matrix, (Pair(1), np.arange(3.0)), out := np.zeros(3))
    np.testing.assert_allclose(
        out, np.array([1, 0, 9]) * float(np.float16(0.1)) + 0.5 + np.arange(3)
    )


def changes_a_copy(a, flag):
    particle = a[0]
    particle.mass = 1.0


def changes_one_of_two(a, flag):
    u, v = Vector(1.0), Vector(2.0)
    chosen = u if flag else v
    chosen.x = 5.0
    a[0].mass = u.x


def changes_the_original(a, flag):
    u, v = Vector(1.0), Vector(2.0)
    chosen = (u, v)[flag]
    u.x = 5.0
    a[0].mass = chosen.x


ORIGIN = Vector(0.0)


def changes_a_global(a, flag):
    ORIGIN.grow(1.0)


@pytest.mark.parametrize(
    "function", [changes_a_copy, changes_one_of_two, changes_the_original, changes_a_global]
)
def test_aliasing_that_cannot_be_kept_is_refused(function):
    with pytest.raises(px.CompileError, match=r"copy|cannot be changed"):
        px.kernel(function).compile(px.Array[Particle, 1], int, arch="sm_80")


@like_python(0, 1, 4)
def test_a_loop_changes_an_object_and_then_replaces_it(n):
    pair = [1, 2]
    for i in range(n):
        pair[0] += i
        pair = [pair[1], 2 * pair[0]]
    pair[1] += 5
    return pair[0], pair[1]


def add_in_a_nest(depth, n, totals, scale):
    if depth == 0:
        totals[0] += scale[0]
        totals[1] = (totals[1][1], totals[1][0] + 1)
    else:
        for _ in range(n if depth < 4 else min(n, 1)):
            add_in_a_nest(depth - 1, n, totals, scale)


@pytest.mark.webgpu_needs(nesting=17)
@like_python(0, 1, 3)
def test_a_deep_nest_of_loops_changes_a_list(n):
    totals = [0, (1, 2)]
    add_in_a_nest(16, n, totals, [5])
    return totals[0], totals[1][0], totals[1][1]


@like_python(0, 1, 3)
def test_a_field_stays_constant_in_the_copy_of_a_loop_that_leaves_it_alone(n):
    fields, total = [0], 0
    for copy in px.unroll(range(2)):
        fields[0] = 2
        for i in range(n):
            if copy == 0:
                fields[0] += i
            else:
                total += px.static(fields[0])
        total += fields[0]
    return total
