"""`BVH` against brute force in f64."""

import numpy as np
import pytest
from support import costly

import pyptx as px
from pyptx import spatial
from pyptx.spatial import layout

INF, NAN = np.inf, np.nan
# A software adapter takes seconds to compile each walk. The tests of meshes run one there.
pytestmark = pytest.mark.thorough("webgpu")


@px.kernel
def tally(pool, start, kind, queries, seen):
    """How often each query yields each box. A query is a ray, two corners, or a ball."""
    if (i := px.global_idx.x) < len(queries):
        bvh, q = spatial.BVH.at(pool, start), queries[i]
        if kind == 0:
            found = bvh.along(spatial.Ray(q[:3], q[3:6], q[6], q[7]))
            for box in found:
                seen[i, box] += 1
        elif kind == 1:
            for box in bvh.overlapping(q[:3], q[3:6]):
                seen[i, box] += 1
        else:
            for box in bvh.around(spatial.Ball(q[:3], q[3])):
                seen[i, box] += 1


def yielded(pool, kind, queries, count, start=0):
    padded = np.zeros((len(queries), 8), np.float32)
    padded[:, : queries.shape[1]] = queries
    seen = px.zeros((len(queries), count + 2), px.i32)
    tally.over(len(queries))(pool, start, kind, padded, seen)
    seen = seen.numpy()
    assert seen.max() <= 1 and not seen[:, count:].any()
    return seen[:, :count] == 1


def are_valid(boxes):
    return (boxes[:, 0] <= boxes[:, 1]).all(-1)


def rays_meet(boxes, rays, slack):
    origin, direction = np.float64(rays[:, None, :3]), np.float64(rays[:, None, 3:6])
    with np.errstate(all="ignore"):
        lower, upper = boxes[:, 0] - origin, boxes[:, 1] - origin
        is_between = (lower <= 0) & (upper >= 0)
        ends = np.stack([lower / direction, upper / direction])
        near = np.where(direction == 0, np.where(is_between, -INF, INF), ends.min(0)).max(-1)
        far = np.where(direction == 0, np.where(is_between, INF, -INF), ends.max(0)).min(-1)
        size = np.maximum(abs(lower), abs(upper)).max(-1) / abs(direction).max(-1)
        margin = slack * size if slack else 0
        meets = np.maximum(near, rays[:, 6:7]) - margin <= np.minimum(far, rays[:, 7:8])
    return (meets & (near < INF) | (margin == INF)) & are_valid(boxes)


def check_queries(pool, boxes, start=0):
    """Queries start and end on the boxes' own corners too, where rounding matters most."""
    rng, count = np.random.default_rng(1), len(boxes)
    corners = boxes.reshape(-1, 3)
    places = np.concatenate([corners[(abs(corners) < 1e18).all(1)], rng.random((20, 3), "f4")])
    a, b = places[rng.integers(len(places), size=(2, 96))]

    direction = np.where(rng.random(a.shape) < 0.2, rng.choice([0.0, -0.0], a.shape), b - a)
    direction[abs(direction).max(1) < 1e-30] = 1
    limits = np.float32([[0, INF], [0, 1], [1, 1], [-INF, 0.5]])[np.arange(len(a)) % 4]
    rays = np.float32(np.hstack([a, direction, limits]))
    found = yielded(pool, 0, rays, count, start)
    assert (found >= rays_meet(boxes, rays, 0)).all()
    assert (found <= rays_meet(boxes, rays, 1e-5)).all()

    low, high = np.minimum(a, b), np.maximum(a, b)
    low[0], high[0] = -INF, INF
    overlap = ((boxes[:, 0] <= high[:, None]) & (low[:, None] <= boxes[:, 1])).all(-1)
    assert (
        yielded(pool, 1, np.hstack([low, high]), count, start) == overlap & are_valid(boxes)
    ).all()

    radius = np.float32(np.linalg.norm(np.float64(b - a), axis=1, keepdims=True))
    centre = np.float64(a[:, None])
    distance = np.linalg.norm(np.clip(centre, boxes[:, 0], boxes[:, 1]) - centre, axis=-1)
    found = yielded(pool, 2, np.hstack([a, radius]), count, start)
    assert (found >= (distance <= radius) & are_valid(boxes)).all()
    assert (found <= (distance <= radius * 1.00001 + 1e-18) & are_valid(boxes)).all()


def scattered(count, seed=0):
    rng = np.random.default_rng(seed)
    lower = rng.random((count, 3), np.float32)
    sizes = rng.random((count, 3), np.float32) * (rng.random((count, 3)) < 0.8)  # some are flat
    return np.stack([lower, lower + sizes / 4], 1)


def spoilt(count):
    boxes = scattered(count)
    boxes[::5, 0, 1], boxes[1::5, 1, 2], boxes[2::5, 1, 0] = NAN, NAN, -1
    boxes[3], boxes[8, 1, 0], boxes[13] = [[-INF], [INF]], INF, [[-3e38], [3e38]]
    return boxes


def skewed(count):
    """Each is half as far and as large as the last, which makes the deepest tree."""
    lower = 2.0 ** -(np.arange(count)[:, None] // 3 % 60) * np.eye(3)[np.arange(count) % 3]
    return np.float32(np.stack([lower, lower * 1.5], 1))


SCENES = {
    **{f"{count} boxes": scattered(count) for count in (0, 1, 2, 3, 65, 700)},
    "spoilt": spoilt(200),
    "none valid": scattered(9)[:, ::-1] * [[1], [-1]] - [[0], [1]],
    "duplicates": scattered(3).repeat(100, axis=0),
    "skewed": skewed(400),
    "outliers": np.concatenate([scattered(200), scattered(2) * 1e30, scattered(2) * 1e6]),
}


@pytest.mark.parametrize("name", SCENES)
def test_queries(device, name):
    boxes = np.float32(SCENES[name])
    bvh = spatial.BVH(boxes)
    check_queries(bvh.buffer, boxes)
    valid = boxes[are_valid(boxes)]
    bounds = [*valid[:, 0].min(0, initial=INF), *valid[:, 1].max(0, initial=-INF)]
    assert bvh.buffer.numpy()[:6].tolist() == bounds


def test_queries_that_are_no_shapes_find_nothing(device):
    pool = spatial.BVH(spoilt(50)).buffer
    rays = np.float32([[0.5, 0.5, 0, 0, 0, 1, 0, INF]] * 12)
    rays[np.arange(8), np.arange(8)] = NAN
    rays[8, 5], rays[9, 0], rays[10, 5], rays[11, 6:] = 0, INF, INF, (2, 1)
    assert not yielded(pool, 0, rays, 50).any()
    assert not yielded(pool, 1, np.float32([[0, 0, NAN, 1, 1, 1], [1, 0, 0, 0, 1, 1]]), 50).any()
    balls = np.float32([[NAN, 0, 0, INF], [INF, 0, 0, INF], [0, 0, 0, NAN], [0, 0, 0, -1]])
    assert not yielded(pool, 2, balls, 50).any()


def test_refit_and_update(device):
    bvh = spatial.BVH(spoilt(200))
    address = bvh.buffer.address
    for boxes in scattered(200, seed=3), spoilt(200)[::-1].copy():
        bvh.refit(boxes)
        check_queries(bvh.buffer, boxes)
    bvh.update(boxes := scattered(77))
    check_queries(bvh.buffer, boxes)
    assert bvh.buffer.address == address


def test_a_tree_stays_in_its_part_of_a_pool_and_can_be_moved(device):
    boxes, size = scattered(35), spatial.BVH.size(35)
    pool = px.full(64 + 2 * size, 7, px.f32)
    spatial.BVH(boxes, buffer=pool[32 : 32 + size])
    assert size % 32 == 0 and (np.delete(pool.numpy(), np.s_[32 : 32 + size]) == 7).all()
    pool[64 + size :] = pool[32 : 32 + size]
    pool[: 64 + size] = 0
    check_queries(pool, boxes, start=64 + size)


def lattice():
    """8 cubes along each side, in random order."""
    lower = np.random.default_rng(0).permutation(np.indices((8, 8, 8), "f4").reshape(3, -1).T)
    return np.stack([lower, lower + 0.5], 1)


def node_sizes(boxes):
    nodes = spatial.BVH(boxes).buffer.numpy()[layout.HEADER :][: layout.NODE * (len(boxes) - 1)]
    sides = nodes.reshape(-1, 4, 2, 2)[:, : layout.LINKS]
    return (sides[..., 1] - sides[..., 0]).max(1).ravel()


@pytest.mark.parametrize("intruder", [(1e6, 1e6), (-1e30, -1e30), (-99, 107), (-INF, INF)])
def test_a_far_or_a_large_box_does_not_spoil_the_tree(cpu, intruder):
    sizes = node_sizes(np.float32([*lattice(), np.transpose([intruder] * 3)]))
    assert (sizes > 8).sum() <= 1
    assert sizes[sizes <= 8].sum() < 1.1 * node_sizes(lattice()).sum()


@px.kernel
def first_box(bvh, boxes, rays, out):
    """Along z, so that a box is entered at its lower side."""
    if (i := px.global_idx.x) < len(rays):
        ray, best, visits = spatial.Ray(rays[i], (0, 0, 1)), -1, 0
        for box in bvh.along(ray):
            visits += 1
            if (t := boxes[box, 0, 2] - ray.origin[2]) <= ray.tmax:
                best, ray.tmax = box, t
        out[i] = best, visits


@pytest.mark.thorough
def test_lowering_tmax_prunes(device):
    boxes = lattice()
    front = np.flatnonzero(boxes[:, 0, 2] == 0)
    rays, out = boxes[front, 0] + np.float32([0.25, 0.25, -1]), px.zeros((len(front), 2), px.i32)
    first_box.over(len(rays))(spatial.BVH(boxes), boxes, rays, out)
    assert out.numpy().tolist() == [[box, 1] for box in front]


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [
        costly(lambda x: x.reshape(-1, 6), np.float32),
        costly(np.asfortranarray, np.float64),
        costly(lambda x: px.asarray(x.repeat(2, axis=0))[::2], np.float16),
    ],
)
def test_other_layouts_and_types(device, convert, dtype):
    boxes = scattered(40).astype(dtype)
    check_queries(spatial.BVH(convert(boxes)).buffer, np.float32(boxes))


def test_refusals(cpu):
    boxes = scattered(9)
    bvh, words = spatial.BVH(boxes), px.zeros(1000, px.f32)
    for error, message, call in [
        (TypeError, "must be an array", lambda: spatial.BVH(None)),
        (TypeError, "type of `boxes`", lambda: spatial.BVH(np.int32(boxes))),
        (ValueError, r"\(n, 2, 3\) or \(n, 6\)", lambda: spatial.BVH(boxes[:, 0])),
        (ValueError, "at least 160 words", lambda: spatial.BVH(boxes, buffer=words[:159])),
        (TypeError, "array of f32", lambda: spatial.BVH(boxes, buffer=words.view(px.i32))),
        (TypeError, "array of f32", lambda: spatial.BVH(boxes, buffer=[0.0] * 999)),
        (ValueError, "16 bytes", lambda: spatial.BVH(boxes, buffer=words[1:])),
        (ValueError, "contiguous", lambda: spatial.BVH(boxes, buffer=words[::2])),
        (ValueError, "at least", lambda: bvh.update(scattered(20))),
        (ValueError, "has 9 boxes", lambda: bvh.refit(boxes[1:])),
        (ValueError, "that built", lambda: spatial.BVH.at(bvh.buffer, 0).refit(boxes)),
        (ValueError, "from 0 to", lambda: spatial.BVH.size(-1)),
        (ValueError, "from 0 to", lambda: spatial.BVH.size(1 << 31)),
    ]:
        with pytest.raises(error, match=message):
            call()
    check_queries(bvh.buffer, boxes)
