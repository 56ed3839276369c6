"""A column of water falls and runs up the far wall, by smoothed particle hydrodynamics.

Each step rebuilds a `spatial.Grid`, sums the density around each particle, and then the forces.
A wall is a mirror: a particle near one also feels the images of its neighbours.
`python dam_break.py dam.png 120` draws six moments, with 120 particles across the column.

Needs: PIL.
"""

import math
import sys

import numpy as np
from PIL import Image, ImageDraw

import pyptx as px
from pyptx import spatial

ACROSS = int(sys.argv[2]) if sys.argv[2:] else 16
TANK, COLUMN, HEIGHT = 1.6, 0.4, 0.6  # metres: two widths, and the water's height
GRAVITY, SOUND_SPEED, VISCOSITY = 9.8, 25.0, 0.02
SPACING = COLUMN / ACROSS
RADIUS = 2.6 * SPACING
TIME_STEP = 0.4 * RADIUS / SOUND_SPEED
FRAMES, FRAME_TIME = 6, 0.3


def smoothing(distance):
    """Wendland's function, times a particle's area; and its slope, over the distance."""
    q, scale = distance / RADIUS, 7 / math.pi * (SPACING / RADIUS) ** 2
    return scale * (1 - q) ** 4 * (1 + 4 * q), -20 * scale / RADIUS**2 * (1 - q) ** 3


# What the sum gives at the start. It is a few percent over 1, which would blow the column apart.
REST = sum(smoothing(min(SPACING * math.dist(x, (3, 3)), RADIUS))[0] for x in np.ndindex(7, 7))


def neighbours(grid, places, i):
    """Each particle or image near particle `i`: its index, the way to it, and its axes' signs."""
    x, y = places[i]
    wall = px.f32(0) if x < TANK / 2 else px.f32(TANK)
    for in_wall in range(1 + (abs(x - wall) < RADIUS)):
        for in_floor in range(1 + (y < RADIUS)):
            image = np.array([2 * wall - x if in_wall else x, -y if in_floor else y])
            signs = np.array([1 - 2 * in_wall, 1 - 2 * in_floor], np.float32)
            for j in grid.near(image):
                yield j, signs * (places[j] - image), signs


@px.kernel
def find_densities(grid, places, densities):
    """Relative to water at rest. It is never less, since water does not pull."""
    if (k := px.global_idx.x) < len(places):
        i, density = grid.order[k], 0.0
        for _, way, _ in neighbours(grid, places, i):
            density += smoothing(np.linalg.norm(way))[0]
        densities[i] = max(density / REST, 1)


@px.kernel
def find_accelerations(grid, places, speeds, densities, accelerations):
    def pressure_term(i):
        return SOUND_SPEED**2 * (densities[i] - 1) / densities[i] ** 2

    if (k := px.global_idx.x) < len(places):
        i, total = grid.order[k], np.array([0, -GRAVITY], np.float32)
        for j, way, signs in neighbours(grid, places, i):
            closing = max((speeds[i] - signs * speeds[j]) @ way, 0)
            friction = VISCOSITY * SOUND_SPEED * RADIUS * closing / (way @ way + RADIUS**2 / 400)
            slope = smoothing(np.linalg.norm(way))[1]
            total += (pressure_term(i) + pressure_term(j) + friction) * slope * way
        accelerations[i] = total


@px.kernel
def move(places, speeds, accelerations):
    if (i := px.global_idx.x) < len(places):
        speed = speeds[i] + TIME_STEP * accelerations[i]
        place = places[i] + TIME_STEP * speed
        margin = SPACING / 10  # on a wall itself, its image could not push a particle away
        inside = np.clip(place, margin, np.array([TANK - margin, math.inf]))
        places[i], speeds[i] = inside, np.where(inside == place, speed, 0)


def simulate(start):
    """The places and speeds at each frame."""
    places, speeds = px.asarray(start), px.zeros(start.shape, px.f32)
    densities, accelerations = px.empty(len(start), px.f32), px.empty_like(places)
    grid = spatial.Grid(places, RADIUS)
    with px.Graph() as step:
        grid.update(places)
        find_densities.over(len(start))(grid, places, densities)
        find_accelerations.over(len(start))(grid, places, speeds, densities, accelerations)
        move.over(len(start))(places, speeds, accelerations)
    yield start, speeds.numpy()
    for _ in range(FRAMES - 1):
        for _ in range(round(FRAME_TIME / TIME_STEP)):
            step.launch()
        yield places.numpy(), speeds.numpy()


def draw(frames, path, width=800, height=500):
    image = Image.new("RGB", (3 * width, 2 * height), "white")
    scale = (width - 40) / TANK
    for number, (places, speeds) in enumerate(frames):
        panel = Image.new("RGB", (width - 40, height - 40), (245, 245, 240))
        pen = ImageDraw.Draw(panel)
        paces = np.minimum(np.linalg.norm(speeds, axis=1) / 4, 1)
        for (x, y), pace in zip(scale * places, paces, strict=True):
            colour = int(10 + 130 * pace**2), int(60 + 160 * pace), int(160 + 90 * pace)
            pen.circle((x, panel.height - y), 0.7 * SPACING * scale, colour)
        pen.text(
            (panel.width / 2, 30), f"{number * FRAME_TIME:.1f} s", "grey", anchor="mm", font_size=28
        )
        image.paste(panel, (number % 3 * width + 20, number // 3 * height + 20))
    image.reduce(2).save(path)


def main():
    cells = np.indices((ACROSS, round(HEIGHT / SPACING)), np.float32).reshape(2, -1).T
    frames, energies = [], []
    for places, speeds in simulate(np.ascontiguousarray((cells + 0.5) * SPACING)):
        energies.append(np.mean(GRAVITY * places[:, 1] + (speeds**2).sum(1) / 2))
        front = places[:, 0].max()
        print(f"{len(frames) * FRAME_TIME:.1f} s: front at {front:.2f} m, {energies[-1]:.2f} J/kg")
        frames.append((places, speeds))
    assert max(places[:, 0].max() for places, _ in frames) > 0.99 * TANK
    assert max(energies) < 1.02 * energies[0]
    for path in sys.argv[1:2]:
        draw(frames, path)


if __name__ == "__main__":
    main()
