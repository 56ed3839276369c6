"""A Python function that is compiled on demand, for each kind of arguments."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from pyptx.abi.signature import Derivation, Signature
from pyptx.ir.nodes import Options
from pyptx.runtime.jit.parameters import Parameters
from pyptx.runtime.jit.reflection import Reflection
from pyptx.runtime.jit.variants import Variants, roots_of
from pyptx.runtime.support import geometry

_USUAL_THREADS = 128


class JitFunction:
    def __init__(self, function: FunctionType, options: Options, namespace: dict[str, Any]) -> None:
        self.function = function
        self.options = options
        self.variants = Variants(function, options)
        self.derivations: tuple[Derivation, ...] = ()
        self.max_depth: int | None = None  # of its traces, if it is a raygen function
        self._parameters = Parameters(function, namespace)

    @property
    def parameters(self) -> Parameters:
        if self._parameters.code is not self.function.__code__:  # a tool has reloaded it in place
            self._parameters = Parameters(self.function, {})
        return self._parameters

    def reflect(self, values: tuple[Any, ...], accepts_types: bool = False) -> Reflection:
        """Its own arguments are followed by a raygen's launch, or by each derivation's shadows."""
        count = len(self.parameters.names)
        reflection = self.parameters.reflect(values[:count], accepts_types)
        for extra in values[count:]:
            reflection.add(extra, None, "launch" if self.max_depth else "derivatives")
        return reflection

    def bind(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """A raygen function gets its launch, as `Rays` describes it, as a first argument."""
        if self.max_depth:
            return *self.parameters.bind(args[1:], keywords), args[0]
        return self.parameters.bind(args, keywords)

    def roots(self, reflection: Reflection) -> tuple[Any, ...]:
        return roots_of(self.function, reflection)

    def usual_block(self) -> geometry.Extent:
        """For a kernel with tiles that is compiled without a launch."""
        return self.options.max_threads or _USUAL_THREADS, 1, 1

    def specialize(
        self, args: tuple[Any, ...], keywords: dict[str, Any], cluster: Any, cooperative: bool
    ) -> tuple[Reflection, Signature]:
        """For arguments that may be types, which stand for examples."""
        reflection = self.reflect(self.bind(args, keywords), accepts_types=True)
        mode = geometry.geometry(cluster, 1, 0, cluster, cooperative).mode
        return reflection, reflection.signature(*mode)
