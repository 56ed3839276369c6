"""Moves runs of ops out of a very large kernel, into functions of their own.

Several of LLVM's passes take quadratic time over one function. With pieces of bounded size, the
time to compile grows only as the kernel does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from pyptx.ir import ops
from pyptx.ir.analysis.effects import origins_of
from pyptx.ir.builder import Builder
from pyptx.ir.copying import clone, defined_in
from pyptx.ir.nodes import Constant, Function, Module, Op, Region, Value
from pyptx.ir.types import PTR

LARGE = 512  # the cost above which a kernel is split
LOOP_COST = 12  # where a load or a store costs 1
_PIECE = 128
_MAX_CROSSING = 32  # values into and out of a piece; more are better left in registers

_SOURCES = frozenset({ops.REGISTER, ops.SHARED, ops.DYNAMIC_SHARED, ops.CONSTANT})
_BOUND_TO_THE_KERNEL = frozenset(
    {ops.LOCAL, ops.TENSOR_MAP, ops.MODEL_STATE, ops.PEER, ops.PURE_ASM, ops.RETURN}
)
_MOVABLE_EFFECTS = frozenset({ops.LOAD, ops.STORE, ops.ASSUME})


def split_large_kernel(module: Module, cost: Callable[[Op], int]) -> None:
    """`cost` is an op's share in what grows too fast, without the ops in it."""
    if sum(map(cost, module.entry.body.walk())) > LARGE:
        _Splitter(module, cost).split(module.entry.body)


def _whole(op: Op) -> Iterator[Op]:
    yield op
    for region in op.regions:
        yield from region.walk()


class _Splitter:
    def __init__(self, module: Module, cost: Callable[[Op], int]) -> None:
        self._module, self._cost, self._origins = module, cost, origins_of(module)
        every = list(module.entry.body.walk())
        self._position = {op: i for i, op in enumerate(every)}
        self._last_use = {arg: i for i, op in enumerate(every) for arg in op.args}
        self._sources = {op.result: op for op in every if op.spec in _SOURCES}

    def split(self, region: Region) -> None:
        old_ops, region.ops = region.ops, []
        run, total = list[Op](), 0
        for op in old_ops:
            cost = sum(map(self._cost, _whole(op)))
            if op.spec in _SOURCES:  # a piece makes its own, so that LLVM sees what they are
                region.ops.append(op)
            elif cost <= _PIECE and self._can_move(op):
                run.append(op)
                total += cost
                if total >= _PIECE:
                    region.ops += self._outlined(run)
                    run, total = [], 0
            else:
                for inner in op.regions if cost > _PIECE else ():
                    self.split(inner)
                region.ops += [*run, op]
                run, total = [], 0

    def _can_move(self, outer: Op) -> bool:
        inside = set(_whole(outer))
        for op in inside:
            is_plain = op.spec.effect in (ops.Effect.PURE, ops.Effect.CONTROL)
            if op.spec in _BOUND_TO_THE_KERNEL or not (is_plain or op.spec in _MOVABLE_EFFECTS):
                return False
            if op.spec in (ops.EXIT, ops.REPEAT) and op.target not in inside:
                return False
            if any(self._is_local(arg) for arg in op.args if arg.type is PTR):
                return False
        return outer.spec not in ops.TERMINATORS

    def _is_local(self, pointer: Value) -> bool:
        """Passing it to a function would keep a px.local array out of registers."""
        return any(isinstance(x, Op) and x.spec is ops.LOCAL for x in self._origins(pointer))

    def _outlined(self, run: list[Op]) -> list[Op]:
        """A call that stands for `run`, or else `run` itself."""
        inside = [op for outer in run for op in _whole(outer)]
        defined = dict.fromkeys(value for op in run for value in defined_in(op))
        used = dict.fromkeys(arg for op in inside for arg in op.args)
        needed = [x for x in used if x not in defined and not isinstance(x, Constant)]
        inputs = [x for x in needed if x not in self._sources]
        outputs = [x for x in defined if self._last_use.get(x, 0) > self._position[inside[-1]]]
        if len(inputs) + len(outputs) > _MAX_CROSSING:
            return run
        piece, values = self._new_function(inputs), dict[Value, Value]()
        values.update(zip(inputs, piece.body.params, strict=True))
        sources = [self._sources[x] for x in needed if x in self._sources]
        piece.body.ops = [clone(op, values, {}) for op in (*sources, *run)]
        Builder(piece.body).emit(ops.RETURN, [values[x] for x in outputs])
        piece.results = [x.type for x in outputs]
        return [Op(ops.CALL, inputs, outputs, {"function": piece}, run[0].span)]

    def _new_function(self, inputs: list[Value]) -> Function:
        """What is known of the kernel's parameters holds for the piece's too."""
        entry = self._module.entry
        piece = Function(f"{entry.name}_piece")
        self._module.functions.append(piece)
        pointers = [x for x in inputs if x.type is PTR]
        are_all_arguments = set(pointers) <= set(entry.body.params)
        for value in inputs:
            piece.body.params.append(param := Value(value.type))
            if value in entry.facts:
                piece.facts[param] = entry.facts[value]
            if value in entry.noalias and are_all_arguments:
                piece.noalias.add(param)
            if value in pointers and value in entry.body.params:
                piece.global_pointers.add(param)
        return piece
