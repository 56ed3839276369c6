"""Random differentiable kernels, and an oracle that runs them in CPython on dual numbers.

The oracle's threads are generators, which yield at each barrier and warp operation.
"""

import math
import random
import re
from itertools import accumulate

LENGTH = 37  # of `table` and `sums`
WIDTH = 3  # of `out`
_VARIABLES = "abcd"


class Dual:
    """A number, and its derivative along one direction."""

    def __init__(self, value, slope=0.0):
        self.value, self.slope = float(value), float(slope)

    @staticmethod
    def of(x):
        return x if isinstance(x, Dual) else Dual(x)

    def __add__(self, other):
        other = Dual.of(other)
        return Dual(self.value + other.value, self.slope + other.slope)

    def __mul__(self, other):
        other = Dual.of(other)
        return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self):
        return self * -1

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return self * _function(lambda x: 1 / x, lambda x: -1 / x**2)(other)

    def __rtruediv__(self, other):
        return Dual(other) / self

    def __abs__(self):
        return self * ((self > 0) - (self < 0))

    def __lt__(self, other):
        return self.value < Dual.of(other).value

    def __gt__(self, other):
        return self.value > Dual.of(other).value


def _function(function, derivative):
    def on_duals(x):
        x = Dual.of(x)
        return Dual(function(x.value), derivative(x.value) * x.slope)

    return on_duals


def _add(array, index, value):
    array[index] += value


ORACLE_NAMES = {
    "sin": _function(math.sin, math.cos),
    "tanh": _function(math.tanh, lambda x: 1 / math.cosh(min(abs(x), 300)) ** 2),
    "sqrt": _function(math.sqrt, lambda x: 0.5 / math.sqrt(x)),
    "add": _add,
    "local": lambda n, dtype: [None] * n,
    "f64": float,
}
KERNEL_PRELUDE = """\
from math import sin, sqrt, tanh
import pyptx as px
from pyptx import f64, local
add = px.atomic.add
"""
_KERNEL_START = """\
def program(table, state, out, sums, count):
    t, g = px.thread_idx.x, px.global_idx.x
    first, second = px.shared(T, f64), px.shared(T, f64)
"""
_ORACLE_START = "def program(table, state, out, sums, count, t, g, first, second):\n    yield\n"


def _lanes(values, t):
    return values[t - t % 32 : t - t % 32 + 32]


def _from_lane(source):
    def shuffle(values, t, n):
        lanes, lane = _lanes(values, t), source(t % 32, n)
        return lanes[lane] if 0 <= lane < 32 else values[t]

    return shuffle


_COLLECTIVES = {
    "sync_threads": lambda values, t: None,
    "warp.shuffle": _from_lane(lambda lane, n: n % 32),
    "warp.shuffle_up": _from_lane(lambda lane, n: lane - n),
    "warp.shuffle_down": _from_lane(lambda lane, n: lane + n),
    "warp.shuffle_xor": _from_lane(lambda lane, n: lane ^ n),
    "warp.sum": lambda values, t: sum(_lanes(values, t)),
    "warp.max": lambda values, t: max(_lanes(values, t)),
    "warp.scan": lambda values, t: list(accumulate(_lanes(values, t)))[t % 32],
    "block.sum": lambda values, t: sum(values),
    "block.min": lambda values, t: min(values),
    "block.scan": lambda values, t: sum(values[: t + 1]),
}


def run_oracle(program, blocks, threads, *args):
    for block in range(blocks):
        shared = [None] * threads, [None] * threads
        running = [program(*args, t, block * threads + t, *shared) for t in range(threads)]
        for thread in running:
            next(thread)
        answers = [None] * threads
        while all(calls := [_resume(*pair) for pair in zip(running, answers, strict=True)]):
            values = [call[1] if call[1:] else None for call in calls]
            answers = [_COLLECTIVES[x[0]](values, t, *x[2:]) for t, x in enumerate(calls)]


def _resume(thread, answer):
    try:
        return thread.send(answer)
    except StopIteration:
        return None


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.threads = self.random.choice([5, 32, 32, 40, 64])
        self._lines = []
        self._counters = []
        self._budget = self.random.randint(5, 22)

    def _program(self):
        for i, name in enumerate(_VARIABLES):
            self._line(1, f"{name} = {'state[g]' if i % 2 else f'table[(g + {i}) % {LENGTH}]'}")
        self._line(1, "own, other = local(4, f64), local(4, f64)")
        self._line(1, "for k in range(4): own[k], other[k] = a * k, b")
        self._line(1, "first[t], second[t] = c, d")
        self._line(1, "«sync_threads()»")
        while self._budget > 0:
            self._statement(1, together=True, in_loop=False)
        if self.random.random() < 0.3:
            self._line(1, f"if {self._test(False)}: return")
        self._line(1, f"out[g][{self.random.randrange(WIDTH)}] += a * b + c - d + own[t % 4]")

    def sources(self):
        """For pyptx, and for the oracle."""
        self._program()
        body = "".join(self._lines)
        for_kernel = re.sub(r"«(.*?)»", r"px.\1", body)
        for_oracle = re.sub(r"«([\w.]+)\((.*?)\)»", r"(yield ('\1', \2))", body)
        size = f"T = {self.threads}\n"
        return KERNEL_PRELUDE + size + _KERNEL_START + for_kernel, size + _ORACLE_START + for_oracle

    def _line(self, depth, text):
        self._lines.append(f"{'    ' * depth}{text}\n")

    def _pick(self, *options):
        return self.random.choice(options)

    def _index(self, length, is_common=False):
        terms = [*self._counters, "count", str(self.random.randrange(9))]
        terms += [] if is_common else ["t", "g", "3 * t"]
        return f"({self._pick(*terms)} + {self._pick(*terms)}) % {length}"

    def _leaf(self):
        return self._pick(
            *_VARIABLES,
            *_VARIABLES,
            f"table[{self._index(LENGTH)}]",
            f"{self._pick('own', 'other')}[{self._index(4)}]",
            f"{self._pick('first', 'second')}[{self._index('T')}]",
            "state[g]",
            f"out[g][{self._index(WIDTH)}]",
            f"f64({self.random.uniform(-1, 1):.2f})",
        )

    def _float(self, depth=2):
        if depth == 0 or self.random.random() < 0.15:
            return self._leaf()
        x, y = self._float(depth - 1), self._float(depth - 1)
        return self._pick(
            f"({x} + {y})",
            f"({x} - {y})",
            f"({x} * {y})",
            f"({x} * {y})",
            f"({x} / (2 + sin({y})))",
            f"sin({x})",
            f"sqrt(1 + abs({x}))",
            f"{self._pick('min', 'max')}({x}, {y} + 0.0137)",
            f"({x} if {self._test(False, 0)} else {y})",
        )

    def _value(self):
        """It stays small, so that no slope explodes or vanishes."""
        return f"{self._pick('sin', 'sin', 'tanh')}({self._float()})"

    def _test(self, is_common, depth=1):
        by_index = f"{self._index(self.random.randint(2, 4), is_common)} == 0"
        if is_common:
            return self._pick(by_index, f"table[{self._index(LENGTH, True)}] > 0")
        return self._pick(by_index, f"{self._float(depth)} > {self.random.uniform(-0.5, 0.5):.5f}")

    def _block(self, depth, together, in_loop):
        for _ in range(self.random.randint(1, 3)):
            self._statement(depth, together, in_loop)

    def _statement(self, depth, together, in_loop):
        self._budget -= 1
        kinds = [self._assignment] * 4
        if depth < 4 and self._budget > 0:
            kinds += [self._branch, self._loop]
        kinds += [self._exchange, self._collective] * together + [self._jump] * in_loop
        self._pick(*kinds)(depth, together, in_loop)

    def _assignment(self, depth, together, in_loop):
        variable, value = self._pick(*_VARIABLES), self._value()
        target = self._pick(
            *[variable] * 3,
            f"own[{self._index(4)}]",
            "state[g]",
            f"out[g][{self._index(WIDTH)}]",
        )
        text = self._pick(
            *[f"{target} {self._pick('=', '=', '+=', '*=')} {value}"] * 6,
            f"add(sums, {self._index(LENGTH)}, {value})",
            "own, other = other, own",
            "a, b, c = b, c, a",
        )
        self._line(depth, text)

    def _jump(self, depth, together, in_loop):
        self._line(depth, f"if {self._test(together)}: {self._pick('break', 'continue')}")

    def _branch(self, depth, together, in_loop):
        stays_together = together and self.random.random() < 0.4
        self._line(depth, f"if {self._test(stays_together)}:")
        may_jump = in_loop and stays_together == together
        self._block(depth + 1, stays_together, may_jump)
        if self.random.random() < 0.5:
            self._line(depth, "else:")
            self._block(depth + 1, stays_together, may_jump)

    def _loop(self, depth, together, in_loop):
        together = together and self.random.random() < 0.6
        counter, end = f"i{depth}", self._pick("3", "count", self._index(4, together))
        if self.random.random() < 0.25:
            self._line(depth, f"{counter} = {end}")
            self._line(depth, f"while {counter} > 0:")
            self._line(depth + 1, f"{counter} = {self._pick(f'{counter} - 1', f'{counter} // 2')}")
        else:
            bounds = self._pick(end, end, f"1, 2 * ({end}), 2", f"{end}, 0, -1")
            self._line(depth, f"for {counter} in range({bounds}):")
        self._counters.append(counter)
        self._block(depth + 1, together, True)
        self._counters.pop()

    def _exchange(self, depth, together, in_loop):
        variable, array = self._pick(*_VARIABLES), self._pick("first", "second")
        self._line(depth, f"{variable} = {self._value()}")
        self._line(depth, "«sync_threads()»")
        text = self._pick(
            f"{array}[t] = {variable}",
            f"{array}[(t + count) % T] *= {variable}",
            f"if {self._index(3)} == 0: {array}[T - 1 - t] = {variable}",
            f"add({array}, {self._index('T')}, {variable} / 8)",
            "first, second = second, first",
        )
        self._line(depth, text)
        self._line(depth, "«sync_threads()»")

    def _collective(self, depth, together, in_loop):
        names = ["warp.sum", "warp.max", "warp.scan", "block.sum", "block.min", "block.scan"]
        calls = [f"{name}({self._value()} + t / 64)" for name in names]
        if self.threads % 32 == 0:
            n = self._pick("1", "5", "count", self._index(32))
            calls += [
                f"warp.shuffle{x}({self._value()}, {n})" for x in ("", "_up", "_down", "_xor")
            ]
        self._line(depth, f"{self._pick(*_VARIABLES)} = sin(«{self._pick(*calls)}» / 2)")


class PlainWriter(Writer):
    """Stencils and long sums that write none of their inputs, where gradients take short cuts."""

    def _program(self):
        self._line(1, "a, b, c, d = f64(0.5), state[g], f64(0), f64(0)")
        for _ in range(self.random.randint(1, 3)):
            self._statement(1, together=False, in_loop=False)
        self._line(
            1,
            f"add(out[g], 0, c + d + {self._float()})"
            if self.random.random() < 0.5
            else f"out[g][0] = c + d + {self._float()}",
        )

    def _leaf(self):
        shift = self.random.randint(-2, 2)
        own = [f"table[(g + {shift}) % {LENGTH}]"] * 3 + ["state[g]"]
        common = [f"table[({i} + {shift}) % {LENGTH}]" for i in self._counters] * 4
        return self._pick("a", "b", *(common or own))

    def _statement(self, depth, together, in_loop):
        kind = self._pick("store", "store", "add", "return", "branch", "branch", "sum", "sum")
        if kind == "store":
            self._line(depth, f"out[g][{self.random.randint(1, WIDTH - 1)}] = {self._float()}")
        elif kind == "add":
            self._line(depth, f"add(sums, {self._index(LENGTH)}, {self._float()})")
        elif kind == "return":
            self._line(depth, f"if {self._test(False)}: return")
        elif kind == "branch" and depth < 3:
            for start in (f"if {self._test(self._pick(False, True))}:", "else:"):
                self._line(depth, start)
                self._statement(depth + 1, together, in_loop)
        else:
            self._sum(depth)

    def _sum(self, depth):
        bounds = self._pick("32", "70", "count * 17", "3, 100, 2", "40, count, -1")
        self._line(depth, f"for i in range({bounds}):")
        self._counters.append("i")
        if self.random.random() < 0.15:
            self._line(depth + 1, "if c > 0.3: break")
        for _ in range(self.random.randint(1, 2)):
            start = self._pick("", "", f"if {self._test(self._pick(False, True))}: ")
            update = self._pick("c +=", "c -=", "d +=", "d +=", "d = d / 2 +")
            self._line(depth + 1, f"{start}{update} {self._float()} / 32")
        self._counters.pop()
