"""Tokens a second of `examples/llama.py` on the CPU, against `transformers` on the same cores.

It needs that library, and downloads a model of 135M parameters. The peer runs in f32 and in bf16,
and its better speed counts.
"""

import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pyptx as px
from benchmarks import timing

ROOT = Path(__file__).parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, COUNT, ROUNDS = list(range(100, 132)), 32, 4

Step = Callable[[list[int]], int]  # takes more tokens, and gives the likeliest next one


def with_pyptx() -> Callable[[], Step]:
    example = runpy.run_path(str(ROOT / "examples" / "llama.py"))
    llama = example["Llama"](example["from_transformers"](MODEL)[0])

    def start() -> Step:
        llama.length = 0
        return lambda tokens: int(llama(tokens).argmax())

    return start


def with_transformers(dtype: str) -> Callable[[], Step]:
    import torch
    from transformers import DynamicCache, LlamaForCausalLM

    model = LlamaForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, dtype)).eval()

    def start() -> Step:
        cache = DynamicCache()

        @torch.inference_mode()
        def step(tokens: list[int]) -> int:
            found = model(torch.tensor([tokens]), past_key_values=cache, logits_to_keep=1)
            return int(found.logits.argmax())

        return step

    return start


def seconds_of(step: Step, clock: Callable[[], float]) -> tuple[float, float]:
    """For the prompt, and for each token after it."""
    start = clock()
    token = step(PROMPT)
    middle = clock()
    for _ in range(COUNT):
        token = step([token])
    return middle - start, (clock() - middle) / COUNT


def measure(clock: Callable[[], float]) -> None:
    # `transformers` imports a package named `kernels`, which our folder would hide.
    sys.path.sort(key=lambda folder: Path(folder).resolve() == ROOT)
    with px.Device("cpu") as device:
        rivals = {"pyptx": with_pyptx()} | {
            x: with_transformers(x) for x in ("float32", "bfloat16")
        }
        samples = [[seconds_of(start(), clock) for start in rivals.values()] for _ in range(ROUNDS)]
    best = [[min(x) for x in zip(*column, strict=True)] for column in zip(*samples, strict=True)]
    print(device.name)
    for name, (prompt, token) in zip(rivals, best, strict=True):
        print(f"  {name}: {prompt * 1e3:.0f} ms for the prompt, then {1 / token:.1f} tokens/s")
    print(f"  {min(token for _, token in best[1:]) / best[0][1]:.2f}x the better peer's tokens/s")


def main() -> None:
    print(timing.on_one_core(__name__), end="")
    measure(time.perf_counter)


if __name__ == "__main__":
    measure(time.process_time)
