"""A seeded generator of random kernels, each with a twin that plain CPython can run.

A program is written once with markers: `«x»` becomes `x` in the kernel and, in the twin, `x`
wrapped to 64 bits; `⟦kernel¦twin⟧` gives each its own text. Programs lean on what range analysis
reasons about: guards, loop counters, loaded indices, negative indices and slices. From seed RICH
on, they also have floats, written views, barriers, collectives and atomics; the twin of a thread is
then a generator, which yields where the kernel waits.
"""

import random
import re

THREADS, BLOCK, RICH = 40, 20, 1000
_FLOATS = {"f8e4m3": 8, "f8e5m2": 8, "f16": 16, "bf16": 16, "f32": 32, "f64": 64}
_INTEGERS = ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"]
_CONSTANTS = [
    0,
    1,
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    16,
    31,
    32,
    63,
    64,
    255,
    1000,
    2**31 - 1,
    2**31,
    2**32 - 1,
    2**32,
    2**40,
    2**62,
]
_HEADER = """\
from dataclasses import dataclass
import pyptx as px

@dataclass
class Pair:
    x: int
    y: int

    def bump(self, by):
        self.x = «self.x + by»
        if by & 1:
            self.y ^= self.x
"""
_TWIN_HELPERS = """
import math, numpy as np
def wrap(x, bits=64, signed=True):
    x &= (1 << bits) - 1
    return x - (1 << bits) if signed and x >> bits - 1 else x
def divide(a, b): return a // b if b else 0
def modulo(a, b): return a % b if b else 0
def left(a, n, bits=64): return a << n if 0 <= n < bits else 0
def right(a, n, bits=64): return a >> (n if 0 <= n < bits else bits)
def rounded(dtype, x): return np.float32(x).astype(dtype) if dtype.itemsize < 8 else np.float64(x)
def encoding(x): return wrap(int.from_bytes(x.tobytes(), "little")) if x == x else -1
def update(name, cells, i, x):
    old, x = int(cells[i]), wrap(x, 8 * cells.itemsize, cells.dtype.kind == "i")
    new = {"add": old + x, "sub": old - x, "min": min(old, x), "max": max(old, x), "xor": old ^ x}
    cells[i] = wrap(new[name], 8 * cells.itemsize, cells.dtype.kind == "i")
def to_int(x): return int(max(-2**63, min(2**63 - 1, float(x))))
"""
_TOTAL = {"//": "divide", "%": "modulo", "<<": "left", ">>": "right"}


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = ["t", "n", "m"]
        self.helpers = []
        self.counter = 0
        self.is_rich = seed >= RICH

    def constant(self):
        value = self.random.choice(_CONSTANTS[: self.random.choice([9, 9, 99])])
        return f"({-value})" if self.random.random() < 0.25 else str(value)

    def operation(self, a, symbol, b, bits=64):
        if symbol in _TOTAL:
            width = f", {bits}" * (symbol in ("<<", ">>"))
            return f"⟦¦{_TOTAL[symbol]}⟧({a}⟦ {symbol} ¦, ⟧{b}⟦¦{width}⟧)"
        return f"({a} {symbol} {b})"

    def sized(self, value, name):
        return f"⟦px.{name}¦wrap⟧({value}⟦¦, {name[1:]}, {name[0] == 'i'}⟧)"

    def value(self, depth=2):
        """An expression that is only known at run time."""
        r = self.random
        if depth == 0 or r.random() < 0.15:
            return r.choice(self.names + self.names[-2:])
        a, kind = self.value(depth - 1), r.random()
        b = self.constant() if r.random() < 0.55 else self.value(depth - 1)
        if self.is_rich and r.random() < 0.1:
            return self.real(a, b)
        symbol = r.choice(["+", "+", "-", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"])
        if kind < 0.5:
            left, right = (a, b) if r.random() < 0.8 else (b, a)
            return f"«{self.operation(left, symbol, right)}»"
        if kind < 0.6:
            name = r.choice(_INTEGERS)
            result = self.operation(self.sized(a, name), symbol, self.sized(b, name), int(name[1:]))
            return f"«int({self.sized(result, name)})»"
        if kind < 0.68:
            return r.choice(
                [f"min({a}, {b})", f"max({a}, {b})", f"«abs({a})»", f"«-{a}»", f"(~{a})"]
            )
        if kind < 0.75:
            return f"({a} if {self.condition(depth - 1)} else {b})"
        if kind < 0.78:
            return (
                f"⟦int¦to_int⟧(⟦px.f32¦np.float32⟧({a} % 100000) * {r.choice([0.37, -1.5, 1e15])})"
            )
        if kind < 0.82 and self.helpers:
            return f"{r.choice(self.helpers)}({a}, {self.value(depth - 1)}, a, grid)"
        return self.load(a, depth)

    def real(self, a, b):
        r = self.random
        if r.random() < 0.15:
            z, w = (f"⟦px.{r.choice(['c64', 'c128'])}¦⟧(complex({x} % 99, 3))" for x in (a, b))
            return f"int(({z} {r.choice('+-*')} {w}).{r.choice(['real', 'imag'])})"
        name, bits = r.choice(list(_FLOATS.items()))
        x, y = (
            f"⟦px.{name}(¦rounded(px.{name}.dtype, ⟧({n} % 2001 - 1000) / {r.choice([8, 64])})"
            for n in (a, b)
        )
        if r.random() < 0.3:
            return f"int({x} {r.choice(['<', '>=', '=='])} {y})"
        result = f"({x} {r.choice('+-*/')} {y})"
        return f"⟦(lambda x: int(px.bitcast(x, px.u{bits})) if x == x else -1)¦encoding⟧{result}"

    def through_view(self, variable):
        r, index = self.random, self.value(1)
        view = r.choice(["", "[::-1]", f"[{self.value(0)} % 4 :: 2]", ".reshape(2, 3).T[1]"])
        stored = f"⟦¦wrap⟧({self.value(1)}⟦¦, 16⟧)"
        return [
            f"part = cells{view}",
            f"part[{index} % (2 * len(part)) - len(part)] = {stored}",
            f"{variable} = int(cells[{self.value(1)} % 6]) + int(cells.view(px.u8)[t0 % 12])",
        ]

    def together(self, depth):
        """Statements that all threads of a block run alike."""
        r, kind, variable = self.random, self.random.random(), self.random.choice("uvw")
        if depth and kind < 0.3:
            header = r.choice(
                ["for _ in range(n % 3):", "if m > 3:", "for _ in px.unroll(range(2)):"]
            )
            return [header, *("    " + x for _ in range(2) for x in self.together(depth - 1))]
        if kind < 0.55:
            return [
                f"board[t % {BLOCK}] = {self.value()}",
                "⟦px.sync_threads()¦yield None, 0⟧",
                f"{variable} ^= int(board[{self.value(1)} % {2 * BLOCK} - {BLOCK}])",
                "⟦px.sync_threads()¦yield None, 0⟧",
            ]
        if kind < 0.75:
            name = r.choice(["block.sum", "block.max", "warp.min", "warp.scan", "block.scan"])
            return [f"{variable} = ⟦px.{name}(¦yield {name.partition('.')[2]!r}, (⟧{self.value()})"]
        row, name = r.choice([(0, "add"), (0, "sub"), (1, "min"), (2, "max"), (3, "xor")])
        arguments = f"tally[{row}], {self.value(1)} % 10 - 5, {self.value(1)})"
        return [f"if {self.condition()}:", f"    ⟦px.atomic.{name}(¦update({name!r}, ⟧{arguments}"]

    def thread(self):
        self.names = ["t", "n", "m", "u", "v", "w"]
        body = [
            x for _ in range(self.random.randint(0, 3) * self.is_rich) for x in self.together(1)
        ]
        lines = [
            "u = v = w = main(t, n, m, a, grid)",
            *body,
            "return «u + 3 * v + 5 * w»",
            "⟦¦yield⟧",
        ]
        return ["def thread(t, n, m, a, grid, board, tally):", *("    " + x for x in lines)]

    def load(self, index, depth):
        r, other = self.random, self.value(depth - 1)
        shift, scale = r.choice([0, 1, 2, 5]), r.choice([1, 2, 3])
        part = (
            f"a[{index} % 30 - 15 : {r.choice(['', other, '-2'])} : {r.choice([1, 1, 2, -1, -3])}]"
        )
        return r.choice(
            [
                f"int(a[{index} % len(a)])",
                f"int(a[{index} % (2 * len(a)) - len(a)])",
                f"(int(a[{index}]) if -len(a) <= {index} < len(a) else 1)",
                f"(int(a[{index} - {shift}]) if {shift} <= {index} < len(a) else 2)",
                f"(int(a[{scale} * {index} + {shift}]) if -3 < {index} < 5 else 3)",
                f"int(grid[{index} % 5 - 2, -({other} & 3) - 1])",
                f"int(grid[({index} & 3) + 1][({other} & 3) + {shift % 3}])",
                f"(len({part}) and int({part}[-1]) + len({part}))",
            ]
        )

    def condition(self, depth=1):
        r = self.random
        a, b = self.value(depth), self.constant() if r.random() < 0.5 else self.value(depth)
        simple = r.choice(
            [
                f"{a} {r.choice(['<', '<=', '>', '>=', '==', '!='])} {b}",
                f"{a} {r.choice(['<', '>='])} {b}",
                f"{self.constant()} <= {a} < {b}",
                f"{a} % {r.choice([2, 3, 4])} == 0",
                f"{self.sized(a, r.choice(_INTEGERS))} < {self.sized(b, r.choice(_INTEGERS))}",
            ]
        )
        if depth and r.random() < 0.35:
            joined = f"({simple} {r.choice(['and', 'or'])} {self.condition(depth - 1)})"
            return r.choice(["", "not "]) + joined
        return simple

    def block(self, depth, exits):
        lines = [
            line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, exits)
        ]
        return ["    " + line for line in lines]

    def statement(self, depth, exits):
        r, kind = self.random, self.random.random()
        variable = r.choice(["u", "v", "w"])
        if self.is_rich and r.random() < 0.07:
            return self.through_view(variable)
        if depth and kind < 0.22:
            lines = [f"if {self.condition()}:", *self.block(depth - 1, exits)]
            return lines + (["else:", *self.block(depth - 1, exits)] if r.random() < 0.5 else [])
        if depth and kind < 0.45:
            return self.loop(depth, exits)
        if kind < 0.55:
            return [f"if {self.condition()}:", "    " + r.choice(exits)]
        if kind < 0.62:
            return [f"pair.bump({self.value(1)})", f"{variable} = pair.{r.choice('xy')}"]
        if kind < 0.68:
            return [
                f"items[{self.value(1)} % 3] = {self.value(1)}",
                f"{variable} ^= items[{r.randrange(-3, 3)}]",
            ]
        if kind < 0.72:
            return [f"u, v = v, {self.value(1)}"]
        return [f"{variable} = {self.value()}", f"total = «total * 31 + {variable}»"]

    def loop(self, depth, exits):
        r, self.counter = self.random, self.counter + 1
        name, start = f"k{self.counter}", self.value(1)
        step = r.choice(["1", "1", "2", "4", "-1", "-3", f"{self.value(0)} % 5 * 2 - 3"])
        loaded = f"int(a[{start} % len(a)]) % 9 - 4"
        header = r.choice(
            [
                [f"for {name} in range({start} % 7):"],
                [
                    f"for {name} in range(min(max({start}, -6), 9), {self.value(1)} % 12 - 3, "
                    f"{step}):"
                ],
                [
                    f"{name}s = «{start} // 2»",
                    f"for {name} in range({name}s, {name}s + {r.randint(-4, 9)}, {step}):",
                ],
                [
                    f"for {name} in range({loaded}, 7):",
                    f"    total = «total + int(a[{name}]) + int(a[{name} + 2])»",
                ],
                [f"for {name} in px.unroll(range({r.randint(1, 3)})):"],
                [f"for {name} in map(int, a[{start} % 9 :: 5]):"],
                [
                    f"{name} = {start} & 255",
                    f"while {name} > {r.choice([0, 3])}:",
                    f"    {name} {r.choice(['>>= 2', '//= 3', '-= 50'])}",
                ],
            ]
        )
        self.names.append(name)
        body = self.block(depth - 1, [*exits, "break", "break", "continue", "continue"])
        self.names.remove(name)
        return header + body + (["else:", *self.block(0, exits)] if r.random() < 0.2 else [])

    def function(self, name, parameters, depth):
        self.names = [*parameters, "u", "v", "w"]
        start = [
            f"u, v, w, total = {parameters[0]}, {parameters[-1]}, {parameters[0]} - "
            f"{parameters[0]} + 1, 0",
            "pair, items = Pair(u, v), [u, v, w]",
        ]
        if self.is_rich:
            start.append("cells, t0 = ⟦px.local¦np.empty⟧(6, px.i16), u")
            start.append("cells[:] = 1")
        finish = "return «total + u * 3 + v * 5 + w * 7 + pair.y + items[1]»"
        body = [line for _ in range(depth) for line in self.block(depth, [finish])]
        return [
            f"def {name}({', '.join(parameters)}, a, grid):",
            *("    " + line for line in start),
            *body,
            "    " + finish,
        ]

    def program(self):
        lines = []
        for i in range(self.random.randint(0, 2)):
            lines += ["@px.func(inline=False)"] * (self.random.random() < 0.3)
            lines += self.function(f"helper{i}", ["p", "q"], 1)
            self.helpers.append(f"helper{i}")
        lines += self.function("main", ["t", "n", "m"], 2)
        return _HEADER + "\n".join([*lines, *self.thread()]) + "\n"


def for_kernel(text):
    return re.sub("⟦(.*?)¦.*?⟧", r"\1", text).replace("«", "(").replace("»", ")")


def generate(seed):
    """The source of a kernel's module, and of its twin. Both define `thread`."""
    text = Generator(seed).program()
    twin = re.sub("⟦.*?¦(.*?)⟧", r"\1", text).replace("«", "wrap(").replace("»", ")")
    return for_kernel(text), _TWIN_HELPERS + twin
