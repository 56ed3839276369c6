"""Tuned kernels, written with nothing but the public API.

Each is an op. It takes any arrays that a launch does, and returns `out` if one is given. Otherwise
the result is a PyTorch or CuPy array if an input is one on a GPU, and else a px.Array; in code
that a framework traces, it is that framework's.
"""

import importlib
import sys
from typing import TYPE_CHECKING

# A module is imported at the first use of one of its names, so a program pays only for its own.
_MODULE_OF = {
    "cumsum": ".algorithms.cumsum",
    "Elementwise": ".algorithms.elementwise",
    "add": ".algorithms.elementwise",
    "elementwise": ".algorithms.elementwise",
    "histogram": ".algorithms.histogram",
    "fill_integers": ".algorithms.random_fills",
    "fill_normal": ".algorithms.random_fills",
    "fill_uniform": ".algorithms.random_fills",
    "reduce": ".algorithms.reduce",
    "sort": ".algorithms.sort",
    "sum": ".algorithms.sum",
    "attention": ".attend.attention",
    "conv2d": ".convolution.conv2d",
    "avg_pool2d": ".convolution.pooling",
    "max_pool2d": ".convolution.pooling",
    "gelu": ".linalg.activations",
    "matmul": ".linalg.matmul",
    "sgemm": ".linalg.sgemm",
    "transpose": ".linalg.transpose",
    "layer_norm": ".normalization.norms",
    "layer_norm_backward": ".normalization.norm_gradients",
    "rms_norm": ".normalization.norms",
    "rms_norm_backward": ".normalization.norm_gradients",
    "softmax": ".normalization.softmax",
    "softmax_backward": ".normalization.softmax",
}

if TYPE_CHECKING:
    from .algorithms.cumsum import cumsum
    from .algorithms.elementwise import add, elementwise
    from .algorithms.histogram import histogram
    from .algorithms.random_fills import fill_integers, fill_normal, fill_uniform
    from .algorithms.reduce import reduce
    from .algorithms.sort import sort
    from .algorithms.sum import sum
    from .attend.attention import attention
    from .convolution.conv2d import conv2d
    from .convolution.pooling import avg_pool2d, max_pool2d
    from .linalg.activations import gelu
    from .linalg.matmul import matmul
    from .linalg.sgemm import sgemm
    from .linalg.transpose import transpose
    from .normalization.norm_gradients import layer_norm_backward, rms_norm_backward
    from .normalization.norms import layer_norm, rms_norm
    from .normalization.softmax import softmax, softmax_backward
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(_MODULE_OF[name], __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


# Pickles from version 0.1.0 look for the names above in these modules, so each is this package.
_FORMER_MODULES = """
    _attention _conv _cumsum _elementwise _histogram _matmul _norms
    _pool _random _reduce _sgemm _softmax _sort _sum _transpose
""".split()
sys.modules.update({f"{__name__}.{name}": sys.modules[__name__] for name in _FORMER_MODULES})

__all__ = [
    "add",
    "attention",
    "avg_pool2d",
    "conv2d",
    "cumsum",
    "elementwise",
    "fill_integers",
    "fill_normal",
    "fill_uniform",
    "gelu",
    "histogram",
    "layer_norm",
    "layer_norm_backward",
    "matmul",
    "max_pool2d",
    "reduce",
    "rms_norm",
    "rms_norm_backward",
    "sgemm",
    "softmax",
    "softmax_backward",
    "sort",
    "sum",
    "transpose",
]
