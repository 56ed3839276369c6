"""Four of `gradient_cases` in NVIDIA's Warp, written so that its gradients are right.

Its backward does not replay a loop of run-time length. So the layer norm takes three kernels, and
the rasteriser, whose loop carries a product, has no twin.
"""

import warp as wp

Floats, Matrix = wp.array(dtype=float), wp.array2d(dtype=float)
Vectors, Strains = wp.array(dtype=wp.vec3), wp.array(dtype=wp.mat33)
Field, Masses = wp.array3d(dtype=wp.vec3), wp.array3d(dtype=float)
ELEMENTS = {"n_body": [wp.vec4], "mpm": [wp.vec3, wp.vec3, wp.mat33]}  # of inputs, if not float


def zeros(shape, dtype=float):
    return wp.zeros(shape, dtype, requires_grad=True)


@wp.kernel
def diffuse(u: Matrix, rate: Matrix, out: Matrix):
    row, column = wp.tid()
    i, j = row + 1, column + 1
    around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
    out[i, j] = u[i, j] + rate[i, j] * (around - 4.0 * u[i, j])


def stencil(u, rate):
    wp.launch(diffuse, (u.shape[0] - 2, u.shape[1] - 2), [u, rate], [out := zeros(u.shape)])
    return [out]


@wp.kernel
def attract(bodies: wp.array(dtype=wp.vec4), out: Vectors):
    own, total = bodies[wp.tid()], wp.vec3()
    for j in range(bodies.shape[0]):
        other = bodies[j]
        gap = wp.vec3(other[0] - own[0], other[1] - own[1], other[2] - own[2])
        inverse = 1.0 / wp.sqrt(wp.dot(gap, gap) + 0.01)
        total += other[3] * inverse * inverse * inverse * gap
    out[wp.tid()] = total


def n_body(bodies):
    wp.launch(attract, len(bodies), [bodies], [out := zeros(len(bodies), wp.vec3)])
    return [out]


@wp.func
def weights_of(x: wp.vec3):
    a, b, c = wp.vec3(1.5) - x, x - wp.vec3(1.0), x - wp.vec3(0.5)
    middle = wp.vec3(0.75) - wp.cw_mul(b, b)
    return wp.matrix_from_rows(0.5 * wp.cw_mul(a, a), middle, 0.5 * wp.cw_mul(c, c))


@wp.func
def corner_of(place: wp.vec3):
    return wp.vec3i(int(place[0] - 0.5), int(place[1] - 0.5), int(place[2] - 0.5))


@wp.kernel
def to_grid(places: Vectors, speeds: Vectors, strains: Strains, momenta: Field, masses: Masses):
    p = wp.tid()
    strain, speed, at = strains[p], speeds[p], corner_of(places[p])
    pressure = wp.log(wp.determinant(strain)) - 1.0
    stress = strain @ wp.transpose(strain) + pressure * wp.identity(3, float)
    x = places[p] - wp.vec3(at)
    weights = weights_of(x)
    for i in range(3):
        for j in range(3):
            for k in range(3):
                weight = weights[i, 0] * weights[j, 1] * weights[k, 2]
                way = wp.vec3(float(i), float(j), float(k)) - x
                push = weight * (speed - 0.1 * (stress @ way))
                wp.atomic_add(momenta, at[0] + i, at[1] + j, at[2] + k, push)
                wp.atomic_add(masses, at[0] + i, at[1] + j, at[2] + k, weight)


@wp.kernel
def to_flow(momenta: Field, masses: Masses, flow: Field):
    i, j, k = wp.tid()
    flow[i, j, k] = momenta[i, j, k] / (masses[i, j, k] + 0.01) - wp.vec3(0.0, 0.1, 0.0)


@wp.kernel
def from_grid(
    flow: Field,
    places: Vectors,
    strains: Strains,
    new_places: Vectors,
    new_speeds: Vectors,
    new_strains: Strains,
):
    p = wp.tid()
    speed, shear, at = wp.vec3(), wp.mat33(), corner_of(places[p])
    x = places[p] - wp.vec3(at)
    weights = weights_of(x)
    for i in range(3):
        for j in range(3):
            for k in range(3):
                weight = weights[i, 0] * weights[j, 1] * weights[k, 2]
                part = weight * flow[at[0] + i, at[1] + j, at[2] + k]
                speed += part
                shear += wp.outer(part, wp.vec3(float(i), float(j), float(k)) - x)
    new_places[p] = places[p] + 0.1 * speed
    new_speeds[p] = speed
    new_strains[p] = strains[p] + 0.4 * shear @ strains[p]


def mpm(places, speeds, strains, cells):
    grid, count = (cells,) * 3, len(places)
    momenta, masses, flow = zeros(grid, wp.vec3), zeros(grid), zeros(grid, wp.vec3)
    results = [zeros(count, x.dtype) for x in (places, speeds, strains)]
    wp.launch(to_grid, count, [places, speeds, strains], [momenta, masses])
    wp.launch(to_flow, grid, [momenta, masses], [flow])
    wp.launch(from_grid, count, [flow, places, strains], results)
    return results


@wp.kernel
def find_means(x: Matrix, means: Floats):
    row, total = wp.tid(), float(0)
    for j in range(x.shape[1]):
        total += x[row, j]
    means[row] = total / float(x.shape[1])


@wp.kernel
def find_variances(x: Matrix, means: Floats, variances: Floats):
    row, total = wp.tid(), float(0)
    for j in range(x.shape[1]):
        gap = x[row, j] - means[row]
        total += gap * gap
    variances[row] = total / float(x.shape[1])


@wp.kernel
def normalise(
    x: Matrix, means: Floats, variances: Floats, weight: Floats, bias: Floats, out: Matrix
):
    row, j = wp.tid()
    out[row, j] = (x[row, j] - means[row]) / wp.sqrt(variances[row] + 1e-5) * weight[j] + bias[j]


def layer_norm(x, weight, bias):
    means, variances, out = zeros(len(x)), zeros(len(x)), zeros(x.shape)
    wp.launch(find_means, len(x), [x], [means])
    wp.launch(find_variances, len(x), [x, means], [variances])
    wp.launch(normalise, x.shape, [x, means, variances, weight, bias], [out])
    return [out]
