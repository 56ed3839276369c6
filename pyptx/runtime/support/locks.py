"""The lock that every compilation holds: LLVM is not thread-safe, and a fork must not split one."""

from __future__ import annotations

import os
import threading

compiling = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )
