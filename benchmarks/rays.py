"""Rays at a million triangles: through OptiX, through pyptx's own BVH, and by hand-written PTX."""

import os
import struct
from functools import partial
from pathlib import Path

import numpy as np

import pyptx as px
from benchmarks import ray_cases
from benchmarks.timing import on_gpu
from pyptx import rt
from pyptx.driver.optix import pipeline, structures
from pyptx.runtime.devices.cuda.optix import optix_on

BY_HAND = Path(__file__).parent / "cuda" / "rays.ptx"


def first_hits(scene, rays, out):
    if (i := px.global_idx.x) < len(rays):
        hit = scene.closest(rays[i, :3], rays[i, 3:])
        out[i] = px.bitcast(px.i32(hit.primitive), px.f32), hit.u, hit.v, hit.t


through_optix, through_bvh = rt.raygen(first_hits), px.kernel(first_hits)


class ByHand:
    """OptiX at its best: a compacted tree that cannot be refitted, and no checks."""

    def __init__(self, vertices: px.Array, indices: px.Array) -> None:
        optix = optix_on(px.Device().context)
        given = vertices.address, len(vertices), indices.address, len(indices)
        self._input = structures.triangles(*given, has_any_hit=False, owner=None)
        self._builder = structures.Builder(optix, may_compact=True)
        self._memory = [px.empty(size, px.u8) for size in self._builder.sizes(self._input)]
        size = px.zeros(1, px.u64)
        loose = self.build(size.address)
        self._tree = px.empty(int(size[0]), px.u8)
        self._handle = self._builder.compact(0, loose, (self._tree.address, len(self._tree)))
        names = "__raygen__main", "__exception__none", ["__miss__main"]
        programs = pipeline.Programs(*names, [("__closesthit__main", None, None)], [])
        settings = pipeline.Settings("launch", 4, 2, 1, 0, False, False, frozenset({False}))
        self._pipeline = pipeline.Pipeline(optix, BY_HAND.read_bytes(), programs, settings)
        self._records = px.asarray(np.frombuffer(self._pipeline.records, np.uint8))

    def build(self, size_address: int = 0) -> int:
        tree, scratch = ((x.address, len(x)) for x in self._memory)
        return self._builder.build(0, self._input, tree, scratch, size_address=size_address)

    def launcher(self, rays: px.Array, out: px.Array):
        packed = struct.pack("3Q", self._handle, rays.address, out.address)
        launch = px.asarray(np.frombuffer(packed, np.uint8))
        given = self._records.address, (len(rays), 1, 1)
        return lambda: self._pipeline.launch(0, (launch.address, len(launch)), *given)


def main() -> None:
    if not rt.has_optix() or os.environ.get("PYPTX_OPTIX"):
        print("this needs OptiX, and PYPTX_OPTIX unset")
        return
    vertices, indices = map(px.asarray, ray_cases.height_field())
    by_hand, mesh = ByHand(vertices, indices), rt.Triangles(vertices, indices)
    for_optix, for_bvh = rt.Scene([mesh]), rt.Scene([mesh])
    for name, make in ("coherent", ray_cases.coherent_rays), ("random", ray_cases.random_rays):
        rays = px.asarray(make())
        outs = [px.empty((len(rays), 4), px.f32) for _ in range(3)]
        hand, optix, bvh = on_gpu(
            by_hand.launcher(rays, outs[0]),
            partial(through_optix.over(len(rays)), for_optix, rays, outs[1]),
            partial(through_bvh.over(len(rays)), for_bvh, rays, outs[2]),
            rounds=5,
        )
        exact, *others = (out[::61, 3].numpy() for out in outs)
        for t in others:
            assert np.isclose(t, exact, atol=1e-4).mean() > 0.9999
        print(
            f"{len(rays)} {name} rays: by hand {1e3 * hand:.2f} ms; OptiX {1e3 * optix:.2f} "
            f"({hand / optix:.3f}x); BVH {1e3 * bvh:.2f} ({optix / bvh:.3f}x OptiX)"
        )
    works = by_hand.build, for_optix.update, for_bvh.update, for_optix.refit, for_bvh.refit
    hand, optix, bvh, *refits = (1e3 * x for x in on_gpu(*works, rounds=5))
    print(f"build: by hand {hand:.2f} ms; OptiX {optix:.2f}; BVH {bvh:.2f} ({bvh / hand:.2f}x)")
    print("refit: OptiX {:.2f} ms; BVH {:.2f}".format(*refits))
    print(f"memory: OptiX {for_optix.nbytes >> 20} MiB; BVH {for_bvh.nbytes >> 20}")


if __name__ == "__main__":
    main()
