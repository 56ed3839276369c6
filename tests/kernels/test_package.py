"""The package's names: in pickles, and whatever has been imported."""

import operator
import pickle
import pkgutil

import pytest
from support import run_python

import pyptx as px
from pyptx import kernels

FORMER_HOMES = {
    "_attention": "attention",
    "_conv": "conv2d",
    "_cumsum": "cumsum",
    "_elementwise": "add elementwise",
    "_histogram": "histogram",
    "_matmul": "gelu matmul",
    "_norms": "layer_norm layer_norm_backward rms_norm rms_norm_backward",
    "_pool": "avg_pool2d max_pool2d",
    "_random": "fill_integers fill_normal fill_uniform",
    "_reduce": "reduce",
    "_sgemm": "sgemm",
    "_softmax": "softmax softmax_backward",
    "_sort": "sort",
    "_sum": "sum",
    "_transpose": "transpose",
}


@pytest.mark.parametrize("module", FORMER_HOMES)
def test_functions_load_from_pickles_of_0_1_0(module):
    for name in FORMER_HOMES[module].split():
        assert pickle.loads(f"cpyptx.kernels.{module}\n{name}\n.".encode()) is getattr(
            kernels, name
        )


def test_an_elementwise_function_of_0_1_0_loads_before_anything_is_imported(cpu):
    data = (
        b"\x80\x02cpyptx.kernels._elementwise\nElementwise\n)\x81"  # a new instance
        b"}V__wrapped__\nc_operator\nneg\nsb."  # and its attributes
    )
    code = f"import pickle, numpy; print(pickle.loads({data!r})(numpy.arange(3)).numpy().tolist())"
    assert run_python("-c", code).stdout == "[0, -1, -2]\n"


def test_new_pickles_load(cpu):
    for name in kernels.__all__:
        assert pickle.loads(pickle.dumps(getattr(kernels, name))) is getattr(kernels, name)
    assert pickle.loads(pickle.dumps(px.elementwise(operator.neg)))(px.full(1, 2))[0] == -2


def test_no_module_can_hide_a_function():
    """Importing a module sets the attribute of that name on its package."""
    modules = {module.name for module in pkgutil.iter_modules(kernels.__path__)}
    assert modules and not modules & set(kernels.__all__)
    assert all(callable(getattr(kernels, name)) for name in kernels.__all__)
    assert (px.elementwise, px.reduce) == (kernels.elementwise, kernels.reduce)


def test_a_function_brings_only_what_it_needs():
    code = "import sys, pyptx; pyptx.elementwise; print(*sys.modules)"
    loaded = run_python("-c", code).stdout.split()
    assert "pyptx.kernels.algorithms" in loaded
    assert not {"pyptx.kernels.linalg", "pyptx.cuda", "pyptx.tile"} & set(loaded)
