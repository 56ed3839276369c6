"""Breaks programs at random, and compiles them. It has its own process, in case of an abort.

python mutations.py FOLDER FIRST LAST prints an outcome for each seed.
"""

import ast
import copy
import random
import runpy
import sys
import traceback
import warnings
from pathlib import Path

import pyptx as px
from pyptx.errors import InternalError

SAMPLES = [
    """
def main(a, b, n, x):
    tile, t = px.shared((4, 8), px.f32), px.thread_idx.x
    tile[t // 8, t % 8] = a[t] * x + math.sqrt(n)
    px.sync_threads()
    run = px.load(a, 4 * t, width=4, count=n - t, fill=0)
    for i, value in enumerate(run):
        px.atomic.add(b, (i, -1), px.i32(value) << 2, order="release")
    a[t::2].view(px.u32)[0] = px.warp.shuffle_xor(px.block.sum(t), 1) if n else len(b.T[1:])
""",
    """
def main(a, b, n, x):
    def step(p, k=2, *rest):
        return Point(p.x * k, p.y - 1) if k else step(p, k + n)
    p, items = Point(x, n), [k * 2.0 for k in range(3)]
    while p.y > 0 and not p.x in (1, 2):
        p = step(p)
        items[p.y % 3] += min(abs(p.x), 7, round(x))
        match p.y:
            case 1 | 2:
                continue
    assert sum(items) != 3, f"{p} {x:.2f}"
    print(items, divmod(n, 3), complex(x, 1) ** 2, sep="")
    a[:2] = p.x, px.bitcast(px.f16(x), px.i16)
""",
    """
def main(a, b, n, x):
    left, sums = px.tile.shared((2, 16, 32), px.bf16, 64), px.tile.zeros((16, 16))
    part = left[n].part((16, 16), 0, 1)
    part[n, 3] = px.random.Philox(n, 1).uniform(px.f32)
    px.cuda.mma(sums, px.cuda.ldmatrix(part, "a"), px.cuda.ldmatrix(part.T, "b"))
    barrier = px.cuda.mbarriers(2, 1)[0]
    barrier.arrive(16)
    px.cuda.tma_load(px.tile.shared((8, 8), px.i32), b, (0, n), barrier)
    px.cuda.named_barrier(1, 32)
    px.tile.store(b, (0, n), sums.map(lambda v, i, j: v + px.cuda.pack(px.f16, x, i).unpack()[0]))
""",
]
HEADER = """\
import dataclasses, math
import pyptx as px

@dataclasses.dataclass
class Point:
    x: px.f32
    y: int
"""
ODD = """None; -1; 0; 1 << 70; 1e999; 2j; 'a'; b''; (); (1, 2); []; {}; ...; True; px; px.f64;
px.u8; a; b; n; x; a[0]; b[n]; len; Point; main; (lambda: 0); px.thread_idx; range(n); [n, x];
px.bool(n); px.f8e4m3(x)"""


def mutate(tree, rng):
    slots = [
        (value, i) if isinstance(value, list) else (vars(node), name)
        for node in ast.walk(tree.body[0])
        for name, value in ast.iter_fields(node)
        for i in (range(len(value)) if isinstance(value, list) else [0])
    ]
    kind = rng.choice([ast.expr] * 8 + [ast.stmt, ast.operator, ast.keyword])
    slots = [(owner, key) for owner, key in slots if isinstance(owner[key], kind)]
    if not slots:
        return
    (owner, key), (source, other) = rng.choice(slots), rng.choice(slots)
    if isinstance(owner, list) and rng.random() < 0.15:
        del owner[key]
    elif kind is ast.expr and rng.random() < 0.6:
        owner[key] = ast.parse(rng.choice(ODD.split(";")).strip(), mode="eval").body
    else:
        owner[key] = copy.deepcopy(source[other])


def outcome(seed, folder):
    rng = random.Random(seed)
    tree = ast.parse(rng.choice(SAMPLES))
    for _ in range(rng.choice([1, 1, 2])):
        mutate(tree, rng)
    try:
        (path := Path(folder, f"mutant{seed}.py")).write_text(HEADER + ast.unparse(tree))
        function = runpy.run_path(path)["main"]
    except Exception:
        return "not Python"
    types = px.Array[px.f32, 1], px.Array[px.i32, 2], int, float
    try:
        px.kernel(function, check=seed % 4 == 0).compile(
            *types, arch=rng.choice(["sm_90"] * 3 + ["cpu"])
        )
    except InternalError as error:
        return f"FAULT {error.message[:200]!r}"
    except (px.CompileError, px.LaunchError) as error:
        return "refused" if error.line and error.hint else f"FAULT, no line or hint: {error}"
    except Exception as error:
        return f"FAULT {error!r} at {traceback.extract_tb(error.__traceback__)[-1]}"
    return "compiled"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for seed in range(int(sys.argv[2]), int(sys.argv[3])):
        print(seed, outcome(seed, sys.argv[1]), flush=True)
