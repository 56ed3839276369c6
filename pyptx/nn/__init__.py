"""The layers of a transformer, as ops with gradients. They call no vendor's library.

Where `torch.nn.functional` has a function, this has its name, arguments and meaning. Each takes the
arrays of any framework, and gives that framework's.
"""

from pyptx.nn.activations import gelu, silu, softmax, swiglu
from pyptx.nn.attend.attention import attention, scaled_dot_product_attention, self_attention
from pyptx.nn.attend.decoding import paged_attention
from pyptx.nn.embeddings import embedding
from pyptx.nn.grouped import grouped_linear
from pyptx.nn.losses import cross_entropy, linear_cross_entropy
from pyptx.nn.norms import layer_norm, rms_norm
from pyptx.nn.optimizer import adamw
from pyptx.nn.products import linear
from pyptx.nn.quantized import Quantized, dequantize, quantize, quantized_linear
from pyptx.nn.rotary import rope

__all__ = [
    "Quantized",
    "adamw",
    "attention",
    "cross_entropy",
    "dequantize",
    "embedding",
    "gelu",
    "grouped_linear",
    "layer_norm",
    "linear",
    "linear_cross_entropy",
    "paged_attention",
    "quantize",
    "quantized_linear",
    "rms_norm",
    "rope",
    "scaled_dot_product_attention",
    "self_attention",
    "silu",
    "softmax",
    "swiglu",
]
