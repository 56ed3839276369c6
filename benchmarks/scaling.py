"""Time and memory to compile a kernel to PTX, and one ten times its size."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

BODIES = {
    "unrolled loop": "    for k in px.unroll(range({n})):\n        x = x * a[i + k] + k\n",
    "branches": "    if a[i + {k}] > x:\n        x = x * 0.5 + {k}\n",
    "loops": "    for k in range(n):\n        x = x * a[k] + {k}\n",
}
PROGRAM = """\
import re, time, pyptx as px
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
types = px.Array[px.f32, 1], int
px.kernel(lambda a, n: None).compile(*types, arch="sm_80")
@px.kernel
def run(a, n):
    i, x = px.global_idx.x, a[0]
{body}    a[i] = x
before, start = peak(), time.perf_counter()
run.compile(*types, arch="sm_80")
print(time.perf_counter() - start, peak() - before)
"""


def measure(body: str, n: int) -> list[float]:
    text = body.format(n=n) if "{n}" in body else "".join(body.format(k=k) for k in range(n))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.py").write_text(PROGRAM.format(body=text))
        environment = os.environ | {
            "PYPTX_CACHE_SIZE": "0",
            "PYTHONPATH": str(Path(__file__).parent.parent),
        }
        output = subprocess.check_output([sys.executable, f"{folder}/main.py"], env=environment)
        return [float(word) for word in output.split()]


def main() -> None:
    for (name, body), n in zip(BODIES.items(), (400, 100, 20), strict=True):
        (time, memory), (more_time, more_memory) = measure(body, n), measure(body, 10 * n)
        print(
            f"{name:14} {n:4}: {time:5.2f} s {memory:4.0f} MiB   {10 * n:5}: {more_time:5.2f} s "
            f"{more_memory:4.0f} MiB   time {more_time / time:.1f}x"
        )
