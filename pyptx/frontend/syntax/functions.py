"""Functions: their bodies, and those that a kernel defines."""

from __future__ import annotations

import ast

from pyptx.frontend.core.context import Context
from pyptx.frontend.core.scope import scope_of
from pyptx.frontend.core.values import Closure, Value
from pyptx.frontend.syntax import dispatch


def make_closure(cx: Context, node: ast.FunctionDef | ast.Lambda) -> Closure:
    frame, scope, args = cx.frame, scope_of(node), node.args
    code = frame.code._replace(definition=frame.code.definition._replace(node=node), scope=scope)
    visible = frame.cells | frame.overlay
    cells = {name: visible[name] for name in sorted(scope.free) if name in visible}
    positional = [*args.posonlyargs, *args.args]
    pairs = [
        *zip(positional[len(positional) - len(args.defaults) :], args.defaults, strict=True),
        *zip(args.kwonlyargs, args.kw_defaults, strict=True),
    ]
    defaults = {arg.arg: dispatch.evaluate(cx, value) for arg, value in pairs if value}
    written = {arg.arg: arg.annotation for arg in (*positional, *args.kwonlyargs)}
    written["return"] = getattr(node, "returns", None)
    annotations = {name: dispatch.annotation(cx, x) for name, x in written.items() if x}
    return Closure(code, cells, defaults, annotations)


def run_body(cx: Context) -> Value | None:
    body = cx.frame.code.definition.node.body
    if isinstance(body, list):
        dispatch.run(cx, body)
        return None
    return cx.frame.check_result(dispatch.evaluate(cx, body))
