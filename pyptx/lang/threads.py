"""Where a thread is, and how threads wait for each other."""

from __future__ import annotations

from typing import Any

from pyptx.lang.primitive import outside_kernel, primitive

WARP_SIZE = 32
WARPGROUP_WARPS = 4
WARPGROUP_SIZE = WARPGROUP_WARPS * WARP_SIZE


class Dim3:
    """Three run-time `int`s, one for each axis of the launch."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def x(self) -> int:
        raise outside_kernel(f"{self._name}.x")

    @property
    def y(self) -> int:
        raise outside_kernel(f"{self._name}.y")

    @property
    def z(self) -> int:
        raise outside_kernel(f"{self._name}.z")

    def __repr__(self) -> str:
        return f"px.{self._name}"


thread_idx = Dim3("thread_idx")
block_idx = Dim3("block_idx")
block_dim = Dim3("block_dim")
grid_dim = Dim3("grid_dim")
cluster_idx = Dim3("cluster_idx")  # block_idx // cluster_dim
cluster_dim = Dim3("cluster_dim")  # in blocks; a compile-time constant
global_idx = Dim3("global_idx")  # block_idx * block_dim + thread_idx
global_dim = Dim3("global_dim")  # grid_dim * block_dim


@primitive
def lane_id() -> Any:
    """This thread's place in its warp, 0 to 31."""


def warp_id() -> int:
    """The number of this thread's warp in its block."""
    return (thread_idx.x + block_dim.x * (thread_idx.y + block_dim.y * thread_idx.z)) // WARP_SIZE


def grid_range(n: int) -> range:
    """This thread's share of `range(n)`, when all threads along x split it evenly."""
    return range(global_idx.x, n, global_dim.x)


@primitive
def sync_threads() -> None:
    """Wait for every thread of the block that has not exited, and see what they wrote."""


@primitive
def sync_count(predicate: Any) -> Any:
    """`sync_threads()`, which also counts the threads whose `predicate` is true."""


@primitive
def sync_warp(mask: Any = None) -> None:
    """Wait for the lanes in `mask`, and see what they wrote."""


@primitive
def sync_cluster() -> None:
    """Wait for every thread of the cluster that has not exited, and see what they wrote."""


def cluster_rank() -> int:
    """The number of this thread's block in its cluster."""
    x, y, z = block_idx.x % cluster_dim.x, block_idx.y % cluster_dim.y, block_idx.z % cluster_dim.z
    return x + cluster_dim.x * (y + cluster_dim.y * z) if cluster_size() > 1 else 0


def cluster_size() -> int:
    return cluster_dim.x * cluster_dim.y * cluster_dim.z


@primitive
def fence(scope: str = "device") -> None:
    """Make `scope` see this thread's earlier memory accesses before its later ones."""


@primitive
def clock() -> Any:
    """A cycle counter. Only differences taken in one thread mean anything."""


@primitive
def nanosleep(nanoseconds: Any) -> None:
    """Pause this thread for up to twice `nanoseconds`. It is a hint; the CPU does not pause."""


def name_of(coordinates: Dim3) -> str:
    return coordinates._name
