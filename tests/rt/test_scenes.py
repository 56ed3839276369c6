"""`scene.closest` and `scene.occluded` against brute force, in kernels and raygen functions."""

import gc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import pyptx as px
from pyptx import rt
from pyptx.runtime.devices.cuda.optix import OptixProgram

from . import brute_force as oracle

FOUND = np.dtype(
    [(x, "f4") for x in "tuv"]
    + [(x, "i4") for x in ("primitive", "instance", "occluded")]
    + [("normal", "f4", 3), ("point", "f4", 3)]
)


def query(scene, rays, found, tmin, tmax, mask):
    if (i := px.global_idx.x) < len(rays):
        origin, direction = rays[i, :3], rays[i, 3:]
        hit = scene.closest(origin, direction, tmin, tmax, mask=mask)
        occluded = scene.occluded(origin, direction, tmin, tmax, mask=mask)
        found[i] = hit.t, hit.u, hit.v, hit.primitive, hit.instance, occluded, hit.normal, hit.point


as_raygen, as_kernel = rt.raygen(query), px.kernel(query)


def cast(scene, rays, tmin=0.0, tmax=np.inf, mask=255, kernel=as_raygen):
    found = px.zeros(len(rays), FOUND)
    kernel.over(len(rays))(scene, px.asarray(rays, px.f32), found, tmin, tmax, mask)
    return found.numpy()


def assert_nearest(found, tables):
    t, instance, primitive = oracle.nearest(tables)
    assert 0.05 < np.isfinite(t).mean() < 1
    np.testing.assert_array_equal(found["instance"], instance)
    np.testing.assert_array_equal(found["primitive"], primitive)
    np.testing.assert_array_equal(found["occluded"], np.isfinite(t))
    np.testing.assert_allclose(found["t"], t, atol=2e-4)


class Mixed:
    """Triangles three times, and spheres twice. All such scenes share their kernels."""

    def __init__(self, seed=0, **options):
        rng = self.rng = np.random.default_rng(seed)
        self.mesh = rt.Triangles(*oracle.random_triangles(rng, 40))
        centres, radii = rng.uniform(-1, 1, (9, 3)), rng.uniform(0.05, 0.2, 9)
        self.balls = rt.Spheres(centres.astype("f4"), radii.astype("f4"))
        self.transforms = np.array([oracle.random_transform(rng) for _ in range(3)])
        self.pair = rt.Instance(self.mesh, px.asarray(self.transforms[:2]), mask=[1, 2])
        square = np.vstack([self.transforms[2], [0, 0, 0, 1]])
        self.items = [self.mesh, self.balls, self.pair, rt.Instance(self.balls, square, mask=4)]
        self.scene, self.rays = rt.Scene(self.items, **options), oracle.random_rays(rng, 300)

    def placed(self):
        geometries = self.mesh, self.balls, self.mesh, self.mesh, self.balls
        return list(zip(geometries, [np.eye(4)[:3]] * 2 + [*self.transforms], strict=True))

    def tables(self, tmin=0):
        found = []
        for geometry, transform in self.placed():
            rays = oracle.in_space_of(transform, self.rays)
            if geometry is self.mesh:
                sides = oracle.on_triangles(rays, geometry.vertices, geometry.indices)[:1]
            else:
                sides = oracle.on_spheres(rays, geometry.centres, geometry.radii)
            found.append(np.min([np.where(t >= tmin, t, np.inf) for t in sides], 0))
        return found


def test_one_mesh(tracer):
    rng = np.random.default_rng(1)
    (vertices, indices), rays = oracle.random_triangles(rng, 100), oracle.random_rays(rng, 400)
    found = cast(rt.Scene([rt.Triangles(vertices, indices)]), rays)
    t, u, v = oracle.on_triangles(rays, vertices, indices)
    assert_nearest(found, [t])
    hit = found[hits := np.flatnonzero(found["primitive"] >= 0)]
    np.testing.assert_allclose(hit["u"], u[hits, hit["primitive"]], atol=1e-3)
    np.testing.assert_allclose(hit["v"], v[hits, hit["primitive"]], atol=1e-3)
    soup = cast(rt.Scene(rt.Triangles(vertices[indices].reshape(-1, 3).astype("f4"))), rays)
    np.testing.assert_array_equal(soup["primitive"], found["primitive"])


@pytest.mark.thorough("webgpu")
def test_instances_masks_and_ranges(tracer):
    mixed = Mixed()
    tables = mixed.tables()
    assert_nearest(cast(mixed.scene, mixed.rays), tables)
    hidden = [x + np.inf if k in (2, 4) else x for k, x in enumerate(tables)]
    assert_nearest(cast(mixed.scene, mixed.rays, mask=2), hidden)
    between = [np.where(x <= 1, x, np.inf) for x in mixed.tables(tmin=0.8)]
    assert_nearest(cast(mixed.scene, mixed.rays, 0.8, 1.0), between)


@pytest.mark.thorough("webgpu")
def test_points_and_normals_are_in_the_worlds_space(tracer):
    mixed = Mixed(2)
    found = cast(mixed.scene, mixed.rays)
    assert set(found["instance"]) == {-1, 0, 1, 2, 3, 4}
    for ray, hit in zip(mixed.rays, found, strict=True):
        if hit["instance"] >= 0:
            geometry, transform = mixed.placed()[hit["instance"]]
            np.testing.assert_allclose(hit["point"], ray[:3] + hit["t"] * ray[3:], atol=1e-5)
            inverse = np.linalg.inv(transform[:, :3])
            if geometry is mixed.mesh:
                a, b, c = geometry.vertices[geometry.indices[hit["primitive"]]]
                local = np.cross(b - a, c - a)
            else:
                centre = geometry.centres[hit["primitive"]]
                local = inverse @ (hit["point"] - transform[:, 3]) - centre
            normal = inverse.T @ local
            np.testing.assert_allclose(hit["normal"], normal / np.linalg.norm(normal), atol=1e-3)


@pytest.mark.thorough("webgpu")
def test_an_ordinary_kernel_and_a_raygen_function_share_a_scene(tracer):
    mixed = Mixed(3)
    for _ in range(20):  # from here on, the native launcher makes the kernel's launches
        assert_nearest(cast(mixed.scene, mixed.rays, kernel=as_kernel), mixed.tables())
    assert_nearest(cast(mixed.scene, mixed.rays), mixed.tables())
    fresh = Mixed(4)
    assert_nearest(cast(fresh.scene, fresh.rays, kernel=as_kernel), fresh.tables())


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.thorough("webgpu")
def test_refit_and_update(tracer, compact):
    mixed = Mixed(5, compact=compact)
    before = mixed.tables()
    mixed.mesh.vertices += mixed.rng.uniform(-0.2, 0.2, mixed.mesh.vertices.shape)
    assert_nearest(cast(mixed.scene, mixed.rays), before)  # it has its own copy
    mixed.balls.radii = mixed.balls.radii * 1.5
    mixed.transforms[0, :, 3] += 0.5
    mixed.pair.transform = mixed.transforms[:2]
    size = mixed.scene.nbytes
    mixed.scene.refit()
    assert_nearest(cast(mixed.scene, mixed.rays), mixed.tables())
    mixed.transforms[1, :, 3] -= 0.5
    mixed.scene.refit([])
    assert_nearest(cast(mixed.scene, mixed.rays), mixed.tables())
    mixed.mesh.indices = mixed.mesh.indices[::2]
    with pytest.raises(ValueError, match=r"use update\(\)"):
        mixed.scene.refit()
    mixed.scene.update()
    assert_nearest(cast(mixed.scene, mixed.rays), mixed.tables())
    assert mixed.scene.nbytes == size
    mixed.mesh.vertices, mixed.mesh.indices = oracle.random_triangles(mixed.rng, 200, 0.1)
    mixed.scene.update(mixed.items)
    assert_nearest(cast(mixed.scene, mixed.rays), mixed.tables())


@pytest.mark.thorough("webgpu")
def test_what_is_not_valid_is_never_hit(tracer):
    mixed = Mixed(6)
    tables, mesh, balls = mixed.tables(), mixed.mesh, mixed.balls
    vertices, sound = mesh.vertices.copy(), (balls.centres.copy(), balls.radii.copy())
    mesh.vertices[mesh.indices[:4, 1]] = [
        [np.nan] * 3,
        [np.inf, 0, 0],
        [0, -np.inf, 0],
        [np.nan] * 3,
    ]
    mesh.indices[4:8, 0] = -1, len(vertices), 1 << 32, 1 << 31
    balls.centres[0], balls.radii[1:4] = np.nan, (-0.2, np.nan, np.inf)
    mixed.pair.transform = np.array([mixed.transforms[0], np.zeros((3, 4))])
    mixed.scene.update()

    def without(triangles, spheres=slice(4)):
        kept = [table.copy() for table in tables]
        kept[0][:, triangles] = kept[2][:, triangles] = kept[3][:] = np.inf
        kept[1][:, spheres] = kept[4][:, spheres] = np.inf
        return kept

    assert_nearest(cast(mixed.scene, mixed.rays), without(slice(0, 8)))
    mesh.vertices = vertices
    mixed.scene.refit()
    assert_nearest(cast(mixed.scene, mixed.rays), without(slice(4, 8)))
    balls.centres[:], balls.radii[:] = sound
    mixed.scene.refit()
    assert_nearest(cast(mixed.scene, mixed.rays), without(slice(4, 8), slice(0)))


@pytest.mark.thorough("webgpu")
def test_rays_that_are_not_valid_meet_nothing(tracer):
    mixed = Mixed(7)
    rays = mixed.rays.copy()
    rays[::4, 0], rays[1::4, 4], rays[2::4, 3:], rays[3::4, 5] = np.nan, np.nan, 0, np.inf
    cases = [(rays, 0.0, np.inf, 255), (mixed.rays, 0.0, np.inf, 0)]
    cases += [
        (mixed.rays, *x, 255) for x in [(2.0, 0.5), (np.nan, 9.0), (0.0, np.nan), (-2.0, -1.0)]
    ]
    for case in cases:
        found = cast(mixed.scene, *case)
        assert (found["primitive"] == -1).all() and not found["occluded"].any()


@pytest.mark.thorough("webgpu")
def test_empty_geometry_and_empty_scenes(tracer):
    mixed = Mixed(8)
    nothing = rt.Triangles(np.zeros((0, 3)), np.zeros((0, 3), int))
    for items in [], [nothing], [nothing, rt.Spheres([], 1.0)]:
        found = cast(rt.Scene(items), mixed.rays)
        assert (found["instance"] == -1).all() and np.isinf(found["t"]).all()
    found = cast(rt.Scene([nothing, mixed.balls, mixed.mesh]), mixed.rays)
    assert_nearest(found, [np.full((300, 1), np.inf), *mixed.tables()[1::-1]])


@pytest.mark.thorough("webgpu")
def test_no_ray_slips_between_triangles(tracer):
    rng, side = np.random.default_rng(9), 12
    x, y = np.meshgrid(*[np.linspace(-1, 1, side + 1)] * 2)
    vertices = np.stack([x, y, 0.02 * rng.normal(size=x.shape)], -1).reshape(-1, 3).astype("f4")
    a = (np.arange(side)[:, None] * (side + 1) + np.arange(side)).ravel()
    indices = np.stack([a, a + 1, a + side + 1, a + 1, a + side + 2, a + side + 1], -1).reshape(
        -1, 3
    )
    inner = indices[(np.abs(vertices[indices, :2]) < 0.9).all((1, 2))].repeat(8, 0)
    along = rng.choice([0, 1, 0.5, 0.3], (len(inner), 1))
    targets = along * vertices[inner[:, 0]] + (1 - along) * vertices[inner[:, 2]]
    origins = rng.uniform([-1, -1, 3], [1, 1, 4], targets.shape)
    found = cast(
        rt.Scene([rt.Triangles(vertices, indices)]), np.hstack([origins, targets - origins])
    )
    np.testing.assert_allclose(found["t"], 1, atol=1e-4)


@pytest.mark.thorough("webgpu")
def test_a_graph_keeps_the_scene_and_can_refit_it(tracer):
    mixed = Mixed(10)
    moving, balls = px.asarray(mixed.mesh.vertices), mixed.balls
    mesh = rt.Triangles(moving, px.asarray(mixed.mesh.indices))
    scene = rt.Scene([mesh, rt.Spheres(px.asarray(balls.centres), px.asarray(balls.radii))])
    rays, found = px.asarray(mixed.rays), px.zeros(300, FOUND)
    with pytest.raises(px.Error, match="for the first time"), px.Graph():
        as_raygen.over(300)(scene, rays, found, 0.0, np.inf, 255)
    cast(scene, mixed.rays)
    if rt.has_optix():
        for work in scene.refit, partial(as_raygen.over(300), scene, rays, found, 0.0, np.inf, 255):
            with pytest.raises(px.LaunchError, match="cannot be in a graph"), px.Graph():
                work()
        return
    with px.Graph() as graph:
        scene.refit()
        as_raygen.over(300)(scene, rays, found, 0.0, np.inf, 255)
    del scene
    gc.collect()
    for _ in range(2):
        mixed.mesh.vertices *= 0.8
        moving[...] = mixed.mesh.vertices
        graph.launch()
        assert_nearest(found.numpy(), mixed.tables()[:2])


@pytest.mark.not_on_webgpu("PyTorch has no such device")
@pytest.mark.thorough("webgpu")
def test_pytorch_on_a_side_stream_and_through_an_op(tracer):
    torch = pytest.importorskip("torch")
    mixed, where = Mixed(11), str(tracer)

    @px.op
    def distances(scene, rays):
        found = px.empty(len(rays), FOUND)
        as_raygen.over(len(rays))(scene, rays, found, 0.0, np.inf, 255)
        return found["t"].copy()

    with torch.cuda.stream(torch.cuda.Stream() if tracer.kind == "cuda" else None):
        vertices = torch.tensor(mixed.mesh.vertices, device=where, requires_grad=True)
        indices = torch.tensor(mixed.mesh.indices, device=where)
        scene = rt.Scene([rt.Triangles(vertices, indices), mixed.balls])
        rays = torch.tensor(mixed.rays, device=where)
        for _ in range(20):
            with torch.no_grad():
                vertices *= 0.99
            scene.refit()
            t = distances(scene, rays)
        mixed.mesh.vertices = vertices.detach().cpu().numpy()
        np.testing.assert_allclose(t.cpu(), oracle.nearest(mixed.tables()[:2])[0], atol=2e-4)


POINTS = np.zeros((3, 3), "f4")


@pytest.mark.parametrize(
    ("item", "error", "text"),
    [
        (rt.Triangles(np.zeros((3, 2)), [[0, 1, 2]]), ValueError, r"`vertices` must be \(n, 3\)"),
        (rt.Triangles(POINTS, [[0.0, 1, 2]]), TypeError, "`indices` must be integers"),
        (rt.Triangles(POINTS[:2]), ValueError, "no whole triangles"),
        (rt.Triangles("teapot.obj"), TypeError, "must be an array, not a str"),
        (rt.Spheres(POINTS, [1, 2]), ValueError, r"`radii` must be \(3,\) or \(\)"),
        (rt.Boxes(POINTS, intersection=print), ValueError, "shape of `boxes`"),
        (rt.Triangles(POINTS, closest_hit=3), TypeError, "`closest_hit` must be a function"),
        (rt.Triangles(POINTS, data={"a": 1}), TypeError, "cannot have a dict"),
        (rt.Instance(rt.Triangles(POINTS), np.eye(3)), ValueError, "shape of `transform`"),
        (rt.Instance(rt.Triangles(POINTS), np.ones((4, 4))), ValueError, "last row"),
        (rt.Instance(rt.Triangles(POINTS), mask=256), ValueError, "from 0 to 255"),
        (rt.Instance(rt.Instance(rt.Triangles(POINTS))), TypeError, "is made of"),
    ],
)
def test_bad_items_are_refused(cpu, item, error, text):
    with pytest.raises(error, match=text):
        rt.Scene([item])


def test_optix_refuses_a_stream_that_any_library_is_capturing():
    program = object.__new__(OptixProgram)
    for capture, is_capturing in (object(), True), (None, True):
        with pytest.raises(px.LaunchError, match="cannot be in a graph"):
            program.launch(None, b"", SimpleNamespace(capture=capture, is_capturing=is_capturing))
