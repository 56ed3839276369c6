"""Checks that IR is well formed. A failure is the compiler's fault, never the kernel's."""

from __future__ import annotations

from collections.abc import Sequence

from pyptx.errors import InternalError
from pyptx.ir import attributes, ops
from pyptx.ir.nodes import Constant, Function, Module, Op, Region, Value
from pyptx.ir.scoped import PathMap
from pyptx.ir.types import Type


def verify(module: Module) -> None:
    for function in module.functions:
        _Verifier(function).region(function.body)


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _require(condition: bool, op: Op, problem: str) -> None:
    if not condition:
        raise InternalError(f"invalid IR: `{op.spec}` {problem}", span=op.span)


class _Verifier:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._defined: PathMap[Value, bool] = PathMap(lambda a, b: True)
        self._marks: dict[Op, int] = {}  # the ops that enclose the current one
        self._survivors: dict[Op, dict[Value, bool]] = {}

    def region(self, region: Region) -> None:
        if not region.ops:
            raise InternalError("invalid IR: an empty region")
        defined = self._defined
        for param in region.params:
            defined.set(param, True)
        for op in region.ops:
            for arg in op.args:
                if arg not in defined.entries:
                    _require(isinstance(arg, Constant), op, "uses a value not defined here")
            args = _types(op.args)
            _require(op.spec.rule(args, _types(op.results)), op, f"cannot take {args}")
            if problem := attributes.problem_with(op):
                _require(False, op, problem)
            is_last = op is region.ops[-1]
            _require((op.spec in ops.TERMINATORS) == is_last, op, "is misplaced in its region")
            if op.spec.effect is ops.Effect.CONTROL or op.spec is ops.CALL:
                _require(args == self._expected_operands(op), op, f"cannot pass {args}")
                self._control(op)
            for result in op.results:
                defined.set(result, True)

    def _expected_operands(self, op: Op) -> list[Type]:
        if op.spec is ops.EXIT:
            return _types(op.target.results)
        if op.spec in (ops.REPEAT, ops.LOOP):
            return _types((op if op.spec is ops.LOOP else op.target).regions[0].params)
        if op.spec is ops.CALL:
            return _types(op.attrs["function"].body.params)
        return self._function.results if op.spec is ops.RETURN else _types(op.args)

    def _control(self, op: Op) -> None:
        if op.spec in (ops.EXIT, ops.REPEAT):
            _require(op.target in self._marks, op, "targets an op that does not enclose it")
        if op.spec is ops.EXIT:
            others = self._survivors.get(op.target)
            self._survivors[op.target] = self._defined.meet(others, self._marks[op.target])
        if op.regions:
            mark = self._marks[op] = self._defined.mark()
            for region in op.regions:
                self.region(region)
                self._defined.undo(mark)
            del self._marks[op]
            self._defined.update(self._survivors.pop(op, {}))
