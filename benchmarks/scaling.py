"""Time and memory to compile a kernel, and one ten times its size, to PTX and for the CPU."""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

BODIES = {  # each with its smaller size
    "unrolled loads": (400, "    for k in px.unroll(range({n})):\n        x = x * a[i + k] + k\n"),
    "unrolled stores": (200, "    for k in px.unroll(range({n})):\n        a[n + k] += a[n * k]\n"),
    "branches": (100, "    if a[i + {k}] > x:\n        x = x * 0.5 + {k}\n"),
    "loops": (20, "    for k in range(n):\n        x = x * a[k] + {k}\n"),
}
PROGRAM = """\
import re, time, pyptx as px
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
types = px.Array[px.f32, 1], int
px.kernel(lambda a, n: None).compile(*types, arch="{arch}")
@px.kernel
def run(a, n):
    i, x = px.global_idx.x, a[0]
{body}    a[i] = x
before, start = peak(), time.perf_counter()
run.compile(*types, arch="{arch}")
print(time.perf_counter() - start, peak() - before)
"""


def measure(body: str, n: int, arch: str) -> list[float]:
    text = body.format(n=n) if "{n}" in body else "".join(body.format(k=k) for k in range(n))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.py").write_text(PROGRAM.format(body=text, arch=arch))
        environment = os.environ | {
            "PYPTX_CACHE_SIZE": "0",
            "PYTHONPATH": str(Path(__file__).parent.parent),
        }
        output = subprocess.check_output([sys.executable, f"{folder}/main.py"], env=environment)
        return [float(word) for word in output.split()]


def main() -> None:
    for arch, (name, (n, body)) in itertools.product(("sm_80", "cpu"), BODIES.items()):
        time, memory = measure(body, n, arch)
        more_time, more_memory = measure(body, 10 * n, arch)
        print(
            f"{arch:5} {name:15} {n:4}: {time:5.2f} s {memory:4.0f} MiB   {10 * n:5}: "
            f"{more_time:5.2f} s {more_memory:4.0f} MiB   time {more_time / time:.1f}x"
        )
