"""`for` and `while`."""

from __future__ import annotations

import ast

from pyptx.frontend.core import flow
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.scope import mentioned_names
from pyptx.frontend.core.state import Label, LoopSite
from pyptx.frontend.core.values import NONE, Value
from pyptx.frontend.semantics import names
from pyptx.frontend.semantics.repetition import repeat, until_finished
from pyptx.frontend.syntax import dispatch, targets


def _site_of(cx: Context, node: ast.For | ast.While) -> LoopSite:
    scope = cx.frame.code.scope
    return LoopSite(node, mentioned_names(node), scope.assigned_in[node], scope.live_at_head[node])


def run_for(cx: Context, node: ast.For) -> None:
    done, span = Label(), cx.b.span

    def visit(item: Value) -> None:
        targets.assign(cx, node.target, item, _bind_target)
        _run_body(cx, node, done)
        cx.b.span = span

    def whole() -> None:
        repeat(cx, iterable, visit, _site_of(cx, node))
        dispatch.run(cx, node.orelse)

    iterable = dispatch.evaluate(cx, node.iter)
    flow.block(cx, done, whole, cx.frame.code.scope.live_after[node])


def _bind_target(cx: Context, name: str, value: Value) -> None:
    cx.frame.numeric.pop(name, None)
    names.bind(cx, name, value)


def run_while(cx: Context, node: ast.While) -> None:
    scope, done = cx.frame.code.scope, Label()

    def step(finished: Label, _: Value) -> None:
        test = dispatch.condition(cx, node.test)
        flow.when(cx, cx.b.negate(test), lambda: flow.leave(cx, finished))
        _run_body(cx, node, done)

    def whole() -> None:
        until_finished(cx, step, NONE, _site_of(cx, node), None)
        dispatch.run(cx, node.orelse)

    flow.block(cx, done, whole, scope.live_after[node])


def _run_body(cx: Context, node: ast.For | ast.While, done: Label) -> None:
    frame, following = cx.frame, Label()
    frame.loops.append((done, following))
    try:
        flow.block(
            cx,
            following,
            lambda: dispatch.run(cx, node.body),
            frame.code.scope.live_at_head[node],
        )
    finally:
        frame.loops.pop()
