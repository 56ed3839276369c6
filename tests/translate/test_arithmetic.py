"""Random statements on numbers of every type mean what they do to g++. FUZZ_SEEDS runs more."""

import os
import random
import runpy

import numpy as np
import pytest

from pyptx.translate.module import translate

from .host import build, needs_compiler

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:3").split(":")))
TYPES = "bool,char,unsigned char,short,unsigned short,int,int,unsigned,unsigned,long,unsigned long"
INTEGERS = TYPES.split(",")
LITERALS = "0 1 3 7 -2 200 70000 5u 0xffffffffu 2654435761u 9l 3000000000 11ul 'a' SMALL HUGE_ RED"
KERNELS, THREADS = 12, 64
# A thread that does something undefined says so, and is not compared.
HANDLERS = (
    "add_overflow sub_overflow mul_overflow negate_overflow divrem_overflow float_cast_overflow"
)
CHECKS = "-fsanitize=signed-integer-overflow,float-cast-overflow"
HEADER = "#define SMALL (2 * 3)\n#define HUGE_ 4000000000u\nenum { RED = 5 };\n"


class Writer:
    def __init__(self, seed):
        self.rng, self.variables = random.Random(seed), {}

    def number(self, depth):
        rng, inner = self.rng, lambda: self.number(depth - 1)
        if depth <= 0 or rng.random() < 0.15:
            return rng.choice([*self.variables] * 5 + ["threadIdx.x"] * 4 + LITERALS.split())
        pick, cast = rng.choice, rng.choice(["float", "double"])
        real = f"({cast}){inner()} {pick('+*/')} {pick(['0.3f', '0.3', '7'])}"
        return pick(
            [f"({inner()} {pick('+ - * + - & | ^ < >= == && ||'.split())} {inner()})"] * 6
            + [
                f"({inner()} {pick('/%')} {pick(['3', '-4', '8u', f'(({inner()} | 2) & ~1)'])})",
                f"({inner()} {pick(['<<', '>>'])} {pick(['1', '13', '31', f'({inner()} & 31)'])})",
                f"({pick('-~!')} {inner()})",
                f"(({pick(INTEGERS)}){inner()})",
                f"({inner()} ? {inner()} : {inner()})",
                pick([f"((long)({real}))", f"({real} > {inner()})"]),
            ]
        )

    def statement(self, number):
        rng, targets = self.rng, [x for x in self.variables if x[0] == "v"]
        if not targets or rng.random() < 0.4:
            text = f"{(type := rng.choice(INTEGERS))} v{number} = {self.number(3)};"
            self.variables[f"v{number}"] = type
            return text
        target = rng.choice(targets)
        step = "" if self.variables[target] == "bool" else rng.choice(["++", "--"])
        change = f"{target} {rng.choice(['', *'+-*&|^'])}= {self.number(2)};"
        type, count = rng.choice(INTEGERS[5:]), f"{self.number(1)} & 3"
        return rng.choice(
            [
                change,
                f"if ({self.number(2)}) {change}",
                f"for ({type} i = {count}; i {rng.choice(['<', '<='])} ({count}) + 1; i++) "
                f"{{ {change} out[9] += i; }}",
                f"for ({type} i = ({count}) + 1; i > 0; --i) out[9] = out[9] % 9 + (i - 2) / 2;",
                f"out[8] = {rng.choice([target + step, step + target])};",
                f"{target} {rng.choice('/%')}= {rng.choice(['3', '-5', '6u'])};",
            ]
        )

    def kernel(self, name):
        self.variables = {f"p{i}": self.rng.choice(INTEGERS) for i in range(4)}
        lines = [
            f"{x} {name} = in[threadIdx.x * 4 + {name[1]}];" for name, x in self.variables.items()
        ]
        lines += [self.statement(i) for i in range(7)]
        lines += [f"out[{name[1]}] = {name};" for name in self.variables if name[0] == "v"]
        body = "\n    ".join(["out += 10 * threadIdx.x;", *lines])
        return f"__global__ void {name}(const long *in, long *out) {{\n    {body}\n}}\n"


@needs_compiler
@pytest.mark.parametrize("seed", SEEDS)
def test_file(cpu, seed, tmp_path):
    writer, names = Writer(seed), [f"k{i}" for i in range(KERNELS)]
    kernels = list(map(writer.kernel, names))
    (tmp_path / "random.cu").write_text(code := HEADER + "".join(kernels))
    result = translate(str(tmp_path / "random.cu"))
    assert not result.refusals
    (tmp_path / "translated.py").write_text(result.text)
    module = runpy.run_path(tmp_path / "translated.py")
    code += "static bool *undefined; void watch(bool *flags) { undefined = flags; }\n" + "".join(
        f'extern "C" void __ubsan_handle_{x}() {{ undefined[me] = true; }}\n'
        for x in HANDLERS.split()
    )
    run, rng, compared = (
        build(tmp_path, code, [*names, "watch"], CHECKS),
        np.random.default_rng(seed),
        0,
    )
    for i, name in enumerate(names):
        inputs = rng.integers(-(2**63), 2**63 - 1, 4 * THREADS) >> rng.choice(
            [0, 31, 48, 56, 61], 4 * THREADS
        )
        (ours, theirs), is_undefined = np.zeros((2, THREADS, 10), np.int64), np.zeros(THREADS, bool)
        run(KERNELS, (1, 1), (1, 1), is_undefined)
        run(i, (1, 1), (THREADS, 1), inputs, theirs)
        module[name][1, THREADS](inputs, ours.reshape(-1))
        wrong = np.argwhere((ours != theirs) & ~is_undefined[:, None])
        assert not len(wrong), (name, wrong[0], inputs[4 * wrong[0, 0] :][:4], kernels[i])
        compared += (~is_undefined).sum()
    assert compared > KERNELS * THREADS // 3
