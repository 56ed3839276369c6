"""What a function's text says about its names: which are local or captured, and where live."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from pyptx.capture.source import FunctionNode

Names = frozenset[str]
_NOTHING: Names = frozenset()
_CONSUMERS = frozenset("all any list max min prod sorted static sum tuple".split())


def parameter_names(args: ast.arguments) -> list[str]:
    every = [*args.posonlyargs, *args.args, *args.kwonlyargs, args.vararg, args.kwarg]
    return [arg.arg for arg in every if arg]


def bound_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Each binding in `nodes` of a name in their own scope."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                yield node.id
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, ast.Lambda):
            if isinstance(node, (ast.MatchAs, ast.MatchStar)) and node.name:
                yield node.name
            pending += ast.iter_child_nodes(node)


def _walk(node: ast.AST) -> list[ast.AST]:
    """`ast.walk` without the contexts of names, and several times as fast."""
    found = [node]
    for parent in found:
        if type(parent) is not ast.Name:
            for value in vars(parent).values():
                if type(value) is list:
                    found += [x for x in value if isinstance(x, ast.AST)]
                elif isinstance(value, ast.AST):
                    found.append(value)
    return found


@lru_cache(maxsize=1024)
def mentioned_names(node: ast.AST) -> Names:
    return frozenset(n.id for n in _walk(node) if isinstance(n, ast.Name))


@lru_cache(maxsize=1024)
def walrus_targets(comprehension: ast.AST) -> Names:
    return frozenset(bound_names([comprehension]))


@lru_cache(maxsize=1024)
def has_lambda(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Lambda) for inner in _walk(node))


def _deferred_elements(nodes: list[ast.AST]) -> dict[ast.AST, ast.Lambda]:
    """For each generator expression that may be run item by item: its element, as a function."""
    generators = [node for node in nodes if isinstance(node, ast.GeneratorExp)]
    at_once: set[ast.AST] = set()
    for node in nodes if generators else ():
        if isinstance(node, ast.Call):
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            at_once.update(node.args if name in _CONSUMERS else ())
        elif isinstance(node, ast.Starred):
            at_once.add(node.value)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple | ast.List):
            at_once.update([node.value] if len(node.targets) == 1 else ())
    return {x: _element_function(x) for x in generators if not (x in at_once or walrus_targets(x))}


def loop_names(node: ast.GeneratorExp) -> list[str]:
    return sorted(set(bound_names(generator.target for generator in node.generators)))


@lru_cache(maxsize=1024)
def _element_function(node: ast.GeneratorExp) -> ast.Lambda:
    names = [ast.arg(name) for name in loop_names(node)]
    return ast.copy_location(
        ast.Lambda(ast.arguments([], names, None, [], [], None, []), node.elt), node
    )


class Scope:
    def __init__(self, node: FunctionNode) -> None:
        body: list[ast.AST] = [*node.body] if isinstance(node.body, list) else [node.body]
        inner = [n for statement in body for n in _walk(statement)]
        declared = {name for n in body if isinstance(n, ast.Nonlocal) for name in n.names}
        nested = [n for n in inner if isinstance(n, FunctionNode)]
        self.deferred = _deferred_elements(inner)
        nested += self.deferred.values()
        self.bindings = Counter([*parameter_names(node.args), *bound_names(body)])
        for function in nested:
            for n in _walk(function):
                if isinstance(n, ast.Nonlocal):
                    self.bindings.update(name for name in n.names if name in self.bindings)
        self.locals = frozenset(self.bindings.keys() - declared)
        self.captured = self.locals & _NOTHING.union(*(scope_of(n).free for n in nested))
        self.free: Names = frozenset(n.id for n in inner if isinstance(n, ast.Name)) - self.locals
        yields = {n for n in inner if isinstance(n, (ast.Yield, ast.YieldFrom))}
        self.is_generator = bool(yields and yields.difference(*map(_walk, nested)))
        self.has_breakpoint = "breakpoint" in mentioned_names(node)
        self.live_after: dict[ast.stmt, Names] = {}
        self.live_at_head: dict[ast.stmt, Names] = {}
        self.assigned_in: dict[ast.stmt, Names] = {}
        self._reads_cache: dict[ast.AST, Names] = {}
        if isinstance(node.body, list):
            self._live(node.body, _NOTHING, (_NOTHING, _NOTHING), final=True)

    def _reads(self, node: ast.AST) -> Names:
        if node not in self._reads_cache:
            names = (n for n in _walk(node) if isinstance(n, ast.Name))
            self._reads_cache[node] = frozenset(n.id for n in names if isinstance(n.ctx, ast.Load))
        return self._reads_cache[node]

    def _live(
        self, body: list[ast.stmt], live: Names, loop: tuple[Names, Names], final: bool
    ) -> Names:
        """The names live before `body`. `loop` has those live after a `break` and a `continue`."""
        for node in reversed(body):
            if isinstance(node, (ast.If, ast.Match, ast.For, ast.While)):
                self.live_after[node] = live
            if isinstance(node, ast.If):
                arms = [self._live(arm, live, loop, final) for arm in (node.body, node.orelse)]
                live = self._reads(node.test).union(*arms)
            elif isinstance(node, ast.Match):
                arms = [self._live(case.body, live, loop, final) for case in node.cases]
                tests = [self._reads(n) for c in node.cases for n in (c.pattern, c.guard) if n]
                live = live.union(self._reads(node.subject), *arms, *tests)
            elif isinstance(node, (ast.For, ast.While)):
                live = self._live_in_loop(node, live, loop, final)
            elif isinstance(node, (ast.Break, ast.Continue)):
                after_break, after_continue = loop
                live = after_break if isinstance(node, ast.Break) else after_continue
            elif isinstance(node, ast.Return):
                live = self._reads(node)
            elif isinstance(node, ast.AugAssign):
                live = live | mentioned_names(node)
            else:
                targets = node.targets if isinstance(node, ast.Assign) else []
                if isinstance(node, ast.AnnAssign) and node.value:
                    targets = [node.target]
                live = live.difference(*map(_always_bound, targets)) | self._reads(node)
        return live

    def _live_in_loop(
        self, node: ast.For | ast.While, after: Names, outer: tuple[Names, Names], final: bool
    ) -> Names:
        header = node.target if isinstance(node, ast.For) else node.test
        head = self._live(node.orelse, after, outer, final) | self._reads(header)
        head |= self._live(node.body, head, (after, head), False) - _always_bound(header)
        if final:  # going round again makes nothing more live at the head
            self.live_at_head[node] = head
            self.assigned_in[node] = frozenset(bound_names([header, *node.body]))
            self._live(node.body, head, (after, head), True)
        return head | self._reads(node.iter) if isinstance(node, ast.For) else head


def _always_bound(target: ast.AST) -> Names:
    if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store):
        return frozenset({target.id})
    return _NOTHING.union(*map(_always_bound, getattr(target, "elts", ())))


@lru_cache(maxsize=1024)
def scope_of(node: FunctionNode) -> Scope:
    return Scope(node)
