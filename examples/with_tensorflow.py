"""An op and its gradient inside `tf.function`. It has run only with TensorFlow on the CPU.

Needs: tensorflow.
"""

import math

import numpy as np
import tensorflow as tf  # pyright: ignore

import pyptx as px


@px.kernel
def softplus_kernel(x, slope, out):
    """With a `slope`, it gives the gradient."""
    if (i := px.global_idx.x) < len(x):
        if slope is None:
            out[i] = max(x[i], 0) + math.log1p(math.exp(-abs(x[i])))
        else:
            out[i] = slope[i] / (1 + math.exp(-x[i]))


@px.op
def softplus_op(x, slope=None):
    out = px.empty_like(x)
    softplus_kernel.over(len(x))(x, slope, out)
    return out


def eagerly(*tensors):
    """The op takes TensorFlow's tensors as they are, and its px.Array goes back through DLPack."""
    with px.Device("cuda" if "GPU" in tensors[0].device else "cpu"):
        result = softplus_op(*tensors)
    px.synchronize()  # TensorFlow does not wait for another library's stream
    return tf.experimental.dlpack.from_dlpack(result.__dlpack__())


def as_node(*tensors):
    return tf.ensure_shape(tf.py_function(eagerly, tensors, tensors[0].dtype), tensors[0].shape)


@tf.custom_gradient
def softplus(x):
    return as_node(x), lambda slope: as_node(x, slope)


def loss_and_gradient(activation):
    @tf.function
    def compute(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(activation(2 * x) ** 2)
        return loss, tape.gradient(loss, x)

    return compute(tf.linspace(-3.0, 3.0, 1000))


for pair in zip(loss_and_gradient(softplus), loss_and_gradient(tf.nn.softplus), strict=True):
    np.testing.assert_allclose(*pair, rtol=1e-4)
print("the loss and its gradient agree with tf.nn.softplus")
