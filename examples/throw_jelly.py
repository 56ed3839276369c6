"""Find how to throw a block of jelly so that it bounces onto a mark, through 256 steps of MPM.

The material point method moves particles' mass and momentum to a grid and back. The stress is the
gradient of an energy, taken inside a kernel, and the throw's gradient goes back through it all.
`python throw_jelly.py throw.png` draws the first throw and the last.

Needs: PIL.
"""

import math
import sys

import numpy as np
from PIL import Image, ImageDraw

import pyptx as px

CELLS, WALL = 32, 3  # along each side; how many of them a wall takes
TIME_STEP, GRAVITY, STIFFNESS = 1.5e-3, 9.8, 15.0
STRETCHES, STEPS = 16, 16  # a checkpoint for each stretch of steps
MARK, TOLERANCE = (0.65, 0.25), 0.005


def energy(deformation):
    """Neo-Hookean, for each unit of mass."""
    swelling = math.log(np.linalg.det(deformation))
    return STIFFNESS / 2 * ((deformation**2).sum() - 2 * swelling + swelling**2)


def nodes_around(place):
    """The nine nearest nodes: each one's index, its weight, and the way to it."""
    corner = np.clip(np.floor(place * CELLS - 0.5), 0, CELLS - 3)
    x = place * CELLS - corner
    weights = (1.5 - x) ** 2 / 2, 0.75 - (x - 1) ** 2, (x - 0.5) ** 2 / 2
    row, column = int(corner[0]), int(corner[1])
    return [
        ((row + i, column + j), weights[i][0] * weights[j][1], (np.array([i, j]) - x) / CELLS)
        for i in range(3)
        for j in range(3)
    ]


@px.kernel
def to_grid(places, speeds, shears, deformations, momenta, masses):
    if (p := px.global_idx.x) < len(places):
        stress = px.grad(energy)(deformations[p]) @ deformations[p].T
        affine = shears[p] - 4 * CELLS**2 * TIME_STEP * stress
        for node, weight, way in nodes_around(places[p]):
            px.atomic.add(momenta, node, weight * (speeds[p] + affine @ way))
            px.atomic.add(masses, node, weight)


@px.kernel
def push_grid(momenta, masses, flow):
    i, j = px.global_idx.y, px.global_idx.x
    if i < CELLS and j < CELLS:
        speed = momenta[i, j] / (masses[i, j] + 1e-6) - np.array([0, GRAVITY * TIME_STEP])
        node = np.array([i, j])
        is_blocked = (node < WALL) & (speed < 0) | (node >= CELLS - WALL) & (speed > 0)
        flow[i, j] = np.where(is_blocked, 0, speed)


@px.kernel
def from_grid(flow, places, speeds, shears, deformations):
    if (p := px.global_idx.x) < len(places):
        speed, shear = np.zeros(2), np.zeros((2, 2))
        for node, weight, way in nodes_around(places[p]):
            speed += weight * flow[node]
            shear += 4 * CELLS**2 * weight * np.outer(flow[node], way)
        speeds[p], shears[p] = speed, shear
        places[p] += TIME_STEP * speed
        deformations[p] += TIME_STEP * shear @ deformations[p]


@px.checkpoint
def advance(particles):
    count = len(particles[0])
    for _ in range(STEPS):
        momenta, masses = px.zeros((CELLS, CELLS, 2), px.f32), px.zeros((CELLS, CELLS), px.f32)
        to_grid.over(count)(*particles, momenta, masses)
        push_grid.over((CELLS, CELLS))(momenta, masses, flow := px.empty_like(momenta))
        from_grid.over(count)(flow, *particles)


@px.kernel
def release(throw, speeds, deformations):
    if (p := px.global_idx.x) < len(speeds):
        speeds[p], deformations[p] = throw, np.eye(2)


@px.kernel
def measure_miss(places, miss):
    """For one block. The squared distance from the particles' centre to the mark."""
    total = np.zeros(2, np.float32)
    for p in range(px.thread_idx.x, len(places), px.block_dim.x):
        total += places[p]
    centre = np.array([px.block.sum(x) for x in total]) / len(places)
    miss[0] = ((centre - np.array(MARK)) ** 2).sum()


def simulate(throw, start):
    """The miss, and the places after each stretch."""
    count = len(start)
    places, speeds = start.copy(), px.empty_like(start)
    shears, deformations = (px.zeros((count, 2, 2), px.f32) for _ in range(2))
    release.over(count)(throw, speeds, deformations)
    frames = px.empty((STRETCHES, count, 2), px.f32)
    for stretch in range(STRETCHES):
        advance((places, speeds, shears, deformations))
        frames[stretch] = px.stop_gradient(places)
    measure_miss[1, 64](places, miss := px.empty(1, px.f32))
    return miss, frames


def draw(throws, path, side=320):
    image = Image.new("RGB", (side * len(throws), side), "white")
    pen = ImageDraw.Draw(image)
    for number, frames in enumerate(throws):
        origin, scale = np.array([number * side, side]), np.array([side, -side])
        pen.rectangle([number * side, 0, (number + 1) * side - 1, side - 1], outline="grey")
        for age, places in enumerate(frames[::-4][::-1]):
            for point in origin + scale * places:
                pen.circle(point.tolist(), 2, (200 - 45 * age, 220 - 30 * age, 250 - 15 * age))
        pen.circle((origin + scale * MARK).tolist(), 6, outline="red", width=2)
    image.save(path)


def main():
    across = np.linspace(0, 0.15, 12, dtype=np.float32)
    start = px.asarray(np.stack(np.meshgrid(0.15 + across, 0.4 + across), -1).reshape(-1, 2))
    throw, change, throws = np.zeros(2, np.float32), 0, []
    for attempt in range(100):
        (miss, frames), slope = px.value_and_grad(simulate, has_aux=True)(px.asarray(throw), start)
        throws.append(frames.numpy())
        distance = math.sqrt(miss[0])
        print(f"throw {attempt}: {throw.round(3)} misses by {distance:.4f}")
        if distance < TOLERANCE:
            break
        change = 0.6 * change - 1.5 * slope.numpy()  # descent with momentum
        throw += change
    else:
        sys.exit("no throw reached the mark")
    for path in sys.argv[1:]:
        draw([throws[0], throws[-1]], path)


if __name__ == "__main__":
    main()
