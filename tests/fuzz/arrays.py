"""Random programs of tiles or small arrays. One text runs in a kernel and in NumPy.

Values are integers that every type in use holds, so any order of summing gives the same result.
"""

import math
import random

VARIABLES = 3
COMMON = """
import numpy as np
import pyptx as px
from pyptx import tile

def wrap(x):
    return ((x.astype(np.int32) & 7) - 3).astype(np.float32)
"""
PRELUDES = {
    "tiles": """
from pyptx.tile import arange, atomic_add, load, store

def product(a, b, dtype):
    return (a.astype(dtype) @ b.astype(dtype)).astype(np.float32)
""",
    "small": """
from numpy import arange

def load(array, corner, shape):
    return np.array(array[tuple([slice(i, i + n) for i, n in zip(corner, shape)])])

def store(array, corner, value):
    array[tuple([slice(i, i + n) for i, n in zip(corner, value.shape)])] = value

def atomic_add(array, corner, value):
    store(array, corner, load(array, corner, value.shape) + value)

def product(a, b, dtype):
    return a.astype(np.float32) @ b.astype(np.float32)
""",
    "numpy": """
from numpy import arange

def overlap(array, corner, shape):
    places = np.indices(shape) + np.reshape(corner, (-1,) + (1,) * len(shape))
    inside = np.all([(x >= 0) & (x < n) for x, n in zip(places, array.shape)], axis=0)
    return tuple(places[:, inside]), inside

def load(array, corner, shape):
    (places, inside), value = overlap(array, corner, shape), np.zeros(shape, array.dtype)
    value[inside] = array[places]
    return value

def store(array, corner, value):
    places, inside = overlap(array, corner, value.shape)
    array[places] = value[inside]

def atomic_add(array, corner, value):
    store(array, corner, load(array, corner, value.shape) + value)

def product(a, b, dtype):
    return a.astype(np.float32) @ b.astype(np.float32)
""",
}


class Writer:
    """`wide` is an f32 input, `narrow` one of any type; `board` is read and written."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.kind = "small" if seed % 3 == 0 else "tiles"
        self.threads = 1 if self.kind == "small" else 32 * rng.choice([*range(1, 33), *[4, 8] * 12])
        self.sides, self.most = [1, 2, 3, 4], 36
        if self.kind == "tiles":
            ragged = [1, 2, 3, 7, 8, 12, 16, 24, 33, 40, 64, 80, 96, 192]
            self.sides = rng.choice([ragged, [16, 32, 64, 64, 128]])
            self.most = max(512, min(16 * self.threads, 4096))
        self.shapes = {f"v{i}": self.shape() for i in range(VARIABLES)}
        self.defined, self.counters = [], []

    def shape(self):
        rank = self.rng.choice([1, 2, 2, 2, 2, 3])
        while math.prod(shape := tuple(self.rng.choices([*self.sides, 2], k=rank))) > self.most:
            pass
        return shape

    def side(self, *others):
        fitting = [x for x in self.sides if x * max(others) <= self.most]
        return self.rng.choice(fitting or [1])

    def window(self, array, shape):
        """An array of the shape's rank, and a corner in it."""
        rng, corner = self.rng, []
        for length in shape:
            starts = [0, 1, 2] if self.kind == "small" else [0, 0, 0, 16, 32, 8, 5, -3, -16]
            steps = [f" + {x} * {1 if self.kind == 'small' else length}" for x in self.counters]
            corner.append(f"{rng.choice(starts)}{rng.choice([*steps, *steps, ''])}")
        leading = [rng.choice(["0", "1", *(f"{x} % 2" for x in self.counters)]) for _ in "ab"]
        index = f"[{', '.join(leading[: 3 - len(shape)])}]" if len(shape) < 3 else ""
        return f"{array}{index}, ({', '.join(corner)},)"

    def leaf(self, shape):
        alike = [f"wrap({x})" for x in self.defined if self.shapes[x] == shape]
        array = self.rng.choice(["wide", "narrow", "board"])
        loaded = f"load({self.window(array, shape)}, {shape})"
        loaded = f"wrap({loaded})" if array == "board" else f"{loaded}.astype(np.float32)"
        return self.rng.choice([*alike, *alike, loaded])

    def factor(self, shape, depth):
        if self.rng.random() < 0.3:
            return self.value(shape, depth)
        if self.rng.random() < 0.3:
            return f"load({self.window('narrow', shape)}, {shape[::-1]}).T"
        return f"load({self.window('narrow', shape)}, {shape})"

    def product(self, shape, depth):
        (m, n), k = shape, self.side(*shape)
        factors = self.factor((m, k), depth), self.factor((k, n), depth)
        return f"product({', '.join(factors)}, narrow.dtype)"

    def broadcast(self, shape, depth):
        rng, axis = self.rng, self.rng.randrange(len(shape))
        smaller = tuple(rng.choice([1, n]) for n in shape[rng.randrange(len(shape)) :])
        if rng.random() < 0.2:
            return f"(arange({shape[axis]})[:{', None' * (len(shape) - 1 - axis)}] % 5)"
        if rng.random() < 0.25:
            return f"(int({self.value(self.shape(), depth)}.{rng.choice(['sum', 'argmax'])}()) & 3)"
        return self.value(smaller, depth)

    def value(self, shape, depth):
        """Its elements are f32, from -4 to 4."""
        rng, rank, depth = self.rng, len(shape), depth - 1
        how = rng.choice(["arithmetic", "where", "reduce", "scan", "view", "product"])
        axis = rng.randrange(rank)
        if depth < 0:
            return self.leaf(shape)
        if how == "product" and rank == 2:
            return f"wrap({self.product(shape, depth)})"
        if how == "reduce" and rank < 3:
            axis = rng.randrange(rank + 1)
            larger = (*shape[:axis], self.side(math.prod(shape)), *shape[axis:])
            name = rng.choice(["sum", "sum", "max", "min", "argmax", "argmin"])
            return f"wrap({self.value(larger, depth)}.{name}({axis}))"
        if how == "scan":
            return f"wrap({self.value(shape, depth)}.cumsum({axis}))"
        if how == "view":
            return self.view(shape, axis, depth)
        a, b = self.value(shape, depth), self.broadcast(shape, depth)
        if how == "where":
            return f"np.where({a} > {b}, {self.leaf(shape)}, np.float32({rng.randrange(-4, 5)}))"
        return f"wrap({a} {rng.choice('+-*')} {b})"

    def view(self, shape, axis, depth):
        how = self.rng.choice(["transpose", "reshape", "::-1", "1:", ":-2"])
        if how == "transpose":
            return f"{self.value(shape[::-1], depth)}.T"
        if how == "reshape":
            return f"{self.value(shape[::-1], depth)}.reshape{shape}"
        extra = {"::-1": 0, "1:": 1, ":-2": 2}[how]
        larger = tuple(n + extra if i == axis else n for i, n in enumerate(shape))
        return f"{self.value(larger, depth)}[{':, ' * axis}{how}]"

    def statement(self, nesting):
        rng, name = self.rng, self.rng.choice(self.defined)
        shape, how = self.shapes[name], rng.choice(["for", "for", "if", "=", "+=", "+=", "write"])
        if how == "for" and nesting:
            self.counters.append(counter := f"i{len(self.counters)}")
            body = self.block(nesting - 1)
            self.counters.pop()
            turns = rng.choice(["n", "n", "2", "n - 1, -1, -1", "1, n, 2"])
            return [f"for {counter} in range({turns}):", *body]
        if how == "if" and nesting:
            test = rng.choice(["n > 2", f"{self.leaf(shape)}.sum() > 0", *self.counters])
            return [f"if {test}:", *self.block(nesting - 1), "else:", *self.block(0)]
        if how == "write":
            action = rng.choice(["store", "store", "atomic_add"])
            return [f"{action}({self.window('board', shape)}, {self.value(shape, 1)})"]
        if how == "=":
            return [f"{name} = {self.value(shape, 2)} + 1"]
        is_product = len(shape) == 2 and rng.random() < 0.7
        return [f"{name} += {self.product(shape, 1) if is_product else self.value(shape, 2)}"]

    def block(self, nesting):
        count = self.rng.choice([1, 1, 2])
        return [f"    {line}" for _ in range(count) for line in self.statement(nesting)]

    def program(self):
        lines = ["def program(wide, narrow, board, out, n):"]
        for name, shape in self.shapes.items():
            lines.append(f"    {name} = {self.leaf(shape)} + 1")
            self.defined.append(name)
        lines += self.block(2) + self.block(1)
        for i, name in enumerate(self.shapes):
            lines.append(f"    store(out[{i}], (0,), {name}.reshape(-1))")
        return "\n".join(lines) + "\n"
