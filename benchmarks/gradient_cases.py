"""Five ops as a user would write them, with random inputs for each. None has a backward."""

import math

import numpy as np
import torch

import pyptx as px

SIDE = 16  # of a tile of pixels
THREADS = 256


@px.kernel
def diffuse(u, rate, out):
    i, j = px.global_idx.y, px.global_idx.x
    rows, columns = u.shape
    if 0 < i < rows - 1 and 0 < j < columns - 1:
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        out[i, j] = u[i, j] + rate[i, j] * (around - 4 * u[i, j])
    elif i < rows and j < columns:
        out[i, j] = 0


@px.op
def stencil(u, rate):
    out = px.empty_like(u)
    diffuse[(-(-u.shape[1] // 64), -(-u.shape[0] // 4)), (64, 4)](u, rate, out)
    return out


def stencil_inputs(side):
    return torch.randn(side, side), torch.rand(side, side)


@px.kernel(fastmath=True)
def attract(bodies, out):
    """A body is a place and a mass. Their number is a multiple of THREADS."""
    near, t = px.shared((THREADS, 4), px.f32), px.thread_idx.x
    own, total = bodies[px.global_idx.x, :3].copy(), np.zeros(3, np.float32)
    for start in range(0, len(bodies), THREADS):
        near[t] = bodies[start + t]
        px.sync_threads()
        for j in range(THREADS):
            gap = near[j, :3] - own
            total += near[j, 3] * px.rsqrt(gap @ gap + 0.01) ** 3 * gap
        px.sync_threads()
    out[px.global_idx.x] = total


@px.op
def n_body(bodies):
    out = px.empty((len(bodies), 3), px.f32)
    attract[len(bodies) // THREADS, THREADS](bodies, out)
    return out


def n_body_inputs(count):
    return (torch.rand(count, 4),)


def nodes_around(place):
    """The 27 nearest: each one's index, its weight, and the way to it. A cell has side 1."""
    corner = np.floor(place - 0.5)
    x = place - corner
    weights = (1.5 - x) ** 2 / 2, 0.75 - (x - 1) ** 2, (x - 0.5) ** 2 / 2
    a, b, c = int(corner[0]), int(corner[1]), int(corner[2])
    return [
        (
            (a + i, b + j, c + k),
            weights[i][0] * weights[j][1] * weights[k][2],
            np.array([i, j, k]) - x,
        )
        for i in range(3)
        for j in range(3)
        for k in range(3)
    ]


@px.kernel(fastmath=True)
def to_grid(places, speeds, strains, momenta, masses):
    if (p := px.global_idx.x) < len(places):
        strain = strains[p].copy()
        stress = strain @ strain.T + (math.log(np.linalg.det(strain)) - 1) * np.eye(3)
        for node, weight, way in nodes_around(places[p]):
            px.atomic.add(momenta, node, weight * (speeds[p] - 0.1 * stress @ way))
            px.atomic.add(masses, node, weight)


@px.kernel(fastmath=True)
def to_flow(momenta, masses, flow):
    if (i := px.global_idx.x) < len(masses):
        flow[i] = momenta[i] / (masses[i] + 0.01) - np.array([0, 0.1, 0])


@px.kernel(fastmath=True)
def from_grid(flow, places, strains, new_places, new_speeds, new_strains):
    if (p := px.global_idx.x) < len(places):
        speed, shear = np.zeros(3), np.zeros((3, 3))
        for node, weight, way in nodes_around(places[p]):
            speed += weight * flow[node]
            shear += weight * np.outer(flow[node], way)
        new_places[p], new_speeds[p] = places[p] + 0.1 * speed, speed
        new_strains[p] = strains[p] + 0.4 * shear @ strains[p]


@px.op
def mpm(places, speeds, strains, cells):
    momenta, masses = px.zeros((cells,) * 3 + (3,), px.f32), px.zeros((cells,) * 3, px.f32)
    flow, results = px.empty_like(momenta), [px.empty_like(x) for x in (places, speeds, strains)]
    to_grid.over(len(places))(places, speeds, strains, momenta, masses)
    to_flow.over(masses.size)(momenta.reshape(-1, 3), masses.reshape(-1), flow.reshape(-1, 3))
    from_grid.over(len(places))(flow, places, strains, *results)
    return tuple(results)


def mpm_inputs(cells):
    """Eight particles in each cell of the middle, in the cells' order."""
    steps = torch.arange(cells // 4, cells * 3 // 4).float()
    places = torch.cartesian_prod(steps, steps, steps).repeat_interleave(8, 0)
    strains = torch.eye(3) + 0.05 * torch.randn(len(places), 3, 3)
    return places + torch.rand_like(places), torch.randn_like(places), strains, cells


def distance_of(splat, x, y):
    """A splat is a centre, the three terms of a quadratic form, an opacity and a colour."""
    dx, dy = x - splat[0], y - splat[1]
    return splat[2] * dx * dx + splat[3] * dx * dy + splat[4] * dy * dy


@px.kernel(fastmath=True)
def paint(splats, lists, image):
    """A block goes through its tile's list from front to back, until its pixels are opaque."""
    order, batch = lists[px.block_idx.y, px.block_idx.x], px.shared((THREADS, 9), px.f32)
    x, y, t = px.global_idx.x, px.global_idx.y, px.thread_idx.y * SIDE + px.thread_idx.x
    colour, clearness = np.zeros(3, np.float32), px.f32(1)
    for start in range(0, len(order), THREADS):
        batch[t] = splats[order[start + t]]
        px.sync_threads()
        for j in range(THREADS):
            if clearness < 1e-4:
                break
            cover = batch[j, 5] * math.exp(-distance_of(batch[j], px.f32(x), px.f32(y)))
            if cover > 1 / 255:
                colour += clearness * cover * batch[j, 6:]
                clearness *= 1 - cover
        px.sync_threads()
    image[y, x] = colour


@px.op
def rasterise(splats, lists):
    rows, columns, _ = lists.shape
    image = px.empty((rows * SIDE, columns * SIDE, 3), px.f32)
    paint[(columns, rows), (SIDE, SIDE)](splats, lists, image)
    return image


def rasterise_inputs(side):
    """Each tile lists the splats of the 16 tiles around it, in their order of depth."""
    tiles, each = side // SIDE, 32
    steps = torch.arange(tiles + 3)
    homes = torch.cartesian_prod(steps, steps).flip(1).repeat_interleave(each, 0)
    splats = torch.rand(len(homes), 9)
    splats[:, :2] = (homes - 1.5 + splats[:, :2]) * SIDE
    splats[:, 2:5] = (splats[:, 2:5] + torch.tensor([0.3, -0.5, 0.3])) / 40
    splats[:, 5] *= 0.9
    numbers = torch.arange(len(homes)).view(tiles + 3, tiles + 3, each)
    lists = numbers.unfold(0, 4, 1).unfold(1, 4, 1).reshape(tiles, tiles, -1)
    return splats, lists.gather(2, torch.rand(len(homes))[lists].argsort(2)).int()


@px.kernel
def normalise(x, weight, bias, out):
    row, n = px.block_idx.x, x.shape[1]
    own = range(px.thread_idx.x, n, px.block_dim.x)
    mean = px.block.sum(sum(x[row, j] for j in own)) / n
    scale = px.rsqrt(px.block.sum(sum((x[row, j] - mean) ** 2 for j in own)) / n + 1e-5)
    for j in own:
        out[row, j] = (x[row, j] - mean) * scale * weight[j] + bias[j]


@px.op
def layer_norm(x, weight, bias):
    out = px.empty_like(x)
    normalise[len(x), THREADS](x, weight, bias, out)
    return out


def layer_norm_inputs(rows):
    return torch.randn(rows, 2048), torch.randn(2048), torch.randn(2048)
