"""Random kernels that read one number through a chain of captured objects.

The oracle is the number itself: whatever holds it, and however it was changed, the next launch must
store it.
"""

import random
from typing import NamedTuple

PRELUDE = """\
import argparse, array, collections, ctypes, dataclasses, decimal, enum, fractions, functools
import json, operator, os, pathlib, sys, threading, types, typing, weakref
import numpy as np, pyptx as px

FOLDER = pathlib.Path(__file__).parent

class Plain:
    def __init__(self, item): self.item = item
    def fetch(self): return self.item
    @property
    def wrapped(self): return [self.item]

class Slotted:
    __slots__ = ("item",)
    def __init__(self, item): self.item = item

class Inheriting(Plain):
    def fetch(self): return super().fetch()

class Dynamic:
    def __init__(self, item): self.store = collections.deque([item])
    def __getattr__(self, name):
        if name == "item": return self.store[0]
        raise AttributeError(name)

class Tagged(float): pass

@dataclasses.dataclass
class Record:
    item: object

def marked(thing, item):
    thing.item = item
    return thing

def proxy(item):
    return types.MappingProxyType(marked(Plain(0), {"k": item}).item)

def on_disk(name, item):
    (FOLDER / name).write_text(json.dumps({"k": item}))
    return FOLDER / name

def in_environment(name, item):
    os.environ[name] = str(item)
    return name

def imported(name, item):
    sys.modules[name] = marked(types.ModuleType(name), item)
    return name

def by_import(name): return __import__(name).item
def by_getattr(thing): return getattr(thing, "it" + "em")
def by_vars(thing): return vars(thing)["item"]
def take(thing): return thing.item
def pass_on(thing): return take(thing)

def from_file(path):
    with open(path) as file:
        return json.load(file)["k"]
"""


class Holder(NamedTuple):
    """Each is a template, of the item `{x}`, of the holder `{h}` and of a unique `{name}`."""

    make: str
    read: str
    change: str | None = None  # in place


HOLDERS = [
    Holder("[{x}]", "{h}[0]", "{h}[0] = {x}"),
    Holder("({x},)", "{h}[0]"),
    Holder("{{'k': {x}}}", "{h}['k']", "{h}['k'] = {x}"),
    Holder("{{'k': {x}}}", "{h}.get('k')", "{h}['k'] = {x}"),
    Holder("collections.deque([{x}])", "{h}[0]", "{h}[0] = {x}"),
    Holder("collections.OrderedDict(k={x})", "{h}['k']", "{h}['k'] = {x}"),
    Holder("collections.defaultdict(int, k={x})", "{h}['k']", "{h}['k'] = {x}"),
    Holder("collections.ChainMap({{'k': {x}}})", "{h}['k']", "{h}['k'] = {x}"),
    Holder("proxy({x})", "{h}['k']"),
    Holder("types.SimpleNamespace(item={x})", "{h}.item", "{h}.item = {x}"),
    Holder("argparse.Namespace(item={x})", "pass_on({h})", "{h}.item = {x}"),
    Holder("marked(threading.local(), {x})", "take({h})", "{h}.item = {x}"),
    Holder("Plain({x})", "{h}.fetch()", "{h}.item = {x}"),
    Holder("Plain({x})", "{h}.wrapped[0]", "{h}.item = {x}"),
    Holder("Plain({x})", "by_vars({h})", "{h}.item = {x}"),
    Holder("Inheriting({x})", "{h}.fetch()", "{h}.item = {x}"),
    Holder("Slotted({x})", "take({h})", "{h}.item = {x}"),
    Holder("Record({x})", "{h}.item", "{h}.item = {x}"),
    Holder("Dynamic({x})", "take({h})", "{h}.store[0] = {x}"),
    Holder("marked(Tagged(0), {x})", "take({h})", "{h}.item = {x}"),
    Holder("marked(lambda: 0, {x})", "take({h})", "{h}.item = {x}"),
    Holder("type('C', (), {{'item': {x}}})", "take({h})", "{h}.item = {x}"),
    Holder("marked(types.ModuleType('m'), {x})", "pass_on({h})", "{h}.item = {x}"),
    Holder("marked(types.ModuleType('m'), {x})", "by_getattr({h})", "{h}.item = {x}"),
    Holder("marked(types.ModuleType('m'), {x})", "getattr({h}, 'item')", "{h}.item = {x}"),
    Holder("imported('{name}', {x})", "by_import({h})", "sys.modules[{h}].item = {x}"),
    Holder("functools.partial(lambda k: k, k={x})", "{h}()", "{h}.keywords['k'] = {x}"),
    Holder("functools.cache(lambda k={x}: k)", "{h}()"),
    Holder("np.array([0, None, {x}], object)", "{h}.tolist()[2]", "{h}[2] = {x}"),
]
# These hold only numbers.
LEAVES = [
    Holder("{x}", "{h}"),
    Holder("decimal.Decimal({x})", "float({h})"),
    Holder("fractions.Fraction({x})", "float({h})"),
    Holder("enum.Enum('E', {{'A': {x}}}).A", "{h}.value"),
    Holder("bytearray([{x}])", "{h}[0]", "{h}[0] = {x}"),
    Holder("array.array('d', [{x}])", "{h}[0]", "{h}[0] = {x}"),
    Holder("memoryview(bytearray([{x}]))", "{h}[0]", "{h}[0] = {x}"),
    Holder("ctypes.c_int({x})", "{h}.value", "{h}.value = {x}"),
    Holder("np.full(2, {x})", "{h}[1]", "{h}[1] = {x}"),
    Holder("np.full(2, {x})", "{h}.max()", "{h}[:] = {x}"),
    Holder("np.full(1, {x}, [('a', 'f8')])[0]", "{h}['a']", "{h}['a'] = {x}"),
    Holder("np.polynomial.Polynomial([{x}])", "{h}(1.0)", "{h}.coef[0] = {x}"),
    Holder("px.random.Xoroshiro({x}, 1)", "{h}.s0", "{h}.s0 = {x}"),
    Holder("px.full(1, {x})", "{h}.item()", "{h}[0] = {x}"),
    Holder("in_environment('{name}', {x})", "int(os.getenv({h}))", "in_environment({h}, {x})"),
    Holder("in_environment('{name}', {x})", "int(os.environ[{h}])", "in_environment({h}, {x})"),
    Holder("on_disk('{name}', {x})", "from_file({h})", "on_disk('{name}', {x})"),
    Holder("on_disk('{name}', {x})", "json.loads({h}.read_text())['k']", "on_disk('{name}', {x})"),
]


def case(seed):
    """Defines `kernel{seed}`, and `change{seed}(n)`, which makes it store `n`."""
    rng = random.Random(seed)
    chain = [HOLDERS[seed % len(HOLDERS)], *rng.choices(HOLDERS, k=rng.randrange(2))]
    chain = [*chain[: rng.choice([0, 1, 1, 2, 2])], LEAVES[seed % len(LEAVES)]]

    def made(level, number):
        if level == len(chain):
            return number
        return chain[level].make.format(x=made(level + 1, number), name=f"case{seed}_{level}")

    paths = [f"ROOT{seed}"]
    for holder in chain:
        paths.append(holder.read.format(h=paths[-1]))
    changes = [f"global ROOT{seed}; ROOT{seed} = {made(0, 'n')}"]
    for level, holder in enumerate(chain):
        if holder.change:
            names = {"h": paths[level], "x": made(level + 1, "n"), "name": f"case{seed}_{level}"}
            changes.append(holder.change.format(**names))
    return f"""
ROOT{seed} = {made(0, "FIRST")}
def change{seed}(n):
    {rng.choice(changes[1:] * 3 + changes[:1])}
@px.kernel
def kernel{seed}(out):
    out[0] = px.static({paths[-1]})
@px.kernel
def bare{seed}(out):
    out[0] = {paths[-1]}
"""


def program(seeds):
    """A script that takes the numbers to hold in turn, and prints what was stored as JSON."""
    return f"""{PRELUDE}
FIRST, *LATER = map(int, sys.argv[1:])
{"".join(map(case, seeds))}
def stored(kernel):
    out = px.zeros(1)
    try:
        for _ in range(1 if px.Device().kind == "cpu" else 20):  # a GPU then launches natively
            kernel[1, 1](out)
    except px.CompileError:
        return "refused"
    return out[0]

results = {{}}
for seed in {list(seeds)}:
    kernels = globals()[f"kernel{{seed}}"], globals()[f"bare{{seed}}"]
    results[seed] = [list(map(stored, kernels))]
    for n in LATER:
        globals()[f"change{{seed}}"](n)
        results[seed].append(list(map(stored, kernels)))
print(json.dumps(results))
"""
