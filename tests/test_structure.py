"""Rules about the source that import-linter cannot express."""

import ast
from collections import defaultdict

from support import ROOT

_OF_OTHERS = {"_replace", "_fields", "_asdict", "_make", "_exit", "_destroy"}  # Python's, PyTorch's


def sources():
    for package in ("pyptx", "kernels"):
        for path in sorted((ROOT / package).rglob("*.py")):
            yield path.relative_to(ROOT), ast.parse(path.read_text("utf-8"))


def room_of(path):
    """The front end, the runtime and the library have rooms inside them."""
    folders = path.parts[:-1]
    has_rooms = folders[1:2] in (("frontend",), ("runtime",))
    return folders[: 3 if has_rooms else 2]


def names_defined(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.ClassDef):
            targets = [x.target for x in node.body if isinstance(x, ast.AnnAssign)]
            targets += [x.targets[0] for x in node.body if isinstance(x, ast.Assign)]
            yield from (x.id for x in targets if isinstance(x, ast.Name))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            if ast.unparse(node.value) in ("self", "cls"):
                yield node.attr


def test_no_private_name_is_used_from_another_room():
    trees, owners, trespasses = dict(sources()), defaultdict(set), []
    for path, tree in trees.items():
        for name in names_defined(tree):
            owners[name].add(room_of(path))
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("pyptx"):
                trespasses += [f"{path}: {x.name}" for x in node.names if is_private(x.name)]
            elif isinstance(node, ast.Attribute) and is_private(node.attr):
                is_own = ast.unparse(node.value) in ("self", "cls", "super()")
                if not is_own and owners[node.attr] and room_of(path) not in owners[node.attr]:
                    trespasses.append(f"{path}:{node.lineno}: {node.attr}")
    assert not trespasses


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in _OF_OTHERS
