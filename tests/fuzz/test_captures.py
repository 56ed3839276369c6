"""No change to a captured object is missed, between launches or between processes."""

import json
import os

import pytest
from support import run_python

from .captures import HOLDERS, LEAVES, case, program

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:60").split(":")))


@pytest.mark.not_on_webgpu("a kernel's captures are the same on every device")
def test_every_change_reaches_the_next_launch(device, tmp_path):
    assert len(SEEDS) >= max(len(HOLDERS), len(LEAVES)), "each holder gets a turn"
    (tmp_path / "main.py").write_text(program(SEEDS))
    for numbers in ([1, 2, 1], [3], [2, 3]):
        done = run_python(
            "main.py", *numbers, cwd=tmp_path, PYPTX_CACHE_DIR=str(tmp_path / "cache")
        )
        for seed, rows in json.loads(done.stdout).items():
            under_static, bare = zip(*rows, strict=True)
            assert list(under_static) == numbers, case(int(seed))
            assert list(bare) in (numbers, ["refused"] * len(numbers)), case(int(seed))
