"""What a user's fixture or hook does, as far as its source shows."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import cache

Attributes = tuple[str, ...]
"""Those that are read one after the other: `request.node.name` is ("node", "name")."""

# Functions and methods of these names look something up, log or skip. They patch nothing.
_HARMLESS_CALLS = {
    *("all", "any", "len", "list", "set", "getattr", "hasattr"),
    *("get", "getenv", "getoption", "getini", "get_closest_marker", "iter_markers"),
    *("skip", "importorskip", "xfail", "fail", "print", "debug", "info"),
}


@cache
def uses_of(function: Callable[..., object], argument: str) -> frozenset[Attributes]:
    """What a function reads of an argument. No attributes at all stand for any other use."""
    tree = _tree(function)
    if tree is None:
        return frozenset([()])
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    uses = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id == argument:
            attributes: Attributes = ()
            reached: ast.AST = node
            while name := _attribute_read(parents[reached]):
                attributes += (name,)
                reached = parents[reached]
            uses.add(attributes)
    return frozenset(uses)


@cache
def only_looks(function: Callable[..., object]) -> bool:
    """Whether a function is known to change nothing, as a hook that skips slow tests."""
    tree = _tree(function)
    if not isinstance(tree, ast.FunctionDef):
        return False
    return not any(_may_change(node) for statement in tree.body for node in ast.walk(statement))


def _tree(function: Callable[..., object]) -> ast.stmt | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return None


def _attribute_read(node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(attr=name):
            return name
        case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(str(name)), *_]):
            return name
    return None


def _may_change(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name not in _HARMLESS_CALLS
        case ast.Attribute(ctx=context) | ast.Subscript(ctx=context):
            return not isinstance(context, ast.Load)
    return isinstance(node, ast.Call | ast.Global | ast.With)
