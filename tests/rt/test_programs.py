"""The programs that a ray runs. The same results are expected with and without OptiX."""

import enum
import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import pyptx as px
from pyptx import rt
from pyptx.abi.signature import Rays
from pyptx.driver.optix.pipeline import Pipeline

from . import brute_force as oracle

DOWN = (0.0, 0.0, -1.0)


def floor(z, **programs):
    """A large triangle that faces up."""
    return rt.Triangles([[-50, -50, z], [50, -50, z], [0, 50, z]], **programs)


class Finish(enum.Enum):
    MATT = 1
    GLOSS = 2


class Paint(NamedTuple):
    colour: np.ndarray
    weights: np.ndarray  # for each primitive
    gain: float
    finish: Finish


@dataclass
class Seen:
    colour: np.ndarray
    instance: int = -1
    crossings: px.i32 = 0


def paint(hit, seen, data):
    seen.colour = data.colour * data.weights[hit.primitive] * data.gain * data.finish.value
    seen.instance = hit.instance


def count_even(hit, seen, data):
    seen.crossings += 1
    return hit.primitive % 2 == 0


def count_all(hit, seen, data):
    seen.crossings += 1
    return False


def sky(ray, seen):
    seen.colour += ray.direction


@rt.raygen
def look(scene, rays, colours, counts):
    i = px.global_idx.x
    seen = Seen(np.zeros(3))
    scene.trace(rays[i, :3], rays[i, 3:], seen, miss=sky)
    colours[i] = seen.colour
    counts[i] = (
        seen.instance,
        scene.trace(rays[i, :3], rays[i, 3:], Seen(np.zeros(3)), ray_type=1).crossings,
    )


@pytest.mark.thorough("webgpu")
def test_hit_programs_with_ray_types_and_data(tracer):
    rng, geometries, tables = np.random.default_rng(0), [], []
    rays, programs = oracle.random_rays(rng, 300), (count_even, count_all)
    for k in range(12):
        count, finish = 20 + k, Finish.GLOSS if k == 4 else Finish.MATT
        data = Paint(rng.random(3, "f4"), rng.random(count, "f4"), [2, 0.5][k % 2], finish)
        common = {"closest_hit": (paint, None), "any_hit": programs, "data": data}
        if k % 3:
            shapes = oracle.random_triangles(rng, count, 0.15)
            geometries.append(rt.Triangles(*shapes, **common))
            tables.append(oracle.on_triangles(rays, *shapes)[:1])
        else:
            shapes = rng.uniform(-1, 1, (count, 3)).astype("f4"), 0.0625
            geometries.append(rt.Spheres(*shapes, **common))
            tables.append(oracle.on_spheres(rays, *shapes))
    colours, counts = px.zeros((300, 3), px.f32), px.zeros((300, 2), px.i32)
    look.over(300)(rt.Scene(geometries), px.asarray(rays), colours, counts)
    even = [np.min(x, 0) + np.where(np.arange(x[0].shape[1]) % 2, np.inf, 0) for x in tables]
    _, instances, primitives = oracle.nearest(even)
    paints = [geometries[k].data for k in instances]
    wanted = [
        x.colour * x.weights[p] * x.gain * x.finish.value
        for x, p in zip(paints, primitives, strict=True)
    ]
    wanted = np.where(instances[:, None] < 0, rays[:, 3:], wanted)
    np.testing.assert_allclose(colours.numpy(), wanted, rtol=1e-5)
    crossings = sum(np.isfinite(t).sum(1) for sides in tables for t in sides)
    np.testing.assert_array_equal(counts.numpy(), np.stack([instances, crossings], 1))
    assert len(set(instances)) > 8


class Face(NamedTuple):
    axis: int
    is_exit: bool
    depth: px.f64


def cube_faces(ray, primitive, boxes):
    ends = (boxes[primitive] - ray.origin) / ray.direction
    near, far = ends.min(axis=0), ends.max(axis=0)
    if near.max() <= far.min():
        yield near.max(), Face(near.argmax(), False, 1e100)
        yield far.min(), Face(far.argmin(), True, 1e-100)


def disc(ray, primitive, radius):
    t = -ray.origin[2] / ray.direction[2]
    return (t, 99) if np.linalg.norm(ray.origin + t * ray.direction) < radius else None


def note_face(hit, _, boxes):
    face = hit.attributes
    return hit.t, face.axis + 10 * face.is_exit, face.depth


def note_disc(hit, _, radius):
    return hit.t, hit.attributes, radius


@rt.raygen
def find_faces(scene, rays, out):
    i = px.global_idx.x
    t, face, depth = scene.trace(rays[i, :3], rays[i, 3:], (math.inf, -1, px.f64(0)))
    out[i] = t, face, math.log10(depth) if depth else 0, scene.closest(rays[i, :3], rays[i, 3:]).t


@pytest.mark.webgpu_needs("f64")
@pytest.mark.thorough("webgpu")
def test_intersection_functions_and_attributes(tracer):
    boxes = np.float32([[[0, 0, 0], [1, 1, 1]], [[2, 0, 0], [3, 1, 1]]])
    cubes = rt.Boxes(boxes, intersection=cube_faces, closest_hit=note_face, data=boxes)
    flat = rt.Boxes([[-1, -1, 0, 1, 1, 0]], intersection=disc, closest_hit=note_disc, data=0.5)
    far = [[2, 0, 0, 10], [0, 2, 0, 0], [0, 0, 2, 0]]
    rays = [
        [0.5, 0.5, 3, 0.01, 0.01, -1],
        [2.5, 0.5, 0.5, 0.01, 2, 0.01],
        [10.9, 0, 4, *DOWN],
        [11.1, 0, 4, *DOWN],
    ]
    out = px.zeros((4, 4), px.f32)
    find_faces.over(4)(rt.Scene([cubes, rt.Instance(flat, far)]), px.asarray(rays, px.f32), out)
    wanted = [
        [2, 2, 100, 2],
        [0.25, 11, -100, 0.25],
        [4, 99, math.log10(0.5), 4],
        [np.inf, -1, 0, np.inf],
    ]
    np.testing.assert_allclose(out.numpy(), wanted, rtol=1e-5)


@dataclass
class Bounces:
    left: int
    length: float = 0.0


def mirror(hit, path, _):
    path.length += hit.t
    given = rt.arguments()
    px.atomic.add(given.visits, hit.instance, 1)
    if path.left:
        path.left -= 1
        given.scene.trace(hit.point, -hit.direction, path, tmin=1e-3)


@rt.raygen(max_depth=4)
def between_mirrors(scene, bounces, visits, lengths):
    i = px.global_idx.x
    lengths[i] = scene.trace((0, 0, 0.5), DOWN, Bounces(bounces[i])).length


@pytest.mark.not_on_webgpu("recursion")
@pytest.mark.thorough("webgpu")
def test_a_closest_hit_function_traces_again_up_to_a_limit(tracer):
    scene = rt.Scene([floor(0, closest_hit=mirror), floor(2, closest_hit=mirror)])
    visits, lengths = px.zeros(2, px.i32), px.zeros(4, px.f32)
    for _ in range(2):
        between_mirrors.over(4)(scene, px.asarray([0, 1, 2, 3]), visits, lengths)
        np.testing.assert_allclose(lengths.numpy(), [0.5, 2.5, 4.5, 6.5], rtol=1e-5)
        assert visits.numpy().tolist() == [6, 4]
        between_mirrors.over(4)(scene, px.asarray([0, 0, 1000, 0]), visits, lengths)
        with pytest.raises(px.KernelError, match="nest more than 4 deep") as caught:
            px.synchronize()
        assert caught.value.block == (2, 0, 0)
        visits[...] = 0


@pytest.mark.gpu
def test_a_stack_overflow_is_an_error(tracer, monkeypatch):
    """OptiX's stacks are sized for the deepest nesting, so this one is told of less."""
    if tracer.kind != "cuda":
        pytest.skip("only a GPU has so little stack")
    set_stacks = Pipeline._set_stacks
    monkeypatch.setattr(Pipeline, "_set_stacks", lambda p, x: set_stacks(p, x._replace(depth=1)))

    @rt.raygen(max_depth=31)
    def deep(scene, bounces, visits, lengths):
        lengths[0] = scene.trace((0, 0, 0.5), DOWN, Bounces(bounces[0])).length

    scene = rt.Scene([floor(0, closest_hit=mirror), floor(2, closest_hit=mirror)])
    visits, lengths = px.zeros(2, px.i32), px.zeros(1, px.f32)
    with pytest.raises(px.KernelError, match=r"stack|nest more than"):
        deep.over(1)(scene, px.asarray([1000]), visits, lengths)
        px.synchronize()
    assert visits.numpy().sum() <= 31
    deep.over(1)(scene, px.asarray([0]), visits, lengths)
    assert lengths[0] == pytest.approx(0.5)


def test_nested_traces_fit_the_stack_of_a_gpu_without_optix(cpu, monkeypatch):
    scene = rt.Scene([floor(0, closest_hit=mirror), rt.Spheres([[0, 0, 3]], 1, closest_hit=mirror)])
    monkeypatch.setattr(Rays, "uses_optix", False)
    arrays = px.zeros(4, px.i64), px.zeros(2, px.i32), px.zeros(4, px.f32)
    ptx = between_mirrors.compile(scene, *arrays, arch="sm_90").ptx
    assert "_optix_" not in ptx
    assert len(re.findall(r"__local_depot\d+\[\d{3,}\]", ptx)) == 1  # all traces share one search


def lambert(normal, light, tint=1.0):
    return tint * max(normal @ light, 0)


def unlit(normal, light, tint=1.0):
    return 7


SHADERS = rt.callables(
    lambert, unlit, lambda normal, light, tint: math.sin(tint) + len(rt.arguments().out)
)


def lit(hit, _):
    return SHADERS[px.global_idx.x % 3](hit.normal, np.array([0, 0.6, 0.8]), tint=hit.point[0])


def shadowed(hit, scene):
    return -1.0 if scene.occluded(hit.point, (0, 0, 1), tmin=0.01) else lit(hit, scene)


STEPS = rt.callables(lit, shadowed, continuation=True)


def shade(hit, _, which):
    return STEPS[which](hit, rt.arguments().scene)


@rt.raygen
def shade_floor(scene, out):
    i = px.global_idx.x
    out[i] = scene.trace((i, 0, 1), DOWN, 0.0)


@pytest.mark.thorough("webgpu")
def test_direct_and_continuation_callables(tracer):
    out, roof = px.zeros(6, px.f32), rt.Spheres([[4, 0, 3]], 0.5)
    ground = floor(0, closest_hit=shade, data=1)
    shade_floor.over(6)(scene := rt.Scene([ground, roof]), out)
    wanted = [0, 7, math.sin(2) + 6, 2.4, -1, math.sin(5) + 6]
    np.testing.assert_allclose(out.numpy(), wanted, rtol=1e-5)
    ground.data = 0
    scene.refit()
    shade_floor.over(6)(scene, out)
    assert out[4] == 7
    ground.data = 2
    scene.refit()
    shade_floor.over(6)(scene, out)
    with pytest.raises(px.KernelError, match="table of 2 callables has no number 2"):
        px.synchronize()


class Trouble(NamedTuple):
    code: int
    t: float


def fussy(hit, payload, _):
    if (i := px.global_idx.x) == 1:
        rt.throw(Trouble(1 << 40, hit.t))
    assert i != 3, f"thread {i} hit at {hit.t}"
    if i == 2:
        print("hit at", hit.t)


def recover(trouble):
    rt.arguments().out[px.global_idx.x] = -trouble.t - (trouble.code >> 40)


def fill(scene, out):
    scene.trace((0, 0, 2), DOWN, None)
    out[px.global_idx.x] = 1


@pytest.mark.thorough("webgpu")
def test_throws_asserts_and_prints(tracer, capsys):
    scene, out = rt.Scene([floor(0, closest_hit=fussy)]), px.zeros(4, px.f32)
    caught = rt.raygen(fill, exception=recover)
    caught.over(3)(scene, out)
    assert out.numpy().tolist() == [1, -3, 1, 0]
    assert capsys.readouterr().out == "hit at 2.0\n"
    caught.over(4)(scene, out)
    with pytest.raises(px.KernelError, match=r"thread 3 hit at 2\.0") as failure:
        px.synchronize()
    assert failure.value.line == fussy.__code__.co_firstlineno + 3
    assert out[3] == 0  # the thread has ended, and not only its program
    rt.raygen(fill).over(2)(scene, out)
    with pytest.raises(px.KernelError, match=r"rt.throw\(Trouble\(code=1099511627776, t=2.0\)\)"):
        px.synchronize()


@pytest.mark.webgpu_needs("long loops")  # old lavapipe spins here, in lanes that have returned
def test_stop_ends_the_search(tracer):
    def first(hit, count, _):
        count[0] += 1
        return rt.STOP

    def accept(hit, count, _):
        count[1] += 1

    @rt.raygen
    def count(scene, out):
        out[:] = scene.trace((0, 0, 9), DOWN, np.zeros(2, np.int32))

    out = px.zeros(2, px.i32)
    count.over(1)(rt.Scene([floor(z, any_hit=first, closest_hit=accept) for z in range(5)]), out)
    assert out.numpy().tolist() == [1, 1]


@dataclass
class Large:
    matrix: np.ndarray
    narrow: px.bf16
    wave: complex
    finish: Finish
    row: px.Array
    scratch: px.Array


def change_all(hit, large, _):
    for k in range(int(hit.t)):
        large.matrix += k
        large.scratch[k] = large.row[k]
    large.narrow *= 3
    large.wave, large.finish = large.wave * 1j, Finish.GLOSS


@rt.raygen
def carry(scene, rows, out):
    x, y = px.global_idx.x, px.global_idx.y
    scratch = px.local(8, px.f32)
    scratch.fill(0)
    large = Large(np.eye(6) * x, px.bf16(1.5) + x, 1 + 2j, Finish.MATT, rows[y], scratch)
    shift = math.cos(x * 1e6)

    def beyond(ray, large):
        large.matrix[0, 0] = shift

    scene.trace((100 * y, 0, 3), DOWN, large, miss=beyond)
    out[y, x] = (
        large.matrix.sum(),
        large.narrow,
        large.wave.real,
        large.finish.value,
        scratch[x],
        px.global_dim.x,
    )


@pytest.mark.webgpu_needs("f64")
@pytest.mark.thorough("webgpu")
def test_a_large_payload_and_a_closure(tracer):
    out = px.full((3, 4, 6), 55, px.f32)
    carry.over((3, 2))(
        rt.Scene([floor(0, closest_hit=change_all)]), px.asarray([[4.0, 5, 6]] * 2), out
    )
    wanted = np.full((3, 4, 6), 55.0)
    wanted[0, :3] = [[6 * x + 108, 4.5 + 3 * x, -2, 2, 4 + x, 3] for x in range(3)]
    wanted[1, :3] = [[5 * x + math.cos(x * 1e6), 1.5 + x, 1, 1, 0, 3] for x in range(3)]
    np.testing.assert_allclose(out.numpy(), wanted, rtol=1e-5)


@pytest.mark.thorough("webgpu")
def test_special_values_and_the_truth_of_a_hit(tracer):
    @rt.raygen
    def compute(scene, x, out):
        i = px.global_idx.x
        a, b = x[i]
        out[i, :5] = np.maximum(a, b), np.fmin(a, b), a / b, a * b, np.sqrt(a)
        out[i, 5] = 1 if scene.closest((0, 0, a), DOWN) else 0
        out[i, 6] = scene.trace((0, 0, -1), DOWN, 0.0, miss=lambda ray, _: ray.tmax)

    values = [0, 3, -7, 0.1] + [np.nan, np.inf, 1e-40] * (tracer.kind != "webgpu")
    x = np.float32([(a, b) for a in values[1:] for b in values[1:]])
    compute.over(len(x))(rt.Scene(floor(0)), x, out := np.zeros((len(x), 7), np.float32))
    with np.errstate(all="ignore"):
        a, b = x.T
        wanted = [np.maximum(a, b), np.fmin(a, b), a / b, a * b, np.sqrt(a)]
    np.testing.assert_allclose(out[:, :5], np.transpose(wanted), rtol=1e-6)
    is_plain = abs(a) != np.float32(1e-40)
    assert (out[:, 5] == (np.isfinite(a) & (a > 0)))[is_plain].all() and (out[:, 6] == np.inf).all()


def test_the_checker_sees_inside_programs(cpu):
    def careless(hit, _, weights):
        rt.arguments().out[0] = weights[hit.primitive + 2] + px.global_idx.x

    @rt.raygen(check=True)
    def run(scene, out):
        scene.trace((0, 0, 1), DOWN, None)

    for count, threads, text in (2, 1, "index 2 is out of bounds"), (3, 2, "race"):
        scene = rt.Scene([floor(0, closest_hit=careless, data=np.ones(count))])
        with pytest.raises(px.KernelError, match=text) as caught:
            run.over(threads)(scene, px.zeros(1))
            px.synchronize()
        assert caught.value.line == careless.__code__.co_firstlineno + 1


def test_optix_gets_each_kind_of_program_and_long_addresses(cpu):
    scene = rt.Scene(
        [floor(0, closest_hit=shade, any_hit=fussy, data=1), rt.Spheres([[4, 0, 3]], 0.5)]
    )
    ptx = shade_floor.compile(scene, px.Array[px.f32, 1], arch="sm_90").ptx
    kinds = (
        "raygen miss closesthit anyhit intersection exception direct_callable continuation_callable"
    )
    assert set(re.findall(r"\b__([a-z_]+)__\d+\(", ptx)) == set(kinds.split())
    assert ".reg .b64 \t%SPL" in ptx and ".reg .b32 \t%SPL" not in ptx
    assert (
        "bf16"
        not in carry.compile(
            rt.Scene([floor(0, closest_hit=change_all)]),
            np.ones((2, 3)),
            np.ones((3, 4, 6)),
            arch="sm_90",
        ).ptx
    )


def uses_shared(hit, payload, data):
    px.shared(4, px.f32)[0] = 1


def uses_a_barrier(hit, payload, data):
    px.sync_threads()


def uses_a_warp(hit, payload, data):
    payload.length = px.warp.sum(hit.t)


def uses_tiles(hit, payload, data):
    payload.length = px.tile.full(32, 1.0).sum()


def traces(*_):
    rt.arguments().scene.occluded((0, 0, 0), DOWN)


def traces_directly(hit, payload, data):
    DIRECT[0]()


def factorial(n):
    return n * factorial(n - 1) if n else 1


def recurses(hit, payload, data):
    payload.left = factorial(hit.primitive)


def truncates(hit, payload, data):
    payload.left = hit.t


def writes_data(hit, payload, data):
    data[0] = 1


def captures_a_scene(hit, payload, data):
    UNBUILT.occluded(hit.point, DOWN)


def has_a_wide_mask(hit, payload, data):
    rt.arguments().scene.occluded(hit.point, DOWN, mask=256)


DIRECT, UNBUILT = rt.callables(traces), object.__new__(rt.Scene)


@rt.raygen
def trace_once(scene):
    scene.trace((0, 0, 1), DOWN, Bounces(0))


@pytest.mark.parametrize("arch", ["cpu", "sm_90"])
@pytest.mark.parametrize(
    ("programs", "text", "culprit"),
    [
        ({"closest_hit": uses_shared}, "cannot use shared memory", uses_shared),
        ({"closest_hit": uses_a_barrier}, "cannot use barriers", uses_a_barrier),
        ({"closest_hit": uses_a_warp}, "warp", uses_a_warp),
        ({"closest_hit": uses_tiles}, "cannot use tiles", uses_tiles),
        ({"any_hit": traces}, "an any-hit function cannot trace", traces),
        ({"closest_hit": traces_directly}, "a direct callable cannot trace", traces),
        ({"closest_hit": recurses}, r"factorial\(\) cannot call itself", factorial),
        ({"closest_hit": writes_data}, "cannot be written", writes_data),
        ({"closest_hit": truncates}, "`left` of the payload .* cannot hold an f32", None),
        ({"any_hit": lambda hit, payload, data: payload.left + 1}, "only True, False", None),
        ({"closest_hit": captures_a_scene}, "cannot capture a Scene", captures_a_scene),
        ({"closest_hit": has_a_wide_mask}, "from 0 to 255", has_a_wide_mask),
        ({"closest_hit": ()}, "programs for 0 ray types", None),
    ],
)
def test_what_optix_forbids_is_refused_everywhere(cpu, arch, programs, text, culprit):
    with pytest.raises(px.CompileError, match=text) as caught:
        trace_once.compile(rt.Scene([floor(0, data=np.ones(20), **programs)]), arch=arch)
    first = (
        culprit.__code__.co_firstlineno
        if culprit
        else trace_once.__wrapped__.__wrapped__.__code__.co_firstlineno + 1
    )
    assert (caught.value.file, caught.value.line) == (__file__, first + 1)


def test_mistakes_in_a_launch(cpu):
    scene = rt.Scene([floor(0)])
    with pytest.raises(px.LaunchError, match="needs an extent"):
        trace_once(scene)
    with pytest.raises(px.LaunchError, match="1073741824 threads"):
        trace_once.over((1 << 16, 1 << 15))
    with pytest.raises(px.CompileError, match="works only in a raygen function"):
        px.kernel(fill).over(1)(scene, px.zeros(1))
    with pytest.raises(px.Error, match="only inside a kernel"):
        scene.closest((0, 0, 0), DOWN)
    with pytest.raises(px.CompileError, match="no option `max_threads`"):
        rt.raygen(max_threads=32)


@pytest.mark.gpu
def test_a_gpu_without_optix_says_so_once(gpu, monkeypatch, recwarn):
    from pyptx.runtime.devices.cuda import optix

    monkeypatch.setattr(optix, "_opened", lambda gpu: px.DriverError("OptiX was not found"))
    optix._warn_once.cache_clear()
    scene, out = rt.Scene([floor(0)]), px.zeros(3, px.f32)
    for _ in range(2):
        rt.raygen(fill).over(3)(scene, out)
    assert out.numpy().tolist() == [1, 1, 1] and not rt.has_optix()
    assert sum("its own BVH" in str(x.message) for x in recwarn) == 1
