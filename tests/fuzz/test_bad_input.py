"""Whatever is fed to the compiler or to a reader ends in a result or a px.Error."""

import random
import re
import runpy
from pathlib import Path

import numpy as np
from support import run_python

import pyptx as px
from pyptx.ir.reader import from_text
from pyptx.ir.text import to_text
from pyptx.runtime.jit import cache
from pyptx.runtime.support import store

from .mutations import HEADER, SAMPLES


def test_mutated_source(cpu, tmp_path):
    shown = run_python(Path(__file__).with_name("mutations.py"), tmp_path, 0, 120).stdout
    assert re.findall(".*FAULT.*", shown) == []
    assert shown.count("compiled") > 10 < shown.count("refused")


def test_ir_text_reads_back_and_survives_damage(tmp_path):
    rng, refused = random.Random(0), 0
    for number, sample in enumerate(SAMPLES):
        (path := tmp_path / f"sample{number}.py").write_text(HEADER + sample)
        kernel = px.kernel(runpy.run_path(path)["main"])
        text = kernel.compile(px.Array[px.f32, 1], px.Array[px.i32, 2], int, float, arch="sm_90").ir
        assert to_text(from_text(text)) == text
        words = re.split(r"( |\n)", text)
        for _ in range(40):
            changed = list(words)
            changed[rng.randrange(len(words))] = rng.choice([*words[:400], "", "(", "^9", "1e999"])
            try:
                again = to_text(from_text("".join(changed)))
            except px.CompileError:
                refused += 1
            else:
                assert to_text(from_text(again)) == again
    assert refused > 60


def test_a_damaged_cache_entry_is_a_miss(cpu, tmp_path, monkeypatch):
    def double(a):
        a[0] *= 2

    monkeypatch.setenv("PYPTX_CACHE_DIR", str(tmp_path))
    rng = random.Random(0)
    for attempt in range(40):
        cache._groups.clear()
        px.kernel(double)[1, 1](a := np.full(1, attempt))
        assert a[0] == 2 * attempt
        (path,) = (Path(x[2]) for x in store.entries(store.folder()))
        data, at = path.read_bytes(), rng.randrange(path.stat().st_size)
        flipped = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        path.write_bytes(
            rng.choice([data[:at], flipped, data + b"\0", data[at:] + data[:at] + b"x"])
        )
