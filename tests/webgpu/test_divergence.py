"""Random nests of branches, loops and early exits around barriers and warp operations.

The oracle is the CPU back end, whose threads really do wait for one another.
"""

import os
import random
import runpy

import numpy as np
import pytest

import pyptx as px

pytestmark = pytest.mark.webgpu
SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:12").split(":")))
HEADER = """\
import pyptx as px

@px.kernel
def run(n, same, out):
    t, board = px.thread_idx.x, px.shared(64, px.u32)
    board[t], x = t, px.u32(t * 7 + n)
    px.sync_threads()
"""


def statements(rng, depth, mask=None, in_loop=False):
    """With a `mask`, only those lanes are here. Otherwise all that have not returned are."""
    for _ in range(rng.randint(1, 3)):
        own = f"(x + {rng.randrange(9)}) % {rng.randint(2, 7)}"
        common = f"({rng.choice(['n', 'same[t]'])} + i + {rng.randrange(9)}) % {rng.randint(2, 4)}"
        kind = rng.choice(
            ["warp", "block", "return", "jump"] + ["if", "split", "for", "own"] * depth
        )
        yield f"x = x * 3 + {rng.randrange(99)}"
        if kind == "warp":
            call = rng.choice(["sum(x", "ballot(x & 1", "match(x % 3", "scan(x"])
            yield f"x += px.warp.{call}, mask={mask})"
        elif kind == "block" and not mask:
            yield from ["board[t] = x", "px.sync_threads()", "x ^= board[(t + 5) % 40]"]
            yield "x += px.block.any(x % 64 == 0)"
        elif kind == "return" and not mask:
            yield f"if {own} == 0 and x % 3: out[t] = x; return"
        elif kind == "jump" and in_loop:
            yield f"if {common} == 0: {rng.choice(['break', 'continue'])}"
        elif kind == "own":
            yield from [f"for j in range({own}):", "    x += j", f"    if {own} == 1: break"]
        elif kind == "for":
            yield f"for i in range({common} + 1):"
            yield from indented(statements(rng, depth - 1, mask, True))
        elif kind == "if":
            for head in (f"if {common}:", "else:"):
                yield head
                yield from indented(statements(rng, depth - 1, mask, in_loop))
        elif kind == "split":
            yield f"m{depth} = px.warp.ballot(c := {own} == 0, {mask})"
            yield "if c:"
            yield from indented(statements(rng, depth - 1, f"m{depth}"))
            yield "i = 0"


def indented(lines):
    return (f"    {line}" for line in lines)


def nest(seed, folder):
    body = ["i = 0", *statements(random.Random(seed), 3), "out[t] = x"]
    (path := folder / "nest.py").write_text(HEADER + "\n".join(indented(body)))
    return runpy.run_path(path)["run"]


@pytest.mark.webgpu_needs("f64", "64-bit atomics")
@pytest.mark.parametrize("seed", SEEDS)
def test_program(seed, tmp_path):
    run = nest(seed, tmp_path)
    for n in range(4):
        results = []
        for name in ("cpu", "webgpu"):
            with px.Device(name):
                run[1, 40](n, np.full(40, n + 1), out := np.zeros(40, np.uint32))
            results.append(out.tolist())
        assert results[0] == results[1], (tmp_path / "nest.py").read_text()


def split_barrier(a, t):
    if t % 2:
        px.sync_threads()
        a[t] = 1
    else:
        px.sync_threads()


def split_shuffle(a, t):
    a[t] = px.warp.shuffle_xor(t, 1) if t % 2 else px.warp.shuffle_xor(-t, 1)


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("function", [split_barrier, split_shuffle])
def test_waiting_in_two_places_is_an_error(webgpu, function):
    with pytest.raises(px.KernelError, match="different barriers") as caught:
        px.kernel(lambda a: function(a, px.thread_idx.x))[1, 32](np.zeros(32))
    assert caught.value.line in {line for *_, line in function.__code__.co_lines()}
