"""What the layers' kernels for Hopper share with those of `pyptx.kernels`.

To a type checker in a source checkout, that package is `kernels`.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernels.attend import hopper as attention
    from kernels.attend import online_softmax, work
    from kernels.linalg import splitting, warpgroups
    from kernels.support import hardware
else:
    from pyptx.kernels.attend import hopper as attention
    from pyptx.kernels.attend import online_softmax, work
    from pyptx.kernels.linalg import splitting, warpgroups
    from pyptx.kernels.support import hardware

__all__ = ["attention", "hardware", "online_softmax", "splitting", "warpgroups", "work"]
