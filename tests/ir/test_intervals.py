"""Each interval rule must hold for every pair of numbers in its operands' ranges."""

import itertools
import random

import pytest

from pyptx.errors import InternalError
from pyptx.ir import nodes, ops
from pyptx.ir.analysis import intervals
from pyptx.ir.builder import Builder
from pyptx.ir.fold import fold
from pyptx.ir.types import BOOL, I8, I32, U8
from pyptx.ir.verify import verify

BINARY = "ADD SUB MUL FLOORDIV MOD AND OR XOR SHL SHR MIN MAX EQ NE LT LE"


@pytest.mark.parametrize("spec", [getattr(ops, name) for name in BINARY.split()], ids=str)
@pytest.mark.parametrize("type", [I8, U8], ids=str)
def test_rules_are_sound(spec, type):
    rng, result = random.Random(0), BOOL if spec in ops.COMPARISONS else type
    op = nodes.Op(spec, [nodes.Value(type)] * 2, [nodes.Value(result)])

    def some_range():
        zeros, start = (
            rng.choice([0, 0, 1, 3]),
            rng.choice([-8, -2, 0, 1, rng.randint(type.min, type.max)]),
        )
        members = [
            n
            for n in range(start, start + rng.choice([1, 3, 12]) << 1)
            if type.min <= n <= type.max and n % (1 << zeros) == 0
        ][:12] or [0]
        return members, nodes.Fact(members[0], members[-1], zeros)

    for _ in range(150):
        (xs, a), (ys, b) = some_range(), some_range()
        fact = intervals.evaluate(op, [a, b])
        for pair in itertools.product(xs, ys):
            value = fold(spec, [nodes.Constant(type, n) for n in pair], result).value
            assert fact.low <= value <= fact.high and value % (1 << fact.zeros) == 0, (a, b, pair)


def test_the_verifier_refuses_a_value_from_nowhere():
    function = nodes.Function("broken")
    builder = Builder(function.body)
    builder.apply(ops.ADD, nodes.Value(I32), 1)
    builder.emit(ops.RETURN)
    with pytest.raises(InternalError, match="not defined here"):
        verify(nodes.Module(function, [], nodes.Options()))
