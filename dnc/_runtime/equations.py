"""Tells whether a model has the package's own equations, which are the kernel's too.

They can be changed in three ways: a subclass overrides a method, a function or a constant is
replaced at run time, or a file is edited. For the last, the kernel carries a digest of each file
that it mirrors.
"""

import ast
import dataclasses
import functools
import hashlib
import inspect
import operator
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

_NOT_MATHEMATICS = {"annotation", "returns", "type_comment", "kind", "ctx"}
# A subclass may override these and still take a step as the package's own model does.
_NOT_A_STEP = {"init", "init_controller", "apply_with_state"}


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
        if name not in _NOT_MATHEMATICS and value is not None and value != []
    )
    return f"{type(node).__name__}({' '.join(fields)})"


def digest(source: bytes | str) -> str:
    """Returns a hash of some code that comments, layout and line endings do not change."""
    return hashlib.sha256(_canonical(ast.parse(source)).encode()).hexdigest()[:16]


def methods(kind: type) -> dict[str, Any]:
    """Returns the methods and properties that a class itself defines, apart from Python's own."""
    return {
        name: value
        for name, value in vars(kind).items()
        if not name.startswith("__") and (inspect.isroutine(value) or isinstance(value, property))
    }


class _Namespace:
    """A module's globals or a class's methods, as they were when the package was imported."""

    def __init__(self, owner: Any, label: str, values: dict[str, Any]) -> None:
        self.owner, self.label, self.values = owner, label, values
        # IPython's autoreload changes a function's code in place.
        self._code = {n: v.__code__ for n, v in values.items() if inspect.isfunction(v)}
        self._functions = [values[name] for name in self._code]
        self._read = operator.attrgetter(*values)
        self._first = self._now()

    def _now(self) -> tuple[Any, ...]:
        return self._read(self.owner), [function.__code__ for function in self._functions]

    def _kept(self, name: str) -> bool:
        old, new = self.values[name], getattr(self.owner, name, None)
        if name in self._code:  # reloading a module makes new functions of the same code
            if not inspect.isfunction(new):
                return False
            return new.__globals__ is old.__globals__ and new.__code__ == self._code[name]
        return new is old or (type(new) is type(old) and new == old)

    def replaced(self) -> dict[str, Any]:
        """Returns what has been replaced. It is quick if nothing has, as every call asks."""
        try:
            if self._now() == self._first:
                return {}
        except (AttributeError, TypeError, ValueError):  # it is gone, or is an array now
            pass
        changed = (name for name in self.values if not self._kept(name))
        return {f"{self.label}.{name}": getattr(self.owner, name, None) for name in changed}


@functools.cache
def _watched(module: ModuleType) -> tuple[_Namespace, bytes | None]:
    """Returns a module's globals and its source, as they are the first time that this is called."""
    values = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    path = Path(module.__file__ or "")
    source = path.read_bytes() if path.suffix == ".py" and path.is_file() else None
    return _Namespace(module, module.__name__, values), source


class Stock:
    """One of the package's own models, and the modules that hold its equations."""

    def __init__(self, model: type, modules: tuple[ModuleType, ...]) -> None:
        self.model, self._modules = model, modules
        values = {name: getattr(model, name) for kind in model.__mro__ for name in methods(kind)}
        self.methods = frozenset(values)
        own = _Namespace(model, f"dnc.{model.__name__}", values)
        self.namespaces = [own, *(_watched(module)[0] for module in modules)]

    def replaced(self) -> dict[str, Any]:
        """Returns the functions and constants that were replaced at run time, by name."""
        found: dict[str, Any] = {}
        for namespace in self.namespaces:
            found |= namespace.replaced()
        return found

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """The digest of each file as it was imported, under a name such as `dnc/addressing.py`."""
        sources = {module.__name__: _watched(module)[1] for module in self._modules}
        return {
            f"{name.replace('.', '/')}.py": "unreadable" if source is None else digest(source)
            for name, source in sources.items()
        }

    def edited(self, recorded: frozenset[str]) -> dict[str, str]:
        """Returns the digests of the files that are not those that a kernel has recorded."""
        digests = self.digests.items()
        return {file: value for file, value in digests if f"{file}={value}" not in recorded}

    def overridden(self, config: object) -> list[str]:
        """Returns the methods with which a subclass, or one object, takes another step."""
        kind, names = type(config), set(self.methods.intersection(vars(config)))
        if kind is not self.model:
            names |= {n for n in self.methods if getattr(kind, n) is not getattr(self.model, n)}
        return sorted(names - _NOT_A_STEP)

    def twin(self, config: Any) -> Any:
        """Returns the package's own model with the settings of a subclass."""
        if type(config) is self.model:
            return config
        return self.model(
            **{f.name: getattr(config, f.name) for f in dataclasses.fields(self.model)}
        )


STOCK: dict[type, Stock] = {}
_ATTRIBUTES: dict[type, frozenset[str]] = {}  # of their classes, as they were imported


def register(model: type, *modules: ModuleType) -> None:
    """Declares that the kernel has a model, whose equations are in its own module and in these."""
    STOCK[model] = Stock(model, (*modules, sys.modules[model.__module__]))
    _ATTRIBUTES.update({kind: frozenset(vars(kind)) for kind in model.__mro__})


def added(kind: type) -> list[str]:
    """Returns the attributes that a user has added to one of the models' classes."""
    new = vars(kind).keys() - _ATTRIBUTES.get(kind, vars(kind))
    return [name for name in new if not name.startswith("__")]


def stock_of(config: object) -> Stock | None:
    """Returns the package's model that a config is, or is a variant of."""
    return next((STOCK[kind] for kind in type(config).__mro__ if kind in STOCK), None)


def all_replaced() -> dict[str, Any]:
    """Returns what was replaced at run time in any of the package's models, by name."""
    found: dict[str, Any] = {}
    for namespace in dict.fromkeys(n for stock in STOCK.values() for n in stock.namespaces):
        found |= namespace.replaced()
    return found


def is_stock(config: object) -> bool:
    """Tells whether a model's fields say all that it computes, so that they can key a cache."""
    stock = STOCK.get(type(config))
    return stock is not None and stock.methods.isdisjoint(vars(config)) and not stock.replaced()
