"""An op as a node of an ONNX model. It has run only with ONNX Runtime on the CPU.

onnxruntime-extensions calls Python with NumPy arrays, so the node's data goes through the host.

Needs: onnx, onnxruntime, onnxruntime_extensions.
"""

import numpy as np
import onnx.parser  # pyright: ignore
import onnxruntime  # pyright: ignore
from onnxruntime_extensions import PyOp, get_library_path, onnx_op  # pyright: ignore

import pyptx as px


@px.kernel
def differences_kernel(x, out):
    if (i := px.global_idx.x) < len(out):
        out[i] = x[i + 1] - x[i]


@px.op
def differences(x):
    out = px.empty(len(x) - 1, x.dtype)
    differences_kernel.over(len(out))(x, out)
    return out


@onnx_op(op_type="Differences", inputs=[PyOp.dt_float], outputs=[PyOp.dt_float])
def node(x):
    return differences(x)


model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17, "ai.onnx.contrib" : 1]>
    steps (float[n] x) => (float[m] y) {
        squares = Mul(x, x)
        y = ai.onnx.contrib.Differences(squares)
    }""")
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(get_library_path())
runner = onnxruntime.InferenceSession(model.SerializeToString(), options)

x = onnxruntime.OrtValue.ortvalue_from_numpy(np.arange(6, dtype="f4"))
(y,) = runner.run_with_ort_values(["y"], {"x": x})
assert y.numpy().tolist() == [1, 3, 5, 7, 9]

# A value of ONNX Runtime's is an argument as it is, with no copy.
assert differences(y).numpy().tolist() == [2] * 4
differences_kernel[1, 32](x, y)
assert y.numpy().tolist() == [1] * 5
print("the model and its values work with pyptx")
