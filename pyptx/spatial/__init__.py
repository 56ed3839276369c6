"""Structures for finding what is near a point or along a ray, written on the public API.

Each is built on the device without waiting for it, and is an ordinary argument of a kernel.
"""

from pyptx.spatial.bvh import BVH
from pyptx.spatial.grid import Grid
from pyptx.spatial.mesh import ClosestPoint, Hit, Mesh
from pyptx.spatial.shapes import Ball, Ray

__all__ = ["BVH", "Ball", "ClosestPoint", "Grid", "Hit", "Mesh", "Ray"]
