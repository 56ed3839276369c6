"""Copies a scene's arrays into its pool. What is not valid becomes NaN, which no ray meets."""

from __future__ import annotations

import math

import numpy as np

import pyptx as px
from pyptx.rt.layout import BOXES, INSTANCE, SPHERES
from pyptx.rt.planning import Member, Plan

_ROUNDING = 2.0**-22  # a sphere's box is grown by this share of its coordinates


@px.kernel(wraparound=False)
def _copy_vertices(given: px.Array, vertices: px.Array) -> None:
    if (i := px.global_idx.x) < len(vertices):
        vertices[i] = math.nan
        if i < len(given) and np.isfinite(vertex := given[i].astype(px.f32)).all():
            vertices[i] = vertex


@px.kernel(wraparound=False)
def _copy_indices(given: px.Array | None, indices: px.Array, vertex_count: int) -> None:
    """An index out of range becomes that of the last vertex, which is NaN."""
    if (i := px.global_idx.x) < len(indices):
        for corner in px.unroll(range(3)):
            index = (
                3 * i + corner if given is None else int(given[i, corner]) if i < len(given) else -1
            )
            indices[i, corner] = index if 0 <= index < vertex_count else vertex_count


def _keep_box(
    boxes: px.Array, i: int, box: np.ndarray[tuple[int, int], np.dtype[np.float32]]
) -> None:
    boxes[i] = np.where(np.isfinite(box).all() & (box[0] <= box[1]).all(), box, math.nan)


@px.kernel(wraparound=False)
def _copy_spheres(centres: px.Array, radii: px.Array, spheres: px.Array, boxes: px.Array) -> None:
    if (i := px.global_idx.x) < len(spheres):
        centre, radius = np.full(3, math.nan, np.float32), px.f32(math.nan)
        if i < len(centres):
            centre, radius = centres[i].astype(px.f32), px.f32(radii[i] if radii.ndim else radii)
        spheres[i] = (*centre, radius)
        reach = radius + _ROUNDING * (np.abs(centre) + radius) if radius > 0 else centre * math.nan
        _keep_box(boxes, i, np.stack([centre - reach, centre + reach]))


@px.kernel(wraparound=False)
def _copy_boxes(given: px.Array, boxes: px.Array) -> None:
    if (i := px.global_idx.x) < len(boxes):
        box = np.full((2, 3), math.nan, np.float32)
        if i < len(given):
            box = given[i].astype(px.f32).reshape(2, 3)
        _keep_box(boxes, i, box)


@px.kernel(wraparound=False)
def _copy_transforms(given: px.Array, instances: px.Array) -> None:
    if (i := px.global_idx.x) < len(instances):
        matrix = np.array(given[i] if given.ndim == 3 else given, np.float32)
        is_affine = len(matrix) == 3 or np.isclose(matrix[-1], np.eye(4)[3], atol=1e-5).all()
        instances[i]["to_world"] = np.where(is_affine, matrix[:3], math.nan)


@px.kernel(wraparound=False)
def _invert_transforms(instances: px.Array) -> None:
    if (i := px.global_idx.x) < len(instances):
        to_world = instances[i]["to_world"].copy()
        linear = np.linalg.inv(to_world[:, :3])
        to_object = np.hstack([linear, -(linear @ to_world[:, 3:])])
        is_valid = np.isfinite(to_world).all() & np.isfinite(to_object).all()
        instances[i]["to_object"] = to_object
        instances[i]["visible_to"] = instances[i]["mask"] if is_valid else 0


def instances_in(pool: px.Array, plan: Plan) -> px.Array:
    table: px.Array = pool[: plan.instances.nbytes]
    return table.view(INSTANCE)


def fill_member(pool: px.Array, member: Member, keeps_indices: bool) -> None:
    points, primitives = member.points.of(pool), member.primitives.of(pool)
    first, *others = (source and source.on(pool.device) for source in member.sources)
    if member.shape == BOXES:
        _copy_boxes.over(len(primitives))(first, primitives)
    elif member.shape == SPHERES:
        _copy_spheres.over(len(points))(first, *others, points, primitives)
    else:
        _copy_vertices.over(len(points))(first, points)
        if not keeps_indices:
            _copy_indices.over(len(primitives))(*others, primitives, len(points) - 1)


def fill_instances(pool: px.Array, plan: Plan) -> None:
    """Their records are in the pool already, but for transforms that are on the device."""
    instances = instances_in(pool, plan)
    for rows, source in plan.device_transforms:
        _copy_transforms.over(rows.stop - rows.start)(source.on(pool.device), instances[rows])
    _invert_transforms.over(plan.count)(instances)
