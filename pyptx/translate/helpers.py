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
    step = math.lcm(array.itemsize, size) // array.itemsize
    return array[: len(array) // step * step].view(dtype)


def fast_exp(x):
    """CUDA's __expf."""
    return px.cuda.approx_exp2(x * math.log2(math.e))


def low_24(x):
    """An operand of CUDA's 24-bit products."""
    return x << 8 >> 8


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
    source, end = px.lane_id() ^ bits, (px.lane_id() // width + 1) * width
    return px.warp.shuffle(value, source if source < end else px.lane_id(), mask)


def thread_rank():
    """The thread's number in its block."""
    return px.warp_id() * 32 + px.lane_id()
'''
