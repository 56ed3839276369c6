import enum
from dataclasses import dataclass

import numpy as np
import pytest

import pyptx as px


@dataclass
class Point:
    x: float
    n: int


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


def chatter(n, x):
    print("plain", n, x, n > 1, None, (n, "s"), [x], sep="|")
    print(f"{n:>5} {x:.3e} {n:#x} {x!r} {n=} {x:{n}.2f} {{}} 100% é", end="!\n")
    print(Point(x, n), Side.LEFT if n > 1 else Side.RIGHT, complex(x, n), str(n), -(2**62) - n)
    print()


@pytest.mark.webgpu_needs("f64")
def test_print_gives_pythons_text(device, capsys):
    chatter(7, 0.1)
    expected = capsys.readouterr().out
    px.kernel(chatter)[1, 1](7, 0.1)
    px.synchronize()
    assert capsys.readouterr().out == expected


def test_every_thread_prints_whole_lines(device, capsys):
    @px.kernel
    def run(a):
        print(px.global_idx.x, a[0])

    run[7, 50](np.array([0.1], np.float32))
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(f"{i} 0.1" for i in range(350))


def test_a_full_log_drops_lines_and_says_so(device, capsys):
    @px.kernel
    def run(count):
        for i in range(count):
            print(i, *[i] * 99)

    with pytest.warns(RuntimeWarning, match="some lines are missing"):
        run[1, 1](11000)
        px.synchronize()
    assert 10000 < len(capsys.readouterr().out.splitlines()) < 11000
    run[1, 1](2)
    px.synchronize()
    assert len(capsys.readouterr().out.splitlines()) == 2


@pytest.mark.webgpu_needs("f64")
def test_failed_assert_names_its_line_and_thread(device):
    @px.kernel
    def run(a):
        i = px.global_idx.x
        assert a[i] >= 0, f"a[{i}] is {a[i]}"
        a[i] = px.block.sum(1)

    values = np.zeros(128)
    values[70] = -2.5
    run[2, 64](a := px.asarray(values))
    with pytest.raises(px.KernelError, match=r"a\[70\] is -2.5") as caught:
        px.synchronize()
    error = caught.value
    assert (error.block, error.thread, error.file) == ((1, 0, 0), (6, 0, 0), __file__)
    assert "assert a[i] >= 0" in str(error)
    assert a.numpy()[[0, 69, 70]].tolist() == [64, 63, -2.5]


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda a, n: a.reshape(n, 2)[0, 0], "new shape"),
        (lambda a, n: a[:: n - 3][0], "step of a slice"),
        (lambda a, n: 2**-n, "negative power"),
        (lambda a, n: max(a[n:n]), "empty sequence"),
        (lambda a, n: Side(n).value, "3 is not a valid Side"),
        (lambda a, n: px.dynamic_shared(px.f32, n)[0], "at least 12"),
    ],
)
def test_what_python_would_raise_at_run_time(device, body, message):
    @px.kernel
    def run(a, n):
        a[0] = body(a, n)

    with pytest.raises(px.KernelError, match=message) as caught:
        run[1, 1](np.zeros(4), 3)
    assert caught.value.file == __file__
