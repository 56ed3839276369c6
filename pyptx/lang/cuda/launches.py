"""Programmatic dependent launch: a kernel gets ready while the one before it is still running.

Before sm_90, and on other devices, launches never overlap, and both words do nothing.
"""

from __future__ import annotations

from pyptx.lang.cuda.asm import asm
from pyptx.lang.internal import has_architecture, is_differentiated
from pyptx.lang.primitive import primitive


@primitive
def wait_for_last_launch() -> None:
    """Wait until the stream's earlier launches have ended. The kernel may start before they have.

    Every thread must reach it, before it does anything with an array argument but `prefetch`.
    """


def start_next_launch() -> None:
    """Let the stream's next kernel start, if it has `wait_for_last_launch`.

    It does so once every block of this one has made the call, or has ended.
    """
    if has_architecture(90) and not is_differentiated():
        asm("griddepcontrol.launch_dependents;")
