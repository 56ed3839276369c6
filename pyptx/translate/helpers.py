"""Functions that a translation gets a copy of, if it calls them."""

SOURCE = '''
def c_div(a, b, signed=px.i32, unsigned=px.u32):
    """C's integer division, which rounds toward zero."""
    size = unsigned(abs(a)) // unsigned(abs(b))
    return signed(-size if (a < 0) != (b < 0) else size)


def c_rem(a, b, signed=px.i32, unsigned=px.u32):
    """C's remainder, which has the sign of `a`."""
    size = unsigned(abs(a)) % unsigned(abs(b))
    return signed(-size if a < 0 else size)


def c_round(x):
    """C's rounding, which takes a half away from zero."""
    whole = np.trunc(x)
    return whole + math.copysign(1, x) if abs(x - whole) >= 0.5 else whole


def c_cast(array, dtype, size):
    """The array's bytes as whole items of another type, which has `size` bytes."""
    if array is None:
        return None
    step = math.lcm(array.itemsize, size) // array.itemsize
    return array[: len(array) // step * step].view(dtype)


def c_from(array, start):
    """The items from `start` on. A null pointer stays one."""
    return None if array is None else array[start:]


def c_rows(array, *shape):
    """The array as whole rows of that shape."""
    count = math.prod(shape)
    return array[: len(array) // count * count].reshape(-1, *shape)


def c_address(array, offset):
    """A pointer as a number."""
    return px.u64(0) if array is None else px.address(array) + px.u64(int(offset) * array.itemsize)


def c_memcpy(target, target_at, source, source_at, count):
    for i in range(count):
        target[target_at + i] = source[source_at + i]


def c_memset(target, target_at, value, count):
    for i in range(count):
        target[target_at + i] = value


def c_surface(texture, dtype):
    assert px.static(texture.dtype == dtype), "the texture must have the type that C++ names"
    return texture


def c_texel(texel, dtype):
    """CUDA can read integers as floats from 0 to 1. Here the texture must hold those floats."""
    if isinstance(texel, tuple):
        return tuple([c_texel(x, dtype) for x in texel])
    floats = (px.f16, px.f32)
    is_alike = (type(texel) in floats) == (dtype in floats)
    assert px.static(is_alike), "the texture has another type"
    return dtype(texel)


def fast_exp(x):
    """CUDA's __expf."""
    return px.cuda.approx_exp2(x * math.log2(math.e))


def atomic_count(array, index, limit, step, scope="device"):
    """CUDA's atomicInc for a step of 1, and its atomicDec for -1."""
    old = px.atomic.load(array, index, scope=scope)
    while True:
        if step > 0:
            new = 0 if old >= limit else old + 1
        else:
            new = limit if old == 0 or old > limit else old - 1
        seen = px.atomic.cas(array, index, old, new, scope=scope)
        if seen == old:
            return old
        old = seen


def shuffle_within(width, value, source, mask=None):
    """A shuffle in this lane's group of `width`. A source outside it gives the lane's own value."""
    first = px.lane_id() // width * width
    return px.warp.shuffle(value, source if first <= source < first + width else px.lane_id(), mask)


def shuffle_xor_within(width, value, bits, mask=None):
    """A butterfly that reads no group of `width` lanes after this lane's."""
    if width == 32:
        return px.warp.shuffle_xor(value, bits, mask)
    source, end = px.lane_id() ^ bits, (px.lane_id() // width + 1) * width
    return px.warp.shuffle(value, source if source < end else px.lane_id(), mask)


def warp_factor(items, role):
    """Eight numbers of a WMMA fragment, as a factor. Bytes get zeros for a depth of 32."""
    dtype = type(items[0])
    depth = 32 // dtype.itemsize
    memory = px.local(depth // 2, dtype)
    if depth == 32:
        memory.fill(0)
    second = 8 if depth == 32 and role == "b" else 4
    memory[:4], memory[second : second + 4] = items[:4], items[4:8]
    shape = (16, depth) if role == "a" else (depth, 16)
    return px.tile.Operand(shape, dtype, role, 1, tuple(memory.view(px.u32)))


def warp_product(a, b, c, dtype):
    """`a @ b + c` on tensor cores, for the numbers of WMMA's fragments."""
    wide = px.i32 if dtype == px.i32 else px.f32
    found = []
    for i in px.unroll(range(0, len(c), 8)):
        sums = px.tile.zeros((16, 16), dtype=wide).like([wide(x) for x in c[i : i + 8]])
        px.cuda.mma(sums, warp_factor(a[i % len(a) :], "a"), warp_factor(b[i % len(b) :], "b"))
        found += [dtype(x) for x in sums.values]
    return tuple(found)


def thread_rank():
    """The thread's number in its block."""
    return px.warp_id() * 32 + px.lane_id()
'''
