"""A path tracer, with diffuse, metal and glass surfaces under a sun and a sky.

`python path_tracer.py picture.png [model.obj]` draws it, with the model in the middle if one is
given. It runs through OptiX where the driver has that, and is then denoised.

Needs: PIL.
"""

import argparse
import itertools
import math
import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

import pyptx as px
from pyptx import rt

BOUNCES, GAP = 8, 1e-3  # a new ray starts that far along, to get clear of its own surface
EYE, TARGET, ZOOM = np.array([0, 2.2, 7.5], "f4"), np.array([0, 0.8, 0], "f4"), 1.9
SUN = np.array([-0.6, 0.64, 0.48], "f4")


class Material(NamedTuple):
    colour: np.ndarray
    roughness: float = 0.0


@dataclass
class Path:
    """The payload. A program turns the ray that came into the one that leaves."""

    origin: np.ndarray
    direction: np.ndarray
    random: px.random.Xoroshiro
    weight: np.ndarray  # the share of later light that reaches the eye
    light: np.ndarray
    normal: np.ndarray  # zero once it has left the scene


def unit(vector):
    return vector / np.linalg.norm(vector)


def random_direction(random):
    return unit(np.array([random.normal() for _ in range(3)], np.float32))


def leave(hit, path, direction, colour):
    path.origin, path.direction, path.normal = hit.point, unit(direction), hit.normal
    path.weight *= colour


def diffuse(hit, path, material):
    normal = -math.copysign(1, hit.normal @ hit.direction) * hit.normal
    leave(hit, path, normal + 0.999 * random_direction(path.random), material.colour)
    to_sun = unit(SUN + 0.04 * random_direction(path.random))
    if normal @ to_sun > 0 and not rt.arguments().scene.occluded(hit.point, to_sun, GAP):
        path.light += path.weight * (normal @ to_sun) * np.array([1.0, 0.9, 0.75])


def metal(hit, path, material):
    mirrored = hit.direction - 2 * (hit.direction @ hit.normal) * hit.normal
    leave(hit, path, mirrored + material.roughness * random_direction(path.random), material.colour)


def glass(hit, path, material):
    cosine = -(hit.direction @ hit.normal)
    normal, ratio = (hit.normal, 1 / 1.5) if cosine > 0 else (-hit.normal, 1.5)
    onward = 1 - ratio**2 * (1 - cosine**2)
    if onward < 0 or path.random.uniform() < 0.04 + 0.96 * (1 - abs(cosine)) ** 5:
        metal(hit, path, material)
    else:
        bent = ratio * hit.direction + (ratio * abs(cosine) - math.sqrt(onward)) * normal
        leave(hit, path, bent, material.colour)


def sky(ray, path):
    height = max(ray.direction[1], 0) ** 0.5
    path.light += path.weight * (np.array([0.75, 0.8, 0.85]) - height * np.array([0.55, 0.4, 0.1]))
    path.normal = np.zeros(3)


@rt.raygen
def render(scene, layers, sample):
    """Each pixel of `layers` has the means of its colour, its albedo and its normal."""
    (_, height, width, _), x, y = layers.shape, px.global_idx.x, px.global_idx.y
    random, ahead = px.random.Xoroshiro.seeded(sample, y * width + x), unit(TARGET - EYE)
    right = unit(np.cross(ahead, np.array([0.0, 1.0, 0.0])))
    across, down = x + random.uniform() - width / 2, y + random.uniform() - height / 2
    direction = unit(ZOOM * height * ahead + across * right + down * np.cross(ahead, right))
    path = Path(EYE, direction, random, np.ones(3), np.zeros(3), np.zeros(3))
    for bounce in range(BOUNCES):
        scene.trace(path.origin, path.direction, path, miss=sky, tmin=GAP)
        if bounce == 0:
            layers[1, y, x] += (path.weight - layers[1, y, x]) / (sample + 1)
            layers[2, y, x] += (path.normal - layers[2, y, x]) / (sample + 1)
        if not path.normal.any():
            break
    layers[0, y, x] += (path.light - layers[0, y, x]) / (sample + 1)


def read_obj(path):
    """Its faces as triangles, scaled to stand on the ground with a size of 2."""
    vertices, triangles = [], []
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = file.read().replace("\\\n", " ").split("\n")
    for kind, *fields in (line.partition("#")[0].split() or [""] for line in lines):
        if kind == "v":
            vertices.append([float(x) for x in fields[:3]])
        elif kind == "f":
            numbers = [int(x.partition("/")[0]) for x in fields]
            face = [n - 1 if n > 0 else len(vertices) + n for n in numbers]
            triangles += [(face[0], b, c) for b, c in itertools.pairwise(face[1:])]
    if not triangles:
        raise ValueError("it has no faces; is it an OBJ file, in UTF-8?")
    if np.min(triangles) < 0 or np.max(triangles) >= len(vertices):
        raise ValueError("a face names a vertex that is not there")
    low, high = np.min(vertices, 0), np.max(vertices, 0)
    foot = (low + high) / 2 - [0, (high - low)[1] / 2, 0]
    return (vertices - foot) * 2 / (high - low).max(), triangles


def make_scene(model):
    def of(program, colour, roughness=0.0):
        return {"closest_hit": program, "data": Material(np.array(colour, "f4"), roughness)}

    ground = [[-900, 0, -900], [0, 0, 900], [900, 0, -900]]
    clay, clear = of(diffuse, [0.8, 0.3, 0.2]), of(glass, [1, 1, 1])
    items = [
        rt.Triangles(ground, **of(diffuse, [0.45, 0.45, 0.42])),
        rt.Triangles(*model, **clay) if model else rt.Spheres([[0, 1, 0]], 1, **clear),
        rt.Spheres([[-2.2, 1, -0.6]], 1, **of(metal, [0.9, 0.65, 0.3], 0.15)),
        rt.Spheres([[2.2, 1, -0.6]], 1, **of(metal, [0.85, 0.85, 0.9])),
    ]
    rng = np.random.default_rng(4)
    for turn in np.arange(24) * math.tau / 24:
        radius, reach = rng.uniform(0.15, 0.3), rng.uniform(0.95, 1.25)
        centre = 3.6 * reach * math.cos(turn), radius, 2.1 * reach * math.sin(turn)
        items.append(rt.Spheres([centre], radius, **of(diffuse, rng.uniform(0.2, 0.95, 3) ** 2)))
    return rt.Scene(items)


def main():
    is_quick = px.Device().kind != "cuda"
    parser = argparse.ArgumentParser()
    parser.add_argument("picture", nargs="?", help="the file to write")
    parser.add_argument("model", nargs="?", help="an OBJ file, to stand in the middle")
    parser.add_argument("--width", type=int, default=320 if is_quick else 1280)
    parser.add_argument("--samples", type=int, default=16 if is_quick else 256)
    given = parser.parse_args()
    try:
        scene = make_scene(given.model and read_obj(given.model))
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read {given.model}: {error}")
    layers = px.zeros((3, given.width // 2, given.width, 3), px.f32)
    for sample in range(given.samples):
        render.over((given.width, given.width // 2))(scene, layers, sample)
        px.synchronize()
        print(f"\r[{'#' * (40 * (sample + 1) // given.samples):40}]", end="", file=sys.stderr)
    image = (
        rt.denoise(layers[0], albedo=layers[1], normal=layers[2]) if rt.has_optix() else layers[0]
    )
    colours = image.numpy()
    print(f"\n{given.samples} samples a pixel, of mean brightness {colours.mean():.3f}")
    if given.picture:
        Image.fromarray(np.uint8(255 * colours.clip(0, 1) ** (1 / 2.2))).save(given.picture)


if __name__ == "__main__":
    main()
