"""GPT-2 inference on pyptx.kernels: f16 factors, f32 sums, and a cache of keys and values.

    python examples/gpt2.py
    python examples/gpt2.py --model openai-community/gpt2 --prompt "The capital of France is"

The first makes a small random model, and checks its logits against NumPy. The second needs
`transformers` and PyTorch; it takes a model's name or folder, and checks against that library.

Needs: tensor cores.
"""

import argparse

import numpy as np

import pyptx as px
from pyptx import kernels

HEAD = 64


@px.kernel
def embed(tokens, words, places, start, x):
    i, j = px.global_idx.y, px.global_idx.x
    if i < x.shape[0] and j < x.shape[1]:
        x[i, j] = px.f32(words[tokens[i], j]) + places[start + i, j]


def add_bias(total, index, bias):
    return total + bias[index[-1]]


def activate(total, index, bias):
    return kernels.gelu(add_bias(total, index, bias))


def add_to_stream(total, index, bias, stream):
    return add_bias(total, index, bias) + stream[index]


to_half = px.elementwise(lambda x: px.f16(x))


class Gpt2:
    """`weights` has NumPy arrays under the names of the published checkpoints."""

    def __init__(self, weights):
        def upload(name, array):
            is_factor = array.ndim == 2 and name != "wpe.weight"
            return px.asarray(array, px.f16 if is_factor else px.f32)

        self.weights = {name: upload(name, array) for name, array in weights.items()}
        capacity, self.width = weights["wpe.weight"].shape
        layers = sum(name.endswith("ln_1.bias") for name in weights)
        self.cache = px.empty((layers, capacity, 3 * self.width), px.f16)
        self.length = 0

    def pair(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def norm(self, name, x):
        return to_half(kernels.layer_norm(x, *self.pair(name)))

    def linear(self, name, x, epilogue, *args, **settings):
        weight, bias = self.pair(name)
        return kernels.matmul(x, weight, epilogue=epilogue, args=(bias, *args), **settings)

    def __call__(self, tokens):
        """The logits after each of `tokens`, which follow those of earlier calls."""
        start, end = self.length, self.length + len(tokens)
        is_known = all(0 <= token < len(self.weights["wte.weight"]) for token in tokens)
        if not (start < end <= self.cache.shape[1] and is_known):
            raise ValueError("the text is empty or too long, or has an unknown token")
        logits = self.forward(px.asarray(tokens), start)
        self.length = end
        return logits.numpy()

    @px.op
    def forward(self, tokens, start):
        """As one op, all its launches are made without Python, however long the text grows."""
        end, words = start + len(tokens), self.weights["wte.weight"]
        x = px.empty((len(tokens), self.width), px.f32)
        embed.over(x.shape[::-1])(tokens, words, self.weights["wpe.weight"], start, x)
        for i, cache in enumerate(self.cache):
            h = self.norm(f"h.{i}.ln_1", x)
            self.linear(f"h.{i}.attn.c_attn", h, add_bias, out=cache[start:end])
            q, k, v = cache[:end].reshape(end, 3, -1, HEAD).transpose(1, 2, 0, 3)
            heads = h.reshape(len(h), -1, HEAD).transpose(1, 0, 2)
            kernels.attention(q[:, start:], k, v, heads, causal=True, offset=start)
            x = self.linear(f"h.{i}.attn.c_proj", h, add_to_stream, x, dtype=px.f32)
            h = self.linear(f"h.{i}.mlp.c_fc", self.norm(f"h.{i}.ln_2", x), activate)
            x = self.linear(f"h.{i}.mlp.c_proj", h, add_to_stream, x, dtype=px.f32)
        return kernels.matmul(self.norm("ln_f", x), words.T, dtype=px.f32)


def random_model(width=128, layers=2, words=1000):
    """Its weights, and a function that gives its logits in f64."""
    shapes = {"ln_1": (), "ln_2": (), "attn.c_attn": (1, 3), "attn.c_proj": (1, 1)}
    shapes |= {"mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    parts = {f"h.{i}.{name}": shape for i in range(layers) for name, shape in shapes.items()}
    normal = np.random.default_rng(0).standard_normal
    w = {"wte.weight": normal((words, width)) / 4, "wpe.weight": normal((256, width)) / 4}
    for name, shape in (parts | {"ln_f": ()}).items():
        weight = normal(np.multiply(shape or (1,), width)) / width**0.5
        w[f"{name}.weight"], w[f"{name}.bias"] = weight + (not shape), normal(weight.shape[-1]) / 9

    def linear(name, x):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def reference(tokens):
        n = len(tokens)
        x = w["wte.weight"][tokens] + w["wpe.weight"][:n]
        for i in range(layers):
            qkv = linear(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x))
            q, k, v = qkv.reshape(n, 3, -1, HEAD).transpose(1, 2, 0, 3)
            weights = np.tril(np.exp(q @ k.mT / HEAD**0.5))
            mixed = weights @ v / weights.sum(2, keepdims=True)
            x = x + linear(f"h.{i}.attn.c_proj", mixed.transpose(1, 0, 2).reshape(n, -1))
            h = linear(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x))
            h = h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3)))
            x = x + linear(f"h.{i}.mlp.c_proj", h)
        return norm("ln_f", x) @ w["wte.weight"].T

    return w, reference


def from_transformers(model):
    import torch  # pyright: ignore[reportMissingImports]

    def reference(tokens):
        with torch.no_grad():
            return model.eval()(torch.tensor([tokens])).logits[0].numpy()

    return {name: x.numpy() for name, x in model.transformer.state_dict().items()}, reference


def generate(weights, reference, tokens, count):
    """`tokens` and the `count` likeliest that follow, with all their logits checked."""
    model, tokens = Gpt2(weights), list(tokens)
    logits = [model(tokens)]
    for _ in range(count):
        tokens.append(int(logits[-1][-1].argmax()))
        logits.append(model(tokens[-1:]))
    expected = reference(tokens)
    error, size = abs(np.vstack(logits) - expected).max(), abs(expected).max()
    print(f"on {px.Device().name}, logits of up to {size:.1f} are within {error:.4f}")
    assert error < 5e-3 * size
    return tokens


def main():
    parser = argparse.ArgumentParser(description="GPT-2 inference on the kernel library.")
    parser.add_argument("--model")
    parser.add_argument("--prompt", default="Hello, my name is")
    parser.add_argument("--count", type=int, default=2, help="how many tokens to add")
    args = parser.parse_args()
    if args.model is None:
        generate(*random_model(), range(3, 143), args.count)
        return
    from transformers import AutoTokenizer, GPT2LMHeadModel  # pyright: ignore[reportMissingImports]

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = from_transformers(GPT2LMHeadModel.from_pretrained(args.model))
    print(tokenizer.decode(generate(*model, tokenizer.encode(args.prompt), args.count)))


if __name__ == "__main__":
    main()
