"""Generators, iterators, short loops and optional values, against CPython."""

import itertools
import runpy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from support import check_like_python, like_python

import pyptx as px


def neighbours(i, j, n):
    for di, dj in itertools.product((-1, 0, 1), repeat=2):
        if (di or dj) and 0 <= i + di < n and 0 <= j + dj < n:
            yield i + di, j + dj


def collatz(n):
    while True:
        yield n
        n = 3 * n + 1 if n % 2 else n // 2


@dataclass
class Span:
    first: int
    last: int

    def __iter__(self):
        yield from range(self.first, self.last)
        yield self.last


@like_python((0, 0), (1, 2), (3, 3))
def test_generator_functions(i, j):
    total = 0
    for row, column in neighbours(i, j, 4):
        total = 3 * total + row - column / 2
    for steps, n in enumerate(collatz(i + 7 * j + 1)):  # noqa: B007
        if n == 1:
            break
    return total, steps, sum(Span(i, j)), [x for x in Span(1, 3)][2] + j  # noqa: C416


@like_python(0, 3)
def test_a_generator_runs_between_the_turns_of_its_loop(n):
    state = [n]

    def doubled():
        for _ in range(n):
            yield 2 * state[0]

    for x in doubled():
        state[0] = x + 1
    return state[0]


@like_python((0, 2), (2, 3), (3, 0))
def test_product_of_run_time_ranges(m, n):
    total = 0
    for i, j, sign in itertools.product(range(m), range(1, 2 * n, 2), (1, -1)):
        if i + j == 6:
            break
        total = total * 2 + i * j * sign
    return total


@pytest.mark.webgpu_needs("f64")
def test_a_large_constant_product_is_a_nest_of_loops(device):
    def function(n):
        return sum(i * j % 7 for i, j in itertools.product(range(300), range(200))) + n

    check_like_python(function, 1)


@like_python(2)
def test_either_branch_may_use_an_iterator(n):
    pairs = zip((1, 2), (n, 4), strict=True)
    if n > 1:
        return sum(a * b for a, b in pairs)
    return max(a for a, _ in pairs)


def twice(items):
    return sum(items) + sum(items)


@pytest.mark.parametrize(
    "function",
    [
        lambda n: twice(map(abs, (n, 2))),
        lambda n: twice(x * x for x in (n, 2)),
        lambda n: twice(iter(Span(0, n))),
        lambda n: sum(a * b for a, b in zip(*[iter((1, 2, n, 4))] * 2, strict=True)),
        lambda n: (items := reversed((n, 2)), sum(sum(items) for _ in range(n)))[1],
    ],
)
def test_an_iterator_that_may_be_used_up_is_refused(cpu, function):
    with pytest.raises(px.CompileError, match="may be used up"):
        check_like_python(function, 3)


@like_python(1.5, -2.0)
def test_short_loops_index_lists(x):
    matrix = [[0.0] * 3 for _ in range(3)]
    for i in range(3):
        for j in range(3):
            matrix[i][j] = x * i + j
    trace = 0.0
    for i in range(3):
        trace += matrix[i][i]
    matrix[1][2] = trace
    powers, mixed = [], (1, (x, 2.0))
    for i in range(4):
        powers.append(x**i)
    for i in range(2):
        trace += mixed[i] if i == 0 else mixed[i][0]
    return matrix, powers, trace


def test_a_short_loop_stays_rolled_if_it_can(cpu):
    @px.kernel
    def run(a):
        for i in range(60):
            a[i] += (1, 2, 3)[i % 3]

    assert run.compile(px.Array[px.f32, 1], arch="cpu").ir.count("store") == 1


def test_a_fault_in_a_short_loop_is_reported_as_it_is(cpu):
    @px.kernel
    def run(a):
        for i in range(8):
            for j in range(8):
                a[i / 2] = j

    with pytest.raises(px.CompileError, match="index must be an integer"):
        run.compile(px.Array[px.f32, 1])


class Hit(NamedTuple):
    t: float
    side: int


@dataclass
class Best:
    t: float


def intersect(t):
    if t > 0:
        return Hit(t, 1 if t < 2 else 2)


@like_python((1.0, 3.0), (-1.0, 0.5), (-1.0, -2.0), (4.0, 2.5))
def test_a_value_or_none(a, b):
    best = None
    for i in range(int(abs(a)) + 2):
        if (hit := intersect(a if i % 2 else b)) is None:
            continue
        if best is None or hit.t < best.t:
            best = Best(hit.t)
    match intersect(a):
        case Hit(t, 2):
            kind = t
        case None:
            kind = -1.0
        case _:
            kind = 0.0
    index = None if a < 0 else 0
    first = intersect(a) or Hit(9.0, 9)
    return best.t if best else 0.0, kind, index == 0, bool(index), isinstance(index, int), first.t


@pytest.mark.webgpu_needs("f64")
def test_using_none_is_a_kernel_error(device, capsys):
    @px.kernel
    def run(a):
        print(intersect(a[0]), a[0] > 0 or None)
        a[1] = intersect(a[0]).t

    run[1, 1](a := np.array([1.5, 0]))
    assert a[1] == 1.5
    with pytest.raises(px.KernelError, match="None here, where a Hit is needed"):
        run[1, 1](np.array([-1.0, 0]))
    assert capsys.readouterr().out == "Hit(t=1.5, side=1) True\nNone None\n"


@pytest.mark.parametrize(
    "body",
    [
        "s = 0\n for i in range(n): s += {inner}(x, n)\n return s",
        "s = 0\n for i in range(n): s += {inner}(x + s, n)\n return s",
        "return sum({inner}(x + i, n) for i in range(n))",
        "v = V(0)\n for i in range(n): v = V(v.x + {inner}(x, n))\n return v.x",
        "s = [0]\n for i in each(n): s[0] += {inner}(x, n)\n return s[0]",
    ],
    ids=["sum", "feedback", "generator expression", "struct", "generator"],
)
def test_twelve_nested_functions_with_a_loop_each(cpu, tmp_path, body):
    text = "import dataclasses\nV = dataclasses.make_dataclass('V', 'x')\n"
    text += "def each(n):\n yield from range(n)\ndef f0(x, n): return x / 4 + 1\n"
    text += "".join(f"def f{i + 1}(x, n):\n {body.format(inner=f'f{i}')}\n" for i in range(12))
    (path := tmp_path / "nest.py").write_text(text)
    check_like_python(runpy.run_path(str(path))["f12"], (0.5, 1), (0.5, 2))


@pytest.mark.webgpu_needs("f64")
def test_a_loop_is_typed_anew_for_other_types(device):
    def total(x, n):
        s = 0
        for _ in range(n):
            s += x
        return s

    @px.kernel
    def run(out, wide, narrow):
        for _ in range(len(out)):
            for i, x in enumerate((wide, narrow, wide)):
                out[i] = total(x, len(out)).itemsize

    run[1, 1](out := np.zeros(3), np.float64(1), np.float32(1))
    assert out.tolist() == [8, 4, 8]


@like_python(0, 2, 5)
def test_a_generator_expression_runs_item_by_item(n):
    cells, log = [1, 1, 1, 1], [0]

    def note(x):
        log[0] = log[0] * 3 + x
        return log[0]

    def total(items):
        return sum(note(item) for item in items)

    for i, value in enumerate(cells[j] * 2 for j in range(3)):
        cells[i + 1] = value
    for i, value in zip(range(2), (note(x + y) for x, y in ((1, 2), (3, 4)) if y), strict=False):
        note(i + value)
    step = 1
    kept = (note(j * step) for j in range(n))
    step += n
    for value in kept:
        note(-value)
    return *cells, total(note(j) for j in range(3)), log[0]


@like_python(0, 2, 5, 7)
def test_zip_takes_an_item_before_it_finds_the_end(n):
    calls = [0]

    def count(x):
        calls[0] += 1
        return x

    for _ in zip(map(count, range(5)), range(n), strict=False):
        pass
    return calls[0], len(tuple(zip(map(count, (1, 2, 3)), (1,), strict=False))), calls[0]


def odd_ones_below_each(n):
    for k in range(n):
        for j in (x for x in range(k)):
            if j % 2:
                yield j


@like_python(0, 5, 7)
def test_a_small_array_adds_up_what_nested_generators_yield(n):
    def nested():
        for k in odd_ones_below_each(n):
            yield from odd_ones_below_each(k)

    total = alias = np.zeros(2, np.int64)
    for j in nested():
        total += j
    return int(total[0]), int(alias[1])
