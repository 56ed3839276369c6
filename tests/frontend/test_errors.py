"""Each bad kernel gets an error that points at its line, with a caret and a hint."""

import importlib.util
import re
import textwrap

import pytest

import pyptx as px

HEADER = """\
import math, random
import numpy as np
import pyptx as px
BIG, TABLE, ON_DEVICE = np.zeros(9000), np.zeros(4), px.zeros(4, device="cpu")
def forever(n): return forever(n + 1)
def deeper(n: px.Const): return deeper(n + 1)
def generate(): yield 1
@px.kernel
def other(): pass
@px.kernel
def bad(a, n):
"""

CASES = {
    "try: pass\nexcept: pass": "cannot use `try`",
    "raise ValueError": "cannot use `raise`",
    "import os": "cannot use `import`",
    "with a: pass": "cannot use `with`",
    "global BIG; BIG = 1": "cannot assign the global",
    "return n": "cannot return an int",
    "a[0] = missing": "`missing` is not defined",
    "a[0] = x; x = 1": "read before it is set",
    "for i in range(n): a[0] = x\nx = 1": "read before it is set",
    "a[n / 2] = 1": "index must be an integer",
    "a[0, 1] = 1": "too many indices",
    "a[n > 0] = 1": "cannot be a bool",
    "a[0] = a[:3] + a[:2]": "could not be broadcast",
    "a[0] = 'text'": "expected a real number",
    "a[0] = 1j": "expected a real number",
    "a[0] = a.shap": "did you mean `shape`",
    "a[0] = px.thread_idx + 1": "needs `.x`",
    "a[0] = px.u8(n) + 300": "300 does not fit in u8",
    "a[0] = px.i64(n) + px.u64(n)": "no integer type holds",
    "a[0] = n + 2**70": "does not fit",
    "a[0] = 9**9**9": "too large",
    "a[0] = a[0] << 1": "`<<` cannot take",
    "a[0] = a if n else 1": "on one path",
    "x, y = 1, 2, 3": "cannot unpack",
    "a[0] = (1, 2)[2]": "out of bounds",
    "a[0] = px.local(4, px.f32)[4]": "out of bounds",
    "px.shared(n, px.f32)": "known at compile time",
    "px.shared(10**6, px.f32)": "the limit is",
    "px.local((1000, 1000), px.f64)": "the limit is",
    "px.shared(4, 'real')": "cannot hold",
    "px.shared(4, px.f32, align=3)": "`align` cannot be 3",
    "px.shared(4)": "missing the argument `dtype`",
    "a[0] = BIG[n]": "65536",
    "TABLE[n] = 1": "cannot be written",
    "a[0] = ON_DEVICE[n]": "cannot capture a device array",
    "a[0] = random.random()": "cannot call",
    "a[0] = np.median(a)": "cannot call",
    "a[0] = math.sin(1, 2)": "takes 1 positional",
    "a[0] = len(n)": "has no length",
    "other()": "cannot call another kernel",
    "a[0] = len(generate())": "has no length",
    "for x, y in zip(generate(), a): pass": "generator cannot be used in this way",
    "if px.thread_idx == 0: pass": "needs `.x`",
    "if px.thread_idx: pass": "needs `.x`",
    "x = zip(a, a); sum(p for p, _ in x); sum(p for p, _ in x)": "used up",
    "a[0] = forever(n)": "can never return",
    "a[0] = forever(0)": "can never return",
    "a[0] = deeper(0)": "more than 128 deep",
    "for i in px.unroll(range(10**9)): pass": "the limit is 16384",
    "x = [[0 for i in range(999)] for j in range(999)]": "the limit is 16384",
    "x = (0,) * 10**9": "at most 16384",
    "for i in px.unroll(range(n)): pass": "known at compile time",
    "for i in n: pass": "cannot iterate",
    "for i in range(0, 4, 0): pass": "cannot be zero",
    "x = [i for i in range(4) if i < n]": "filter must be known",
    "x = {n: 1}": "only constants",
    "x = px.static(n + 1)": "only known at run time",
    "px.atomic.add(a, 0, 1, order='strong')": "cannot be 'strong'",
    "px.atomic.load(a, 0, order='release')": "cannot be 'release'",
    "px.atomic.xor(a, 0, 1)": "cannot take an array of f32",
    "px.atomic.add(a[0], 0, 1)": "needs an array",
    "px.bitcast(a[0], px.u8)": "sizes differ",
    "px.warp.shuffle(a, 0)": "cannot take a 1-D array",
    "px.asm('mov.b32 $0, $2;', n, returns=px.i32)": "no operand `$2`",
    "px.asm('cost: 5$')": "no operand `$`",
    "px.asm('é')": "must be ASCII",
    "print(a)": "cannot print",
    "print(f'{a[0]:d}')": "cannot format",
    "if a: pass": "neither true nor false",
}


@pytest.mark.parametrize("body", CASES)
def test_error(body, tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text(HEADER + textwrap.indent(body, "    ") + "\n", encoding="utf-8")
    spec = importlib.util.spec_from_file_location("kernel", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with pytest.raises(px.CompileError, match=re.escape(CASES[body])) as caught:
        module.bad.compile(px.Array[px.f32, 1], int, arch="sm_80")
    text = str(caught.value)
    assert type(caught.value) is px.CompileError
    assert f"{path}:12" in text
    assert "^" in text
    assert "hint: " in text


def test_carets_sit_under_the_fault_even_after_wide_characters():
    def helper(长度, x):
        return 长度 + x[长度 / 2]

    @px.kernel
    def run(x):
        x[0] = helper(len(x), x)

    with pytest.raises(px.CompileError) as caught:
        run.compile(px.Array[px.f32, 1], arch="cpu")
    assert str(caught.value).splitlines()[1:3] == [
        "    return 长度 + x[长度 / 2]",
        " " * 18 + "^" * 11,
    ]
    assert "x[0] = helper(len(x), x)" in str(caught.value)


def test_kernel_words_mean_nothing_on_the_host():
    with pytest.raises(px.Error, match="only inside a kernel"):
        px.sync_threads()
    with pytest.raises(px.Error, match="only inside a kernel"):
        px.global_idx.x + 1
