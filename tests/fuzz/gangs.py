"""Random kernels that lean on what the CPU's gangs reason about. None of them has a race.

They compute with their place in the block, access memory in patterns, part ways, end early, and
meet at barriers and warp operations, inside control flow that a block or a warp agrees on.
"""

from .programs import RICH, Generator, for_kernel

ROWS, SLOTS = 4, 4  # of `marks`, for each block; and in a row, for each thread
MAX_THREADS = 128
_PLACES = ["x", "x", "x", "me", "t", "lane", "y"]
_SMALL = [1, 1, 2, 2, 3, 4, 7, 8, 15, 16, 31, 32, 33, 64]
_START = f"""\
def body(out, marks, n, m, a, grid, long, tally):
    x, y, lane = px.thread_idx.x, px.thread_idx.y, px.lane_id()
    size = px.block_dim.x * px.block_dim.y * px.block_dim.z
    me = x + px.block_dim.x * (y + px.block_dim.y * px.thread_idx.z)
    t = px.block_idx.x * size + me
    board, mine = px.shared({MAX_THREADS} * {SLOTS}, long.dtype), marks[px.block_idx.x]
    u, v, w, total = t, m, n, 0
    pair, items = Pair(u, v), [u, v, w]
    cells, t0, own = px.local(6, px.i16), t, px.local(8, long.dtype)
    cells[:], own[:] = 1, 2
    for i in range(me, len(board), size):
        board[i] = i
    px.sync_threads()
"""
_FINISH = "out[t] = total + u * 3 + v * 5 + w * 7 + pair.y + items[1] + int(own[lane % 8]); return"


def indented(lines):
    return ["    " + line for line in lines]


class GangGenerator(Generator):
    def __init__(self, seed):
        super().__init__(seed + RICH)
        self.names = ["t", "n", "m", "x", "u", "v", "w"]
        self.has_warps = self.random.random() < 0.5

    def pattern(self, depth=2):
        """An integer that differs among threads in a regular way, or only seems to."""
        r = self.random
        if depth == 0:
            return r.choice(_PLACES)
        a, kind = self.pattern(depth - 1), r.random()
        if kind < 0.5:
            return f"({a} {r.choice('+ - * // % & | ^ << >>'.split())} {r.choice(_SMALL)})"
        if kind < 0.65:
            return f"({a} {r.choice('+-^|&')} {self.pattern(depth - 1)})"
        if kind < 0.8:
            return r.choice([f"({a} + {r.choice(self.names)})", f"({self.constant()} - {a})"])
        if kind < 0.9:
            name = r.choice(["i8", "u8", "i16", "i32", "u32", "u64"])
            return (
                f"int(px.{name}(px.{name}({a}) + px.{name}({r.choice(['n', 'm', '-9', '120'])})))"
            )
        return a

    def value(self, depth=2):
        r, kind = self.random, self.random.random()
        if kind < 0.15:
            return self.pattern(r.randint(0, 3))
        if kind > 0.3 or depth == 0:
            return super().value(depth)
        at, width = self.pattern(r.randint(0, 2)), r.choice([2, 3, 4])
        return r.choice(
            [
                f"(int(long[{at}]) if 0 <= {at} < len(long) else 1)",
                f"(int(long[{at}]) if -len(long) <= {at} < len(long) else 2)",
                f"(int(px.load(long, 4 * {at}, {width})[-1]) if 0 <= {at} < 99 else 3)",
                f"int(own[{at} % 8]) + int(px.load(own, 4, {width})[1])",
            ]
        ).join("()")

    def condition(self, depth=1):
        r = self.random
        if r.random() < 0.6:
            return super().condition(depth)
        sides = r.sample([self.pattern(r.randint(0, 2)), str(r.choice(_SMALL))], 2)
        return f" {r.choice(['<', '<=', '>', '>='])} ".join(sides)

    def store(self, array):
        """Into this thread's own slots, wherever a way of dealing them out puts those."""
        r, value = self.random, self.value(1)
        return r.choice(
            [
                f"{array}[me] = {value}",
                f"{array}[-1 - me] = {value}",
                f"{array}[me ^ 5] = {value}",
                f"{array}[{r.choice([2, 3])} * me + 1] = {value}",
                f"{array}[me + n % 7] = {value}",
                f"px.store({array}, 4 * me, ({value}, u, v{r.choice(['', ', w'])}))",
            ]
        )

    def statement(self, depth, exits):
        if self.random.random() < 0.1:
            return [f"own[{self.value(1)} % 8] = {self.value(1)}"]
        return super().statement(depth, exits)

    def apart(self):
        """Statements that each thread runs in its own way."""
        return self.statement(self.random.randint(0, 2), [_FINISH, "u += 1", "v ^= 3"])

    def in_warp(self, depth):
        r, variable, value = self.random, self.random.choice("uvw"), self.value(1)
        if depth and r.random() < 0.3:
            header = r.choice(
                ["if px.warp_id() % 2:", "if me < 32:", f"if px.warp.any({self.condition()}):"]
            )
            return [header, *indented(self.in_warp(depth - 1) + self.apart())]
        distance = r.choice([str(r.choice(_SMALL)), "n", self.pattern(1)])
        call = r.choice(
            [
                f"shuffle_{r.choice(['up', 'down', 'xor'])}({value}, {distance})",
                f"shuffle({value}, px.ffs(px.warp.ballot(True)) - 1)",
                f"ballot({self.condition()})",
                f"match({value} % 3)",
                f"{r.choice(['sum', 'max', 'scan'])}(px.i32({value}))",
            ]
        )
        return [f"{variable} ^= int(px.warp.{call})"]

    def together(self, depth):
        r, kind, variable = self.random, self.random.random(), self.random.choice("uvw")
        if depth and kind < 0.25:
            header = r.choice(["for _ in range(n % 3 + 1):", "if m > 3:", "for _ in range(2):"])
            body = [line for _ in range(2) for line in self.together(depth - 1)]
            leaves = ["if m % 2:", f"    {r.choice(['break', 'continue'])}"] * ("for" in header)
            return [header, *indented(body + leaves * r.randint(0, 1) + self.apart())]
        if kind < 0.4:
            at = self.pattern(r.randint(0, 2))
            return [
                f"if {self.condition()}:",
                f"    {self.store('board')}",
                "px.sync_threads()",
                f"{variable} += int(board[{at}]) if 0 <= {at} < len(board) else 4",
                f"{variable} += px.block.{r.choice(['any', 'all'])}({self.condition()})",
            ]
        if kind < 0.55:
            store = self.store(f"mine[{r.randrange(ROWS)}]")
            return [f"if {self.condition()}:", f"    {store}", "px.sync_threads()"]
        if kind < 0.6:
            return [f"if {self.condition()}:", f"    px.atomic.add(tally, {self.value(1)} % 5, u)"]
        if kind < 0.8 and self.has_warps:
            return self.in_warp(1) if kind < 0.77 else [f"{variable} = px.block.sum({variable})"]
        return self.apart()

    def thread(self):
        self.names = ["t", "n", "m", "x", "u", "v", "w"]
        body = [line for _ in range(self.random.randint(2, 5)) for line in self.together(2)]
        return [_START, *indented([*body, _FINISH])]

    def function(self, name, parameters, depth):
        """Helpers are as in any program. The kernel's own body stands for `main`."""
        return (
            []
            if name == "main"
            else Generator(self.random.randrange(2 * RICH)).function(name, parameters, depth)
        )


def generate(seed):
    """The source of a module that defines `body`."""
    return for_kernel(GangGenerator(seed).program())
