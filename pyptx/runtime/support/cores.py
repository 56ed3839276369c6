"""How many cores pyptx uses."""

from __future__ import annotations

import os


def worker_count() -> int:
    if (text := os.environ.get("PYPTX_CPU_THREADS", "")).isdecimal() and int(text):
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
