"""`Mesh` against brute force in f64."""

import itertools

import numpy as np
import pytest
from support import costly, run_python

import pyptx as px
from pyptx import spatial

INF, NAN = np.inf, np.nan


def cast_rays(mesh, rays, out):
    if (i := px.global_idx.x) < len(rays):
        hit = mesh.closest(rays[i, :3], rays[i, 3:6], tmin=rays[i, 6], tmax=rays[i, 7])
        out[i] = hit.found, hit.primitive, hit.t, hit.u, hit.v, hit.front


cast = px.kernel(cast_rays)


@px.kernel
def project(mesh, points, out):
    if (i := px.global_idx.x) < len(points):
        near = mesh.closest_point(points[i, :3], points[i, 3])
        out[i] = near.found, near.primitive, near.distance, near.u, near.v, *near.point


def results(kernel, mesh, rows, width):
    out = px.zeros((len(rows), width), px.f32)
    kernel.over(len(rows))(mesh, np.ascontiguousarray(rows, np.float32), out)
    return np.float64(out.numpy()).T


def as_rays(origins, directions, tmin=0, tmax=INF):
    rays = np.empty((len(directions), 8), np.float32)
    rays[:, :3], rays[:, 3:6], rays[:, 6], rays[:, 7] = origins, directions, tmin, tmax
    return rays


def soup(count, seed=0):
    rng = np.random.default_rng(seed)
    corners = rng.random((count, 1, 3)) + rng.normal(0, 0.1, (count, 3, 3))
    return np.float32(corners.reshape(-1, 3)), np.arange(3 * count, dtype=np.int32).reshape(-1, 3)


def rays_through_soup(count=200):
    rng = np.random.default_rng(1)
    origins, targets = rng.random((2, count, 3))
    directions = (targets - origins) * (rng.random((count, 3)) < 0.9) + [0, 1e-3, 0]
    return as_rays(
        origins, directions, rng.choice([0, -1, 0.3], count), rng.choice([INF, 1], count)
    )


def crossings(triangles, rays):
    """For each ray and triangle: t (infinite for a miss), u, v, and whether it faces the ray."""
    a, b, c = np.float64(triangles).transpose(1, 0, 2)
    origin, direction = np.float64(rays[:, None, :3]), np.float64(rays[:, None, 3:6])
    normal, turn = np.cross(b - a, c - a), np.cross(origin - a, direction)
    with np.errstate(all="ignore"):
        facing = -(direction * normal).sum(-1)
        t = ((origin - a) * normal).sum(-1) / facing
        u, v = ((c - a) * turn).sum(-1) / facing, ((a - b) * turn).sum(-1) / facing
    is_hit = (u >= 0) & (v >= 0) & (u + v <= 1) & (rays[:, 6:7] <= t) & (t <= rays[:, 7:8])
    return np.where(is_hit, t, INF), u, v, facing > 0


def check_closest_hits(mesh, triangles, scale=1):
    rays = rays_through_soup()
    triangles = np.concatenate([triangles, np.full((1, 3, 3), NAN)])
    t, u, v, front = crossings(triangles, rays)
    rays[:, :6] *= scale
    found, primitive, *got = results(cast, mesh, rays, 6)
    is_hit, best = t.min(1) < INF, t.argmin(1)
    assert (found == is_hit).all() and (primitive == np.where(is_hit, best, -1)).all()
    assert (got[0][~is_hit] == INF).all()
    for values, wanted in zip(got, (t, u, v, front), strict=True):
        assert np.allclose(values[is_hit], wanted[is_hit, best[is_hit]], rtol=1e-3, atol=1e-3)
    return is_hit.sum()


def distances(triangles, points):
    """By least squares on each face of a triangle: its corners, its edges and its inside."""
    best = np.full((len(points), len(triangles)), INF)
    for size in 1, 2, 3:
        for face in itertools.combinations(range(3), size):
            start, *others = np.float64(triangles[:, face]).transpose(1, 0, 2)
            edges = np.stack([x - start for x in others] or [0 * start], -1)
            offsets = (points[:, None] - start)[..., None]
            weights = np.linalg.pinv(edges, 1e-10) @ offsets
            is_inside = (weights >= 0).all((2, 3)) & (weights.sum((2, 3)) <= 1)
            gaps = np.linalg.norm((edges @ weights - offsets)[..., 0], axis=-1)
            best = np.where(is_inside, np.minimum(best, gaps), best)
    return best


@pytest.mark.parametrize("count", [0, 1, 2, 500])
def test_closest_hits(device, count):
    vertices, indices = soup(count)
    hits = check_closest_hits(spatial.Mesh(vertices, indices), vertices[indices])
    assert hits > 100 or count < 500


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**100])
def test_the_unit_of_length_does_not_matter(device, scale):
    vertices, indices = soup(100)
    assert check_closest_hits(spatial.Mesh(vertices * scale, indices), vertices[indices], scale)


def test_bad_triangles_are_never_found_until_a_refit_mends_them(device):
    vertices, indices = soup(300)
    broken = vertices.copy()
    broken[:90:3, 0], broken[91:180:3, 1], broken[182:270:3, 2] = NAN, INF, -INF
    indices[100:120, 0], indices[120:140, 2] = -1, 2**31 - 1
    triangles = vertices[indices % len(vertices)]
    triangles[100:140] = NAN
    lacking = triangles.copy()
    lacking[:90] = lacking[280:] = NAN
    mesh = spatial.Mesh(broken[:840], indices)
    assert check_closest_hits(mesh, lacking) > 20
    mesh.refit(vertices)
    assert check_closest_hits(mesh, triangles) > 40
    mesh.refit(vertices[:0])
    assert check_closest_hits(mesh, triangles[:0]) == 0
    mesh.update(*soup(50, seed=4))
    assert check_closest_hits(mesh, soup(50, seed=4)[0].reshape(-1, 3, 3))


def cube(cuts):
    """A closed surface from -1 to 1, with `cuts` cells along each edge."""
    a, b = np.indices((cuts, cuts)).reshape(2, -1, 1, 1)
    x, y = a + [[0, 1, 1], [0, 1, 0]], b + [[0, 0, 1], [0, 1, 1]]
    faces = [np.roll([x, y, 0 * x + z], k, axis=0) for k in range(3) for z in (0, cuts)]
    points, indices = np.unique(
        np.moveaxis(faces, 1, -1).reshape(-1, 3), axis=0, return_inverse=True
    )
    return points * 2 / cuts - 1, np.int32(indices).reshape(-1, 3)


@pytest.mark.parametrize(
    "kernel", [cast, costly(px.kernel(fma=False)(cast_rays))], ids=["fused", "unfused"]
)
@pytest.mark.parametrize("shape", ["cube", "ball", "far ball"])
def test_no_ray_slips_out_of_a_closed_surface(device, kernel, shape):
    """They aim at corners and edges, from all over the inside, and from very near their aim."""
    rng = np.random.default_rng(0)
    vertices, indices = cube(1 if shape == "cube" else 7)
    if shape != "cube":
        vertices /= np.linalg.norm(vertices, axis=1, keepdims=True)
    centre = np.array([300, -70, 11]) * (shape == "far ball")
    vertices = np.float32(vertices + centre)
    count = 20_000
    a, b, _ = np.float64(vertices[rng.permuted(rng.choice(indices, count), axis=1)]).swapaxes(0, 1)
    aims = a + (b - a) * rng.random((count, 1)) * rng.integers(0, 2, (count, 1))
    inside = centre + rng.uniform(-0.5, 0.5, (count, 3))
    origins = np.float32(aims + (inside - aims) * rng.choice([1, 0.03, 1e-3], (count, 1)))
    rays = as_rays(origins, aims - origins)
    found, _, t, *_ = results(kernel, spatial.Mesh(vertices, indices), rays, 6)
    assert found.all() and np.allclose(t, 1, atol=0.01)


@pytest.mark.thorough("webgpu")
@pytest.mark.parametrize("scale", [1, 2.0**-70, 2.0**90])
def test_closest_points(device, scale):
    vertices, indices = soup(60)
    indices[:5, 1], indices[5:10] = indices[:5, 0], indices[5:10, :1]  # lines and points
    vertices[32:60:3] = (vertices[30:60:3] + vertices[31:60:3]) / 2  # slivers
    rng = np.random.default_rng(2)
    points = np.float32([*rng.uniform(-0.3, 1.3, (150, 3)), *vertices[:60] + 0.01])
    radius = rng.choice([INF, 0.1], len(points))
    wanted = distances(vertices[indices], points)
    mesh, queries = spatial.Mesh(vertices * scale, indices), np.c_[points, radius] * scale
    found, primitive, distance, u, v, *point = results(project, mesh, queries, 8)
    assert (found == (wanted.min(1) <= radius)).all()
    found = found == 1
    assert (primitive[~found] == -1).all() and (distance[~found] == INF).all()
    assert np.allclose(distance[found] / scale, wanted.min(1)[found], atol=1e-6)
    point, weights = np.transpose(point)[found] / scale, np.c_[1 - u - v, u, v][found]
    corners = vertices[indices[np.int32(primitive[found])]]
    assert np.allclose(point, (weights[..., None] * corners).sum(1), atol=1e-6)
    assert np.allclose(
        np.linalg.norm(point - points[found], axis=1), wanted.min(1)[found], atol=1e-6
    )
    assert weights.min() > -1e-6


@px.kernel
def survey(mesh, rays, out):
    if (i := px.global_idx.x) < len(rays):
        origin, direction, tmin, tmax = rays[i, :3], rays[i, 3:6], rays[i, 6], rays[i, 7]
        out[i, 0] = sum(
            1 + x.primitive for x in mesh.hits(spatial.Ray(origin, direction, tmin, tmax))
        )
        out[i, 1] = mesh.occluded(origin, direction, tmin, tmax)
        out[i, 2] = sum(1 + k for k in mesh.overlapping(origin, origin + 0.25))
        out[i, 3:] = (*mesh.corners(i).ravel(),)


@pytest.mark.thorough
def test_every_hit_occlusion_overlaps_and_corners(device):
    (vertices, indices), rays = soup(200), rays_through_soup(200)
    triangles, numbers = vertices[indices], np.arange(1, 201)
    hits, occluded, overlaps, *corners = results(survey, spatial.Mesh(vertices, indices), rays, 12)
    is_hit, lower = crossings(triangles, rays)[0] < INF, rays[:, None, :3]
    assert (hits == is_hit @ numbers).all() and (occluded == is_hit.any(1)).all()
    overlap = (triangles.min(1) <= lower + 0.25) & (lower <= triangles.max(1))
    assert (overlaps == overlap.all(-1) @ numbers).all()
    assert (np.transpose(corners) == triangles.reshape(-1, 9)).all()


@px.kernel
def cast_at_parts(scene, rays, out):
    bvh, pool, starts = scene
    if (i := px.global_idx.x) < len(rays):
        ray, best = spatial.Ray(rays[i, :3], rays[i, 3:6], rays[i, 6], rays[i, 7]), -1
        for part in bvh.along(ray):
            for hit in spatial.Mesh.at(pool, starts[part]).hits(ray):
                best, ray.tmax = 30 * part + hit.primitive, hit.t
        out[i, 0] = best


@pytest.mark.thorough
def test_meshes_in_a_pool_inside_a_tree(device):
    (vertices, indices), rays = soup(120), rays_through_soup()
    size = spatial.Mesh.size(30)
    pool, starts = px.empty(4 * size, px.f32), np.arange(4) * size
    for start, part in zip(starts, indices.reshape(4, 30, 3), strict=True):
        spatial.Mesh(vertices, part, buffer=pool[start : start + size])
    bvh = spatial.BVH(pool.numpy().reshape(4, size)[:, :6].reshape(4, 2, 3).copy())
    t = crossings(vertices[indices], rays)[0]
    (best,) = results(cast_at_parts, (bvh, pool, starts), rays, 1)
    assert (best == np.where(t.min(1) < INF, t.argmin(1), -1)).all()


@pytest.mark.parametrize("dtype", [np.uint64, *map(costly, [np.int8, np.uint16, np.int64])])
def test_indices_of_any_integer_type(device, dtype):
    vertices, indices = soup(40)
    triangles, indices = vertices[indices], indices.astype(dtype)
    indices[:20, 1] += np.iinfo(dtype).min or 1 << np.iinfo(dtype).bits - 1  # only the top bit
    triangles[:20] = NAN
    assert check_closest_hits(spatial.Mesh(vertices, indices), triangles)


@pytest.mark.not_on_webgpu("other frameworks' memory")
@pytest.mark.parametrize("library", [*map(costly, ["torch", "jax", "cupy"])])
def test_arrays_of_frameworks(device, library):
    module, (vertices, indices) = pytest.importorskip(library), soup(100)
    if library == "cupy" and device.kind != "cuda":
        pytest.skip("CuPy has only a GPU")
    convert = {
        "torch": lambda x: module.tensor(x, device=str(device), requires_grad=x.dtype == "f4"),
        "jax": lambda x: module.device_put(x, module.devices(device.kind)[0]),
        "cupy": lambda x: module.asarray(x),
    }[library]
    mesh = spatial.Mesh(convert(vertices + 1), convert(indices))
    mesh.refit(convert(vertices))
    assert isinstance(mesh.buffer, px.Array) and check_closest_hits(mesh, vertices[indices])


@pytest.mark.gpu
def test_a_stream_of_pytorch_is_followed(gpu):
    torch, (vertices, indices) = pytest.importorskip("torch"), soup(100)
    points, corners = (torch.tensor(x, device="cuda") for x in (vertices, indices))
    buffer = torch.empty(spatial.Mesh.size(100), device="cuda")
    mesh, late = spatial.Mesh(points + 1, corners, buffer=buffer), torch.zeros_like(points)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(1 << 28)
        mesh.update(late.copy_(points), corners)
    torch.cuda.synchronize()
    assert mesh.buffer is buffer and check_closest_hits(mesh, vertices[indices])


def test_a_graph_rebuilds_it(device):
    vertices, indices = map(px.asarray, soup(100))
    mesh = spatial.Mesh(vertices, indices)
    with px.Graph() as graph:
        mesh.update(vertices, indices)
    vertices[...] = moved = soup(100, seed=5)[0]
    graph.launch()
    assert check_closest_hits(mesh, moved.reshape(-1, 3, 3))


@px.kernel
def add_distances(mesh, rays, total):
    if (i := px.global_idx.x) < len(rays):
        px.atomic.add(total, 0, mesh.closest(rays[i, :3], rays[i, 3:6]).t)


@pytest.mark.thorough
def test_a_hit_has_a_gradient_at_the_ray_and_none_at_the_vertices(device):
    def total_distance(vertices, indices, rays):
        total = px.zeros(1, px.f32)
        add_distances.over(len(rays))(spatial.Mesh(vertices, indices), rays, total)
        return total

    vertices, indices = cube(2)
    args = np.float32(vertices), indices, as_rays([0.1, 0.2, 0.5], [[0.1, 0.1, 2]])
    slopes = px.grad(total_distance, 2)(*args)
    assert np.allclose(slopes, [0, 0, -0.5, 0, 0, -0.125, 0, 0], atol=1e-6)
    with pytest.raises(px.CompileError, match="no gradient"):
        px.grad(total_distance, 0)(*args)


@pytest.mark.thorough("cpu")
def test_the_checker_finds_nothing(cpu, tmp_path):
    source = """
        import numpy as np, pyptx as px
        from pyptx import spatial

        @px.kernel
        def query(mesh, grid, points, out):
            if (i := px.global_idx.x) < len(points):
                p = points[i]
                out[i] = mesh.closest(p, p - 0.5).t, mesh.closest_point(p).u, sum(grid.near(p))

        points = np.random.default_rng(0).random((300, 3), np.float32)
        for count in 0, 1, 2, 300:
            indices = np.random.default_rng(0).integers(-1, 301, (count, 3))
            mesh = spatial.Mesh(points, indices)
            grid = spatial.Grid(points[:count], 0.1, (1, None, 1))
            query.over(300)(mesh, grid, points, np.empty_like(points))
        print("done")
    """
    assert "done" in run_python("check.py", source=source, cwd=tmp_path, PYPTX_CHECK="1").stdout


def test_refusals(cpu):
    vertices, indices = soup(9)
    small = px.empty(spatial.Mesh.size(9) - 1, px.f32)
    for error, message, call in [
        (TypeError, "type of `indices`", lambda: spatial.Mesh(vertices, vertices)),
        (TypeError, "type of `vertices`", lambda: spatial.Mesh(indices, indices)),
        (ValueError, "shape of `vertices`", lambda: spatial.Mesh(vertices[:, :2], indices)),
        (ValueError, "shape of `indices`", lambda: spatial.Mesh(vertices, indices.ravel())),
        (ValueError, "at least", lambda: spatial.Mesh(vertices, indices, buffer=small)),
        (ValueError, "at least", lambda: spatial.Mesh(vertices, indices).update(*soup(20))),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_short_loop_does_not_copy_its_search(cpu):
    @px.kernel
    def bounce(mesh, out, turns: px.Const[int]):
        for _ in range(turns):
            out[0] += mesh.closest(out[1:4], out[4:7]).t

    mesh = spatial.Mesh(np.eye(3, dtype=np.float32), np.array([[0, 1, 2]]))
    few, more = (bounce.compile(mesh, px.zeros(99), n, arch="sm_90").ptx for n in (2, 6))
    assert len(more) < 1.2 * len(few)
