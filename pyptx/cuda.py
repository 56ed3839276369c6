"""NVIDIA's tensor core and asynchronous instructions, for kernels. The CPU has models of them."""

from pyptx.lang.cuda.barriers import (
    Mbarrier,
    elect_one,
    mbarriers,
    named_barrier,
    set_max_registers,
    warpgroup_id,
)
from pyptx.lang.cuda.cp_async import cp_async, cp_async_commit, cp_async_wait
from pyptx.lang.cuda.hints import load_once, prefetch
from pyptx.lang.cuda.launches import start_next_launch, wait_for_last_launch
from pyptx.lang.cuda.mma import ldmatrix, mma, stmatrix
from pyptx.lang.cuda.packed import Packed, approx_exp2, approx_reciprocal, pack
from pyptx.lang.cuda.tma import fence_async, tma_add, tma_load, tma_store, tma_store_wait
from pyptx.lang.cuda.wgmma import wgmma, wgmma_wait

__all__ = [
    "Mbarrier",
    "Packed",
    "approx_exp2",
    "approx_reciprocal",
    "cp_async",
    "cp_async_commit",
    "cp_async_wait",
    "elect_one",
    "fence_async",
    "ldmatrix",
    "load_once",
    "mbarriers",
    "mma",
    "named_barrier",
    "pack",
    "prefetch",
    "set_max_registers",
    "start_next_launch",
    "stmatrix",
    "tma_add",
    "tma_load",
    "tma_store",
    "tma_store_wait",
    "wait_for_last_launch",
    "warpgroup_id",
    "wgmma",
    "wgmma_wait",
]
