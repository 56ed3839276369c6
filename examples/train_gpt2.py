"""Train GPT-2 with PyTorch's modules and autograd, on the layers of `pyptx.nn`.

A copy of the model trains on PyTorch's own layers and AdamW, and their losses must stay together.
On a GPU it is the model of 124M parameters, for 200 steps; elsewhere a tiny one, for a few.
The text is a file's bytes, by default this one's.

Needs: torch, tensor cores.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F  # noqa: N812

import pyptx as px
from pyptx import nn


class Size(NamedTuple):
    layers: int = 12
    width: int = 768
    heads: int = 12
    words: int = 50304  # GPT-2's 50257, rounded up
    length: int = 1024


class Layers:
    """What the model needs. `norm` first adds a layer's result to the stream."""

    linear, gelu = staticmethod(nn.linear), staticmethod(nn.gelu)
    embedding = staticmethod(nn.embedding)
    loss = staticmethod(nn.linear_cross_entropy)

    @staticmethod
    def attention(qkv, heads):
        return nn.self_attention(qkv, heads, causal=True)

    @staticmethod
    def norm(x, stream, module):
        given = module.normalized_shape, module.weight, module.bias
        return nn.layer_norm(x, *given, residual=stream, dtype=torch.bfloat16)


class TorchLayers:
    linear, gelu = staticmethod(F.linear), staticmethod(F.gelu)
    embedding = staticmethod(F.embedding)

    @staticmethod
    def attention(qkv, heads):
        q, k, v = (y.transpose(1, 2) for y in qkv.unflatten(2, (3, heads, -1)).unbind(2))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)

    @staticmethod
    def loss(x, weight, targets):
        return F.cross_entropy(F.linear(x, weight).flatten(0, 1), targets.flatten())

    @staticmethod
    def norm(x, stream, module):
        return module(stream := x + stream), stream


class Block(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        width, self.heads = size.width, size.heads
        self.first_norm, self.second_norm = torch.nn.LayerNorm(width), torch.nn.LayerNorm(width)
        self.qkv, self.mix = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, width)
        self.up, self.down = torch.nn.Linear(width, 4 * width), torch.nn.Linear(4 * width, width)

    def forward(self, layers, x, stream):
        x, stream = layers.norm(x, stream, self.first_norm)
        x = layers.attention(layers.linear(x, self.qkv.weight, self.qkv.bias), self.heads)
        x = layers.linear(x, self.mix.weight, self.mix.bias)
        x, stream = layers.norm(x, stream, self.second_norm)
        x = layers.gelu(layers.linear(x, self.up.weight, self.up.bias), approximate="tanh")
        return layers.linear(x, self.down.weight, self.down.bias), stream


class Gpt2(torch.nn.Module):
    def __init__(self, size, layers: type = Layers):
        super().__init__()
        self.layers = layers
        self.words = torch.nn.Parameter(0.02 * torch.randn(size.words, size.width))
        self.places = torch.nn.Parameter(0.02 * torch.randn(size.length, size.width))
        self.blocks = torch.nn.ModuleList(Block(size) for _ in range(size.layers))
        self.last_norm = torch.nn.LayerNorm(size.width)

    def forward(self, tokens, targets):
        with torch.autocast(tokens.device.type, torch.bfloat16):
            x = self.layers.embedding(tokens, self.words)
            stream = self.places[: tokens.shape[1]].expand_as(x)
            for block in self.blocks:
                x, stream = block(self.layers, x, stream)
            x, _ = self.layers.norm(x, stream, self.last_norm)
            return self.layers.loss(x, self.words, targets)


class AdamW:
    """`nn.adamw`, with the state that it needs."""

    def __init__(self, parameters, lr):
        self.parameters, self.lr, self.steps = list(parameters), lr, 0
        self.means = [torch.zeros_like(x) for x in self.parameters]
        self.squares = [torch.zeros_like(x) for x in self.parameters]

    @torch.no_grad()
    def step(self):
        self.steps += 1
        gradients = [x.grad for x in self.parameters]
        nn.adamw(self.parameters, gradients, self.means, self.squares, self.steps, lr=self.lr)


def train_step(model, optimizer, batch):
    loss = model(batch[:, :-1], batch[:, 1:])
    loss.backward()
    optimizer.step()
    model.zero_grad()
    return loss.detach()


def main():
    where = str(px.Device())
    is_small = where == "cpu"
    parser = argparse.ArgumentParser(description="Train GPT-2 on pyptx.nn.")
    parser.add_argument("text", nargs="?", type=Path, default=Path(__file__))
    parser.add_argument("--steps", type=int, default=5 if is_small else 200)
    parser.add_argument("--batch", type=int, default=2 if is_small else 8)
    given, size = parser.parse_args(), Size(1, 64, 2, 256, 32) if is_small else Size()
    text = torch.tensor(list(given.text.read_bytes()), device=where)
    if len(text) <= size.length:
        parser.error(f"the text needs more than {size.length} bytes")
    torch.manual_seed(0)
    ours = Gpt2(size).to(where)
    theirs, lr = Gpt2(size, TorchLayers).to(where), 3e-3 if is_small else 1e-4
    theirs.load_state_dict(ours.state_dict())
    runs = (
        (ours, AdamW(ours.parameters(), lr)),
        (theirs, torch.optim.AdamW(theirs.parameters(), lr)),
    )
    for step in range(given.steps):
        starts = torch.randint(len(text) - size.length, (given.batch, 1), device=where)
        batch = text[starts + torch.arange(size.length + 1, device=where)]
        loss, expected = (float(train_step(*run, batch)) for run in runs)
        if step % 20 == 0 or step == given.steps - 1:
            print(f"step {step}: the loss is {loss:.4f}, and PyTorch's {expected:.4f}")
        assert abs(loss - expected) < 0.05 * expected


if __name__ == "__main__":
    main()
