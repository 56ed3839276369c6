"""`Grid` against brute force in f64."""

import numpy as np
import pytest
from support import costly

import pyptx as px
from pyptx import spatial

INF, NAN = np.inf, np.nan


@px.kernel
def tally(grid, points, queries, seen, offsets):
    if (i := px.global_idx.x) < len(queries):
        for j in grid.near(queries[i]):
            seen[i, j] += 1
            offsets[i, j] = grid.offset(queries[i], points[j])


def check(grid, points, radius, period=None, is_exact=False):
    """Within rounding of the radius either answer is right, unless the arithmetic `is_exact`."""
    others = np.random.default_rng(1).uniform(-1, 2, (20, points.shape[1])) * (not is_exact)
    queries = np.concatenate([points[-300:], others], dtype=points.dtype)
    seen = px.zeros((len(queries), len(points) + 1), px.i32)
    offsets = px.zeros((*seen.shape, points.shape[1]), points.dtype)
    tally.over(len(queries))(grid, points, queries, seen, offsets)
    seen, offsets = seen.numpy()[:, :-1], offsets.numpy()[:, :-1]

    periods = np.array([x or INF for x in np.broadcast_to(period, points.shape[1])], points.dtype)
    with np.errstate(all="ignore"):
        a, b = (np.fmod(np.float64(x), periods) for x in (queries[:, None], points))
        wanted = b - a - np.nan_to_num(periods * np.rint((b - a) / periods))
        distance = np.linalg.norm(wanted, axis=-1)
    slack = 4 * np.finfo(points.dtype).eps * periods[periods < INF].max(initial=radius)
    slack *= not is_exact
    assert (seen >= (distance <= radius - slack)).all()
    assert (seen <= (distance <= radius + slack)).all()
    is_clear = (seen == 1) & (abs(wanted) < periods / 2 - slack).all(-1)  # one way is shorter
    assert np.allclose(offsets[is_clear], wanted[is_clear], rtol=0, atol=slack)
    assert sorted(grid.order.numpy()) == list(range(len(points)))
    return seen.sum()


def cloud(count, axes=3, dtype=np.float32):
    return np.random.default_rng(0).uniform(-0.5, 1.5, (count, axes)).astype(dtype)


def with_strays(points):
    """Each stray is there twice, and has a neighbour in the next float."""
    huge = np.finfo(points.dtype).max
    far = [1e3, -2e6, 1.7e6, 5e6, 3e9, -1e19, 1e30, huge / 2, NAN, INF, -INF]
    strays = np.tile(points[: len(far)], (6, 1))
    strays[: 3 * len(far), 0] = strays[3 * len(far) :, -1] = [
        *far * 2,
        *np.nextafter(np.array(far, points.dtype), 0),
    ]
    return np.concatenate([points, strays])


@pytest.mark.parametrize("count", [0, 1, 20, 1500])
@pytest.mark.parametrize("radius", [0.2, 1e-9, 5.0])
def test_neighbours(device, count, radius):
    assert check(spatial.Grid(cloud(count), radius), cloud(count), radius) >= min(count, 300)


@pytest.mark.parametrize(
    ("axes", "dtype"), [(3, np.float32), costly(2, np.float32), costly(3, np.float64)]
)
def test_outliers_huge_coordinates_and_nan(device, axes, dtype):
    points = with_strays(cloud(400, axes, dtype))
    for radius in 0.2, 0.125, 1e-6:
        assert check(spatial.Grid(points, radius), points, radius) > 300


def test_points_at_exactly_the_radius(device):
    lattice = np.indices((9, 9, 9), np.float32).reshape(3, -1).T - 4
    for points, radius in (lattice * 3, 3), (lattice + 2**23, 1), (lattice / 4, 1.25):
        points = np.ascontiguousarray(points)
        assert check(spatial.Grid(points, radius), points, radius, is_exact=True) > 1500


def test_rows_that_share_buckets_are_not_confused(device):
    """In the smallest table, some of the nine rows around a point always overlap."""
    for seed in range(20):
        points = cloud(32) / 2 + np.random.default_rng(seed).uniform(-99, 99, 3).astype("f4")
        assert check(spatial.Grid(points, 0.5), points, 0.5) > 100


@pytest.mark.parametrize(
    ("period", "dtype"),
    [
        costly((1, 0.7), np.float32, on=["webgpu"]),
        costly((None, 2.0, 0.5), np.float32),
        costly((1, 1, 1), np.float32),
        costly((1, None), np.float64),
    ],
)
def test_periods_of_few_cells_and_of_many(device, period, dtype):
    points = with_strays(cloud(300, len(period), dtype))
    points[:8] = np.array([0, -1e-9, 1e-9, 1, 1 - 1e-7, 0.7, -1, 2])[:, None]
    points = points[::-1].copy()
    for radius in 3, 0.9, 0.45, 0.3, 0.24, 0.1, 0.003, 1e-8:
        assert check(spatial.Grid(points, radius, period), points, radius, period) > 200


def test_update_with_other_counts(device):
    grid = spatial.Grid(cloud(500), 0.3)
    address = grid.order.address
    for count in 500, 0, 30, 900:
        points = cloud(count) * 0.9
        grid.update(points)
        check(grid, points, 0.3)
        assert (grid.order.address == address) == (count <= 500)


def test_numpy_data_follows_it_to_its_device(device):
    grid = spatial.Grid(cloud(50), 0.3)
    with px.Device("cpu"):
        grid.update(cloud(500))
    assert grid.order.device == device and check(grid, cloud(500), 0.3)


def test_the_order_keeps_neighbours_together(device):
    points = cloud(4000)
    steps = np.diff(points[spatial.Grid(points, 0.25).order.numpy()], axis=0)
    assert np.median(np.linalg.norm(steps, axis=1)) < 0.25


@px.kernel
def add_overlaps(grid, points, total):
    if (i := px.global_idx.x) < len(points):
        energy = 0.0
        for j in grid.near(points[i]):
            offset = grid.offset(points[i], points[j])
            energy += (0.09 - offset @ offset) ** 2
        px.atomic.add(total, 0, energy)


@pytest.mark.thorough("webgpu")
@pytest.mark.parametrize("period", [None, costly(2.0)])
def test_gradient_of_a_loop_over_neighbours(device, period):
    def energy(points):
        total = px.zeros(1, points.dtype)
        add_overlaps.over(len(points))(spatial.Grid(points, 0.3, period), points, total)
        return total

    points = cloud(300)
    offsets = np.float64(points) - points[:, None]
    if period:
        offsets -= period * np.rint(offsets / period)
    overlaps = np.maximum(0.09 - (offsets**2).sum(-1, keepdims=True), 0)
    assert np.allclose(px.grad(energy)(points), 8 * (overlaps * offsets).sum(1), atol=1e-5)


def test_refusals(cpu):
    points = cloud(9)
    grid = spatial.Grid(points, 1)
    for error, message, call in [
        (ValueError, r"\(n, 2\) or \(n, 3\)", lambda: spatial.Grid(cloud(9, 4), 1)),
        (TypeError, "f32, f64", lambda: spatial.Grid(np.int32(points), 1)),
        (TypeError, "must be a number", lambda: spatial.Grid(points, "1")),
        *[(ValueError, "`radius`", lambda x=x: spatial.Grid(points, x)) for x in (0, -1, NAN, INF)],
        *[(ValueError, "`period`", lambda x=x: spatial.Grid(points, 1, x)) for x in (0, (1, 1))],
        (TypeError, "type of `points`", lambda: grid.update(np.float64(points))),
        (ValueError, r"\(n, 3\)", lambda: grid.update(points[:, :2])),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_update_reads_the_radius_and_the_period_again(device):
    grid = spatial.Grid(points := cloud(200), 0.1, 3.0)
    grid.radius, grid.period = 0.3, np.array(1.0)
    grid.update(points)
    check(grid, points, 0.3, 1.0)
