"""Random functions of two integers that use classes, enums, iterators and generators.

Each is valid Python, so CPython is the oracle. A kernel may refuse one, but must not differ.
"""

import random

PRELUDE = """\
import enum, functools, itertools
from dataclasses import dataclass, field
from typing import NamedTuple

def counted(n, step):
    total = 0
    for i in range(n):
        total += step
        if total % 5 == 4:
            continue
        yield total
        if total > 30:
            return

def twice(items):
    for item in items:
        yield item
        yield from (item + 1, item * 2)

def total(items):
    result = 0
    for item in items:
        result = result * 3 % 1009 + item
    return result
"""
ORDERS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "or": "|", "and": "&"}
ENUMS = {
    "enum.Enum": [0, 1, 2],
    "enum.IntEnum": [0, 1, 2],
    "enum.Flag": [1, 2, 4],
    "enum.IntFlag": [1, 2, 4],
    "str, enum.Enum": ["'a'", "''", "'c'"],
    "float, enum.Enum": [0.0, 0.5, 2.0],
}


def methods(rng, key, other_key):
    """Operators with arbitrary answers, so that a kernel that picks the wrong one differs."""
    lines = []
    for name in rng.sample(list(ORDERS), rng.choice([0, 0, 1, 2, 3])):
        answer = f"({key} * {rng.randint(1, 3)} + {other_key}) % 3 == {rng.randrange(3)}"
        lines.append(
            f"def __{name}__(self, other): return {rng.choice([answer] * 4 + ['NotImplemented'])}"
        )
    for name in rng.sample([*ARITHMETIC, *(f"r{x}" for x in ARITHMETIC)], rng.choice([0, 1, 4])):
        lines.append(
            f"def __{name}__(self, other): return {key} * {rng.randint(2, 99)} + {other_key}"
        )
    for name in rng.sample(["neg", "invert", "abs"], rng.choice([0, 0, 1])):
        lines.append(f"def __{name}__(self): return {key} + {rng.randint(10, 99)}")
    if rng.random() < 0.2:
        lines.append(f"def __bool__(self): return {key} % 2 == 0")
    return lines


def indented(header, lines):
    return "\n".join([header, *(f"    {line}" for line in lines or ["pass"])])


def operation(rng, left, right):
    symbol = rng.choice([*ORDERS.values(), "==", "!=", *ARITHMETIC.values()])
    return rng.choice(
        [
            *[f"{left} {symbol} {right}"] * 6,
            f"({left}, 1) {rng.choice(list(ORDERS.values()))} ({right}, 2)",
            f"{left} in ({right}, {rng.choice([left, right])})",
            f"{rng.choice(['-', '~', 'not ', 'abs'])}({left})",
        ]
    )


def structs(rng):
    def own():
        return methods(rng, "self.x", "other.y")

    def decorator():
        return f"@dataclass({rng.choice(['', '', 'eq=False', 'order=True', 'frozen=False'])})"

    if rng.random() < 0.3:
        base = indented("class A(NamedTuple):", ["x: int", "y: int", *own()])
        derived = indented("class B(A):", own())
    else:
        second = rng.choice(["y: int", "y: int = field(compare=False)"])
        ordering = rng.choice(["", "", "@functools.total_ordering\n"])
        base = indented(f"{ordering}{decorator()}\nclass A:", ["x: int", second, *own()])
        derived = indented(rng.choice(["", decorator() + "\n"]) + "class B(A):", own())
    setup = ["p, q, r = A(a, b), A(b % 2, b), B(a, 1)", "s = B(b, a)"]
    return (
        f"{base}\n{derived}",
        setup,
        [operation(rng, *rng.choices("pqrs", k=2)) for _ in range(12)],
    )


def enums(rng):
    base, values = rng.choice(list(ENUMS.items()))
    own = [] if base.startswith("str") else methods(rng, "int(self.value)", "1")
    members = [f"{name} = {value}" for name, value in zip("XYZ", values, strict=True)]
    extra = ["def __init__(self, _): self.size = next(SIZES)"]
    definition = "SIZES = itertools.count(3)\n" + indented(
        f"class E({base}):", [*members, *extra, *own]
    )
    setup = ["p = E.X if a > 1 else E.Y if a else E.Z", "q = (E.X, E.Y, E.Z)[b % 3]"]
    operands = ["p", "p", "q", "q", "E.X", "E.Y", "a", "2", str(values[0])]
    found = [operation(rng, rng.choice("pq"), rng.choice(operands)) for _ in range(8)]
    found += [operation(rng, rng.choice(operands), rng.choice("pq")) for _ in range(4)]
    return definition, setup, [*found, "p.size", "p is q"]


def iterable(rng, depth=2):
    if depth == 0:
        return rng.choice(["(a, b, 7)", "[b, 2]", "range(a)", "range(3)", "counted(a + 3, b)"])
    inner, other = iterable(rng, depth - 1), iterable(rng, 0)
    return rng.choice(
        [
            inner,
            f"iter({inner})",
            f"twice({inner})",
            f"map(lambda v: v + a, {inner})",
            f"map(sum, enumerate({inner}, b))",
            f"map(sum, zip({inner}, {other}))",
            f"map(sum, itertools.product({rng.choice(['range(b)', '(1, 2)'])}, range(a)))",
            "reversed((a, 5, b))",
        ]
    )


def iterators(rng):
    def use(name):
        stop = rng.randint(0, 12)
        return rng.choice(
            [
                [f"out = out * 7 % 1009 + total({name})"],
                [f"out += sum({name})"],
                [f"out += max({name}, default=-1)"],
                [f"out += {stop} in {name}"],
                [f"out += sum(v * v for v in {name} if v != b)"],
                [
                    f"for v in {name}:",
                    f"    if v > {stop}:",
                    "        break",
                    "    out += v / 2",
                    "else:",
                    "    out -= 1",
                ],
                [
                    f"for v in {name}:",
                    "    if v % 2:",
                    "        continue",
                    "    best = v if best is None or v < best else best",
                ],
                [f"for v in {name}:", f"    if v == {stop}:", "        return out + 0.25"],
                [f"if a > b: out += total({name})", f"else: out -= total({name})"],
                [f"for _ in range(a): out += total({name})"],
            ]
        )

    setup = ["out, best = 0, None", f"items = {iterable(rng)}"]
    for _ in range(rng.choice([1, 2, 3])):
        setup += use("items" if rng.random() < 0.4 else iterable(rng))
    return "", setup, ["out + (0 if best is None else best)"]


def generate(seed):
    """The text of a module, and the names of its functions. Some of those raise in Python."""
    rng = random.Random(seed)
    definitions, setup, results = (structs, enums, iterators)[seed % 3](rng)
    functions = [
        indented(f"def f{i}(a, b):", [*setup, f"return float({result})"])
        for i, result in enumerate(results)
    ]
    return "\n".join([PRELUDE, definitions, *functions, ""]), [f"f{i}" for i in range(len(results))]
