"""A Llama-family decoder on pyptx's library: bf16 factors, f32 sums, a cache of keys and values.

    python examples/llama.py
    python examples/llama.py --model HuggingFaceTB/SmolLM2-135M-Instruct --count 20

The first makes a small random model, and checks its logits against NumPy. The second needs
`transformers` and PyTorch; it takes a model's name or folder, and checks against that library.

Needs: tensor cores.
"""

import argparse
import math
from typing import NamedTuple

import numpy as np

import pyptx as px
from pyptx import cuda, kernels, nn


class Model(NamedTuple):
    weights: dict[str, np.ndarray]  # under the names of the published checkpoints
    frequencies: np.ndarray  # of the rotation of each pair in a head, in radians for each position
    eps: float


@px.kernel
def rotate(heads, turns, rotated: int, out):
    """Turn the first `rotated` heads of each token, its queries and keys, and copy its values."""
    cuda.start_next_launch()  # whose weights can be on their way meanwhile
    cuda.wait_for_last_launch()
    token, head, j, half = px.block_idx.y, px.block_idx.x, px.thread_idx.x, px.block_dim.x
    first, second = heads[token, head, j], heads[token, head, j + half]
    if head < rotated:
        cos, sin = turns[token, 0, j], turns[token, 1, j]
        first, second = first * cos - second * sin, second * cos + first * sin
    out[token, head, j], out[token, head, j + half] = first, second


def add_to_stream(total, index, stream):
    return total + stream[index]


def gated(total, index, gates):
    return total * gates[index] / (1 + math.exp(-gates[index]))


class Llama:
    def __init__(self, model, capacity=1024):
        def upload(*names):
            array = np.concatenate([model.weights[f"{name}.weight"] for name in names])
            return px.asarray(array, px.bf16 if array.ndim == 2 else px.f32)

        def layer(prefix):
            parts = {name: upload(f"{prefix}.mlp.{name}_proj") for name in ("gate", "up", "down")}
            return parts | {
                "first_norm": upload(f"{prefix}.input_layernorm"),
                "qkv": upload(*(f"{prefix}.self_attn.{name}_proj" for name in "qkv")),
                "mix": upload(f"{prefix}.self_attn.o_proj"),
                "second_norm": upload(f"{prefix}.post_attention_layernorm"),
            }

        count = sum(name.endswith("input_layernorm.weight") for name in model.weights)
        self.layers = [layer(f"model.layers.{i}") for i in range(count)]
        self.words, self.last_norm = upload("model.embed_tokens"), upload("model.norm")
        self.unembedding, self.eps = upload("lm_head"), model.eps
        angles = np.outer(np.arange(capacity), model.frequencies)
        self.turns = px.asarray(np.stack([np.cos(angles), np.sin(angles)], 1), px.f32)
        head = 2 * len(model.frequencies)
        heads = len(self.layers[0]["qkv"]) // head
        self.query_heads = self.layers[0]["mix"].shape[1] // head
        self.first_value = (heads + self.query_heads) // 2
        self.cache = px.empty((count, capacity, heads, head), px.bf16)
        self.length = 0

    def __call__(self, tokens):
        """The logits after the last of `tokens`, which follow those of earlier calls."""
        start, end = self.length, self.length + len(tokens)
        is_known = all(0 <= token < len(self.words) for token in tokens)
        if not (start < end <= len(self.turns) and is_known):
            raise ValueError("the text is empty or too long, or has an unknown token")
        logits = self.forward(px.asarray(tokens), start)
        self.length = end
        return logits.numpy()[0]

    def norm(self, x, weight):
        return nn.rms_norm(x, weight.shape, weight, self.eps, dtype=px.bf16)

    def attend(self, qkv, cache, start):
        count, (heads, head) = len(qkv), cache.shape[1:]
        end, turns = start + count, self.turns[start:]
        qkv = qkv.reshape(count, heads, head)
        rotate[(heads, count), head // 2](qkv, turns, self.first_value, cache[start:end])
        by_head = cache[None, :end].transpose(0, 2, 1, 3)
        q = by_head[:, : self.query_heads, start:]
        k, v = by_head[:, self.query_heads : self.first_value], by_head[:, self.first_value :]
        out = nn.attention(q, k, v, causal=True, offset=start)
        return out.transpose(0, 2, 1, 3).reshape(count, -1)

    @px.op
    def forward(self, tokens, start):
        """As one op, all its launches are made without Python, however long the text grows."""
        x = px.asarray(nn.embedding(tokens, self.words), px.f32)
        for layer, cache in zip(self.layers, self.cache, strict=True):
            h = self.norm(x, layer["first_norm"])
            h = self.attend(kernels.matmul(h, layer["qkv"].T, dtype=px.f32), cache, start)
            x = kernels.matmul(h, layer["mix"].T, dtype=px.f32, epilogue=add_to_stream, args=x)
            h = self.norm(x, layer["second_norm"])
            gates = kernels.matmul(h, layer["gate"].T, dtype=px.f32)
            h = kernels.matmul(h, layer["up"].T, epilogue=gated, args=gates)
            x = kernels.matmul(h, layer["down"].T, dtype=px.f32, epilogue=add_to_stream, args=x)
        return kernels.matmul(self.norm(x[-1:], self.last_norm), self.unembedding.T, dtype=px.f32)


def shapes_of(width, hidden, layers, words, key_width):
    square, narrow, wide = (width, width), (key_width, width), (hidden, width)
    shapes = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    shapes |= {f"self_attn.{x}_proj": narrow if x in "kv" else square for x in "qkvo"}
    shapes |= {"mlp.gate_proj": wide, "mlp.up_proj": wide, "mlp.down_proj": wide[::-1]}
    parts = {f"model.layers.{i}.{name}": x for i in range(layers) for name, x in shapes.items()}
    parts |= {
        "model.embed_tokens": (words, width),
        "model.norm": (width,),
        "lm_head": (words, width),
    }
    return {f"{name}.weight": shape for name, shape in parts.items()}


def random_model(width=256, hidden=384, layers=2, words=1000, head=64, key_heads=2):
    """The model, and a function that gives its logits in f64."""
    shapes = shapes_of(width, hidden, layers, words, key_heads * head)
    normal = np.random.default_rng(0).standard_normal
    w = {name: normal(x) / x[-1] ** 0.5 + (len(x) == 1) for name, x in shapes.items()}
    model = Model(w, 1e4 ** -np.arange(0, 1, 2 / head), 1e-5)

    def linear(name, x):
        return x @ w[f"{name}_proj.weight"].T

    def norm(name, x):
        return x / np.sqrt((x * x).mean(1, keepdims=True) + model.eps) * w[f"{name}.weight"]

    def attend(name, x):
        n, group = len(x), width // head // key_heads
        q, k, v = (linear(f"{name}.{y}", x).reshape(n, -1, head).transpose(1, 0, 2) for y in "qkv")
        turns = np.exp(1j * np.outer(np.arange(n), model.frequencies))
        q, k = ((y[..., : head // 2] + 1j * y[..., head // 2 :]) * turns for y in (q, k))
        weights = np.tril(np.exp((q @ k.repeat(group, 0).conj().mT).real / head**0.5))
        mixed = weights @ v.repeat(group, 0) / weights.sum(2, keepdims=True)
        return linear(f"{name}.o", mixed.transpose(1, 0, 2).reshape(n, -1))

    def reference(tokens):
        x = w["model.embed_tokens.weight"][tokens]
        for name in (f"model.layers.{i}" for i in range(layers)):
            x = x + attend(f"{name}.self_attn", norm(f"{name}.input_layernorm", x))
            h = norm(f"{name}.post_attention_layernorm", x)
            gates, h = linear(f"{name}.mlp.gate", h), linear(f"{name}.mlp.up", h)
            x = x + linear(f"{name}.mlp.down", h * gates / (1 + np.exp(-gates)))
        return norm("model.norm", x) @ w["lm_head.weight"].T

    return model, reference


def from_transformers(name):
    import torch  # pyright: ignore[reportMissingImports]
    from transformers import LlamaForCausalLM  # pyright: ignore[reportMissingImports]

    theirs = LlamaForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    weights = {key: x.numpy() for key, x in theirs.state_dict().items()}
    if any(key.endswith(".bias") for key in weights):
        raise ValueError(f"{name} has biases, which this example lacks")

    def reference(tokens):
        with torch.no_grad():
            return theirs(torch.tensor([tokens])).logits[0].numpy()

    frequencies = theirs.model.rotary_emb.inv_freq.numpy()
    return Model(weights, frequencies, theirs.config.rms_norm_eps), reference


def generate(model, reference, prompt, count):
    """`prompt` and the `count` likeliest tokens that follow, with their logits checked."""
    llama, tokens = Llama(model, len(prompt) + count), list(prompt)
    logits = [llama(tokens)]
    for _ in range(count):
        tokens.append(int(logits[-1].argmax()))
        logits.append(llama(tokens[-1:]))
    expected = reference(tokens)[len(prompt) - 1 :]
    error, size = abs(np.vstack(logits) - expected).max(), abs(expected).max()
    print(f"on {px.Device().name}, logits of up to {size:.1f} are within {error:.4f}")
    assert error < 2e-2 * size
    return tokens


def main():
    parser = argparse.ArgumentParser(description="Llama inference on the kernel library.")
    parser.add_argument("--model")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--count", type=int, default=3, help="how many tokens to add")
    args = parser.parse_args()
    if args.model is None:
        generate(*random_model(), range(3, 73), args.count)
        return
    from transformers import AutoTokenizer  # pyright: ignore[reportMissingImports]

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    prompt = tokenizer.encode(args.prompt)
    print(tokenizer.decode(generate(*from_transformers(args.model), prompt, args.count)))


if __name__ == "__main__":
    main()
