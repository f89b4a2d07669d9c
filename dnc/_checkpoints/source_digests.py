"""Checks the model of a format 1 checkpoint, which holds digests of the source of a user's code.

An entry such as "shift's helper's GAIN" names a method, and then what each function in turn reads.
"""

import ast
import functools
import hashlib
import inspect
import pkgutil
import textwrap
from typing import Any

from dnc._runtime.guard import stock

_IGNORED_FIELDS = {"annotation", "returns", "type_comment", "kind", "ctx"}


def _canonical(node: object) -> str:
    """Spells a syntax tree alike in every Python, without its docstrings and annotations."""
    if isinstance(node, list):
        return ",".join(filter(None, map(_canonical, node)))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    if isinstance(node, ast.JoinedStr):
        return "text"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = (
        f"{name}={_canonical(value)}"
        for name, value in ast.iter_fields(node)
        if name not in _IGNORED_FIELDS and value is not None and value != []
    )
    return f"{type(node).__name__}({' '.join(fields)})"


def _function(value: Any) -> Any:
    function: Any = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
    return inspect.unwrap(function)


def _matches(value: Any, entry: str, digest: str) -> bool:
    """Follows the names of an entry from a value, and compares what they lead to."""
    try:
        for path in entry.split("'s ")[1:]:
            function, (name, *attributes) = _function(value), path.split(".")
            scope = function.__globals__ | inspect.getclosurevars(function).nonlocals
            value = functools.reduce(getattr, attributes, scope[name])
        if isinstance(value, int | float | str) or not digest:  # a lambda was given none
            return digest in ("", repr(value))
        source = textwrap.dedent(inspect.getsource(_function(value).__code__))
    except (AttributeError, KeyError):
        return False
    except OSError:  # it has no source file
        return True
    return hashlib.sha256(_canonical(ast.parse(source)).encode()).hexdigest()[:16] == digest


def difference(kept: dict[str, Any], parts: dict[str, Any], change: str | None) -> str | None:
    """Says what differs, given the model's parts by path and any change to the package's code."""
    if kept.get("edited"):
        return f"in training {min(kept['edited'])} was edited"
    for name, digest in kept["replaced"].items():
        is_replaced = {name, name.removeprefix("dnc.")} & {*stock.replaced()}
        if not (is_replaced and _matches(pkgutil.resolve_name(name), "", digest)):
            return f"in training {name} was replaced"
    for path, model in parts.items():
        methods = kept["classes"].get(path, {}).get("methods", {})
        for entry, digest in methods.items():
            if not _matches(getattr(type(model), entry.split("'s ")[0], None), entry, digest):
                return f"{type(model).__name__}.{entry} has changed"
        for name in set(stock.overridden(model) if stock.base_of(model) else ()) - set(methods):
            # A library's function was not recorded, and the user's own would have been.
            if getattr(getattr(model, name), "__module__", None) == type(model).__module__:
                return f"{type(model).__name__}.{name} is new"
    return None if kept["replaced"] else change
