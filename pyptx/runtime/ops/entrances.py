"""What torch.compile reads in place of a launch. It is imported with pyptx, so it stays small."""

from __future__ import annotations

from typing import Any

from pyptx.lang.gradients import Host
from pyptx.runtime.launch.launchable import Launchable, Launcher
from pyptx.runtime.support.geometry import covering, geometry
from pyptx.runtime.support.pytorch import Hooks, is_dynamo_tracing, outside_dynamo

_ASSUMED_THREADS = 256  # for `over`; the tracer finds the best number


def _launch_as_op(kernel: Any, shape: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """`shape` is a Shape, a plain pair like one, or None for a tuned kernel."""
    settings = None if shape is None else (shape[0] is covering, shape[1])
    if is_dynamo_tracing():
        from pyptx.runtime.ops import dynamo

        dynamo.launch(kernel, (settings, args, keywords))
    else:
        from pyptx.runtime.ops.launching import operation_for

        operation_for(kernel).entry(settings, args, keywords)


def _call_in_dynamo(operation: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    from pyptx.runtime.ops import dynamo

    return dynamo.call(operation, args, keywords)


def _subscript(self: Launchable, configuration: Any) -> Launcher:
    if len(configuration) != 2:
        return outside_dynamo(self.__getitem__, configuration)  # type: ignore[no-any-return]
    return lambda *args, **keywords: _launch_as_op(self, (geometry, configuration), args, keywords)


def _over(self: Launchable, extent: Any) -> Launcher:
    shape = covering, (extent, _ASSUMED_THREADS)
    return lambda *args, **keywords: _launch_as_op(self, shape, args, keywords)


def _launch(
    self: Launchable,
    /,
    *args: Any,
    grid: Any,
    block: Any,
    stream: Any = None,
    shared: int = 0,
    cluster: Any = 1,
    cooperative: bool = False,
    **keywords: Any,
) -> None:
    if stream is None:
        _launch_as_op(self, (geometry, (grid, block, shared, cluster, cooperative)), args, keywords)
    else:
        settings = {"shared": shared, "cluster": cluster, "cooperative": cooperative}
        outside_dynamo(
            self.launch, *args, grid=grid, block=block, stream=stream, **settings, **keywords
        )


def _derivatives() -> Any:
    from pyptx.runtime.ops import differentiating

    return differentiating


def install() -> None:
    Host.load = _derivatives
    Hooks.launch_as_op, Hooks.call_in_dynamo = _launch_as_op, _call_in_dynamo
    for name, function in (("__getitem__", _subscript), ("over", _over), ("launch", _launch)):
        getattr(Launchable, name)._torchdynamo_inline = function
