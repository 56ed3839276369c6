"""Random uses of classes, enums and iterators are right or refused. FUZZ_SEEDS runs more."""

import itertools
import os
import runpy

import numpy as np
import pytest
from support import apply

import pyptx as px

from .objects import generate

SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:16").split(":")))
PAIRS = list(itertools.product(range(4), range(3)))


def valid_functions(seed, folder):
    source, names = generate(seed)
    (path := folder / f"objects{seed}.py").write_text(source)
    try:
        module = runpy.run_path(str(path))
    except (TypeError, ValueError):  # as for `order=True` beside a written `__lt__`
        return
    for name in names:
        try:
            yield module[name], [module[name](*pair) for pair in PAIRS], source
        except (TypeError, ValueError, AttributeError):
            continue


def on_integers(function):
    return lambda a, b: function(int(a), int(b))


@pytest.mark.webgpu_needs("f64")
@pytest.mark.filterwarnings("ignore:kernel `_each` has been recompiled")
@pytest.mark.thorough("webgpu")
def test_objects_act_as_in_python(device, tmp_path):
    accepted = refused = 0
    for seed in SEEDS:
        for function, wanted, source in valid_functions(seed, tmp_path):
            try:
                found = apply(on_integers(function), px.f64, *np.array(PAIRS).T)
            except px.CompileError as error:
                assert type(error) is px.CompileError, (seed, source)
                refused += 1
                continue
            assert found.tolist() == wanted, (seed, function.__name__, source)
            accepted += 1
    assert accepted > 4 * refused
