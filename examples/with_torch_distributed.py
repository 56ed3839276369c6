"""Rank 0 sends a kernel to the other ranks; each runs it on its shard, and they add the results.

Needs: torch, cloudpickle.
"""

import tempfile

import torch  # pyright: ignore[reportMissingImports]
import torch.distributed as dist  # pyright: ignore[reportMissingImports]
from torch.multiprocessing.spawn import spawn  # pyright: ignore[reportMissingImports]

import pyptx as px

RANKS, BINS = 2, 8


def make_histogram(bins):
    @px.kernel
    def histogram(values, counts):
        for i in px.grid_range(len(values)):
            px.atomic.add(counts, int(values[i] * bins), 1)

    return histogram


def work(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    dist.broadcast_object_list(parcel := [make_histogram(BINS) if rank == 0 else None])
    device = f"cuda:{rank % torch.cuda.device_count()}" if px.Device().kind == "cuda" else "cpu"
    values = torch.rand(10_000, generator=torch.Generator().manual_seed(0))
    counts = torch.zeros(BINS, dtype=torch.int64, device=device)
    parcel[0][8, 128](values.to(device)[rank::RANKS], counts)
    dist.all_reduce(total := counts.cpu())
    assert total.tolist() == torch.histc(values, BINS, 0, 1).tolist()
    print(f"rank {rank} on {device}: {total.tolist()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        spawn(work, (folder,), RANKS)
