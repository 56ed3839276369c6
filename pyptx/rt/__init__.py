"""Ray tracing: through OptiX where the driver has it, and on `pyptx.spatial` everywhere else."""

from pyptx.lang.rays import arguments, throw
from pyptx.rt.denoising import denoise, has_optix
from pyptx.rt.geometry import Boxes, Instance, Spheres, Triangles
from pyptx.rt.hits import STOP, Hit
from pyptx.rt.scene import Scene
from pyptx.rt.tables import callables
from pyptx.runtime.launch.raygen import RayGen, raygen
from pyptx.spatial import Ray

__all__ = [
    "STOP",
    "Boxes",
    "Hit",
    "Instance",
    "Ray",
    "RayGen",
    "Scene",
    "Spheres",
    "Triangles",
    "arguments",
    "callables",
    "denoise",
    "has_optix",
    "raygen",
    "throw",
]
