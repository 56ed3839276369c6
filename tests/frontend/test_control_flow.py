import enum
import itertools

import numpy as np
import pytest
from support import like_python

import pyptx as px

SMALL = range(-3, 14)


@like_python(*SMALL)
def test_if_elif_else(n):
    if n < 0:
        result = -1
    elif n % 2:
        result = n * 3
    elif n > 8:
        return 100
    else:
        result = n // 2
    return result


@like_python(*itertools.product((-7, 0, 10), (-8, 0, 3, 11), (-3, -1, 1, 2, 20)))
def test_range_with_any_step(start, stop, step):
    total, count, last = 0, 0, -99
    for last in range(start, stop, step):
        total += last
        count += 1
    backwards = 0
    for k in reversed(range(start, stop, step)):
        backwards = backwards * 3 + k
    return (
        total,
        count,
        last,
        backwards,
        len(range(start, stop, step)),
        4 in range(start, stop, step),
    )


@like_python((2**63 - 5, 2**63 - 1, 3), (-(2**63) + 5, -(2**63), -4), (-(2**63), 2**63 - 1, 2**62))
def test_range_at_the_ends_of_64_bits(start, stop, step):
    count = 0
    for _ in range(start, stop, step):
        count += 1
    return count, len(range(start, stop, step))


def test_range_given_as_arguments(device):
    @px.kernel
    def total(out, start, stop, step):
        for i in range(start, stop, step):
            out[0] += i

    out = np.zeros(1, np.int64)
    total[1, 1](out, 10, 0, -3)
    assert out[0] == 22


@like_python(*SMALL)
def test_break_continue_and_else(n):
    total = 0
    for i in range(10):
        if i == n:
            break
        if i % 3 == 0:
            continue
        j = 0
        while j < i:
            j += 2
            if j == n:
                break
        else:
            total += 100
            continue
        total += j
    else:
        total = -total
    return total


@like_python(*range(1, 30))
def test_while_true_and_return_from_a_loop(n):
    steps = 0
    while True:
        if n == 1:
            return steps
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1


@like_python(*SMALL)
def test_unrolled_loops_can_leave_early(n):
    total = 0
    for k in px.unroll(range(6)):
        if k == n:
            break
        if (k + n) % 2:
            continue
        total += (1, 10, 100, 1000, 10000, 100000)[k]
    else:
        total += 7
    for k in px.unroll(range(n), by=4):
        total += k
    for a, b in px.unroll(itertools.product(range(2), (5, 6))):
        total = total * 2 + a * b
    return total


@like_python(*SMALL)
def test_assigning_the_loop_variable_does_not_steer_the_loop(n):
    total = 0
    for i in range(n):
        i *= 2
        n -= 1
        total += i
    return total, n


@like_python(1, 2, 5)
def test_variable_set_by_an_earlier_iteration(n):
    total = 0
    for i in range(n):
        if i > 0:
            total += previous  # noqa: F821
        previous = i * 1.5  # noqa: F841
    return total


@like_python(*range(8))
def test_types_reach_a_fixed_point(n):
    a, b, c = 1, 2, 3
    for _ in range(n):
        a, b, c = b, c, a / 2
    return a * 1.0, b * 1.0, c * 1.0


@like_python(*itertools.product((0, 1, 5), (0, -2, 7)))
def test_and_or_give_an_operand(a, b):
    return a and b, a or b, not a, (a and b) or 9, a < b <= 7, a != b != 0, 0 < a < 3 or b > 6


@like_python(*SMALL)
def test_match(n):
    match n % 5, n > 4:
        case (0, True):
            return 1
        case (1 | 2, flag) if n != 2:
            return 10 + flag
        case (rest, False):
            return 20 + rest
    match n:
        case 8:
            return 30
        case int(other):
            return other


class Mode(enum.IntEnum):
    OFF = 0
    LOW = 4
    HIGH = 9


class Colour(enum.Enum):
    RED = 1.5
    BLUE = 2.5

    def doubled(self):
        return 2 * self.value


@like_python(0, 4, 9)
def test_enums(n):
    mode = Mode(n)
    colour = Colour.RED if mode is Mode.LOW else Colour.BLUE
    match colour:
        case Colour.RED:
            extra = 1
        case _:
            extra = 2
    return mode + Mode.HIGH, mode == Mode.OFF, colour.doubled(), extra, sum(m * 2 for m in Mode)


@like_python(*SMALL)
def test_unpacking_and_comprehensions(n):
    first, *middle, (x, y) = n, n + 1, n + 2, (3, n)
    squares = [k * k + n for k in range(5) if k != 2]
    grid = [[r * c * n for c in range(2)] for r in range(3)]
    pairs = tuple(a - b for a, b in zip(squares, reversed(squares), strict=True))
    weighted = sum(i * v for i, v in enumerate(pairs, 1))
    return first, middle, x, y, squares[1:], grid, weighted, squares[n % 4], (*middle, 1)[-1]


@like_python(*SMALL)
def test_generators_loop_at_run_time(n):
    odd = sum(k for k in range(n) if k % 2)
    return odd, any(k * k == 9 for k in range(n)), all(k < 5 for k in range(n)), (m := n + 1) * m


@like_python(*SMALL)
def test_lists_are_mutable_and_shared(n):
    values = [0, 0, 0]
    alias = values
    for k in range(n):
        alias[k % 3] += k
    values.append(n)
    values += [1]
    values[0], values[1] = values[1], values[0]
    return (
        alias,
        len(alias),
        values.pop(),
        n in values,
        values < [3, 2],
        max(values),
        min(values, key=abs),
    )


def test_each_operand_is_evaluated_once_and_only_if_needed(device):
    def counted(calls, slot, value):
        px.atomic.add(calls, slot, 1)
        return value

    @px.kernel
    def run(calls, out):
        i = px.thread_idx.x
        out[i] = 2 < counted(calls, 0, i) < 6
        if i < 5 and counted(calls, 1, True):
            out[i] += 10
        out[counted(calls, 2, i)] += 100

    calls, out = np.zeros(3, np.int32), np.zeros(32, np.int32)
    run[1, 32](calls, out)
    assert calls.tolist() == [32, 5, 32]
    assert out.tolist() == [(2 < i < 6) + 10 * (i < 5) + 100 for i in range(32)]


@pytest.mark.webgpu_needs("f64")
def test_swap_of_elements(device):
    @px.kernel
    def swap(a):
        a[0], a[1] = a[1], a[0]

    swap[1, 1](a := np.array([1.0, 2.0]))
    assert a.tolist() == [2.0, 1.0]


@pytest.mark.webgpu_needs("f64")
def test_variable_not_set_on_this_path_reads_zero(device):
    @px.kernel
    def run(out):
        i = px.thread_idx.x
        if i == 1:
            x = 2.5
        out[i] = x

    run[1, 3](out := np.ones(3))
    assert out.tolist() == [0, 2.5, 0]


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("flag", [False, True])
def test_branch_on_a_constant_is_pruned_before_it_is_typed(device, flag):
    @px.kernel
    def run(out, bias, use_bias: px.Const[bool]):
        out[0] = bias[0] if use_bias else 1
        if bias is not None and px.target.kind in ("cpu", "cuda", "webgpu"):
            out[0] += len(bias)

    run[1, 1](out := np.zeros(1), np.full(3, 5.0) if flag else None, flag)
    assert out[0] == (8 if flag else 1)


@pytest.mark.webgpu_needs("f64")
def test_iteration_over_arrays(device):
    @px.kernel
    def run(a, b, out):
        for i, (row, scale) in enumerate(zip(a, b, strict=False)):
            for value in row:
                out[i] += value * scale
        for weight, value in zip((1, 10, 100, 1000), b[::-1], strict=False):
            out[3] += weight * value
        out[4] = sum(b) + max(a[1]) + (7 in b)

    a, b = np.arange(8.0).reshape(4, 2), np.array([2.0, 3.0, 7.0])
    run[1, 1](a, b, out := np.zeros(5))
    assert out.tolist() == [2, 15, 63, 237, 16]


@like_python(*range(1, 9))
def test_min_and_max_of_run_time_sequences(n):
    falling = max(-k * 1.5 - 1 for k in range(n)), min((k - 3) ** 2 + 1 for k in range(n) if k != 3)
    return falling, max(range(n)), min(range(4, n), default=-1), max((), default=n)
