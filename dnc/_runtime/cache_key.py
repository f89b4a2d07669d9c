"""A key under which a model's compiled code can be cached, and which an edit changes.

The key holds the model's fields, its methods' code, and all that those refer to. That is possible
only for plain functions of constants and of the libraries below. Anything else may have effects,
or may change unseen, and so has no key: a list, a NumPy array, `print`, a random generator.
"""

import abc
import builtins
import dataclasses
import dis
import functools
import sys
from collections.abc import Hashable, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from dnc._runtime import equations

_LIBRARIES = {
    *("abc", "builtins", "dataclasses", "functools", "itertools", "math", "operator", "_operator"),
    *("dnc", "jax", "jaxlib", "numpy", "optax"),
}
# These have effects, or reach what the code does not name.
_OPAQUE_NAMES = {
    *("print", "input", "open", "breakpoint", "setattr", "__setattr__"),
    *("load", "loadtxt", "genfromtxt", "fromfile", "memmap"),
    *("eval", "exec", "getattr", "globals", "vars", "__import__", "__dict__", "__globals__"),
}
_OPAQUE_OPERATIONS = {"STORE_GLOBAL", "STORE_ATTR", "LOAD_NAME", "IMPORT_NAME"}


@dataclasses.dataclass(frozen=True)
class _Plain:
    """Has what Python puts into every dataclass."""

    field: int = 0


_GENERATED = {*vars(_Plain), "__abstractmethods__", "__slotnames__", "_abc_impl"} - {"field"}


class _NoKeyError(Exception):
    pass


class _Reference(NamedTuple):
    """A name that some code reads from outside itself, with the attributes after it."""

    is_global: bool
    name: str
    attributes: tuple[str, ...] = ()


@functools.lru_cache(maxsize=1024)
def _references(code: CodeType) -> tuple[_Reference, ...]:
    """Returns what some code refers to, such as `jax.nn.softmax`."""
    if _OPAQUE_NAMES.intersection(code.co_names):
        raise _NoKeyError
    found: list[_Reference] = []
    continues = False
    for operation in dis.get_instructions(code):
        kind, name = operation.opname, operation.argval
        enclosed = kind.endswith("DEREF") and name in code.co_freevars
        if kind in _OPAQUE_OPERATIONS or (enclosed and kind != "LOAD_DEREF"):
            raise _NoKeyError
        if continues and kind in ("LOAD_ATTR", "LOAD_METHOD"):
            found[-1] = found[-1]._replace(attributes=(*found[-1].attributes, name))
        elif continues := enclosed or kind == "LOAD_GLOBAL":
            found.append(_Reference(not enclosed, name))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found += (r for r in _references(inner) if r.is_global or r.name in code.co_freevars)
    return tuple(dict.fromkeys(found))


def _look_up(function: FunctionType, reference: _Reference) -> Any:
    """Returns what a function would find now. It follows attributes through modules only."""
    name = reference.name
    try:
        if not reference.is_global:
            cells = function.__closure__ or ()
            value = cells[function.__code__.co_freevars.index(name)].cell_contents
        elif name in function.__globals__:
            value = function.__globals__[name]
        else:
            value = getattr(builtins, name)
        for attribute in reference.attributes:
            if isinstance(value, ModuleType):
                value = getattr(value, attribute)
    except (AttributeError, ValueError):  # it has no value yet
        raise _NoKeyError from None
    return value


def used_by(function: FunctionType) -> dict[str, Any]:
    """Returns the values outside itself that a function names, if that can be told."""
    try:
        references = _references(function.__code__)
        return {".".join((r.name, *r.attributes)): _look_up(function, r) for r in references}
    except _NoKeyError:
        return {}


def _in_library(module: Any) -> bool:
    name = str(module)
    return name.partition(".")[0] in _LIBRARIES and not name.startswith("numpy.random")


def is_of_a_library(value: Any) -> bool:
    """Tells whether a value is a library's own, not one that a library made for a user."""
    if isinstance(value, FunctionType):
        if not _in_library(value.__globals__.get("__name__")):
            return False
        if not value.__closure__:
            return True
    module, name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
    published = _in_library(module) and getattr(sys.modules.get(module), name, None) is value
    return published and name not in _OPAQUE_NAMES


class _Walk:
    """Turns values into keys. It numbers functions and classes, which may refer to each other."""

    def __init__(self) -> None:
        self._seen: dict[int, int] = {}

    def named(self, pairs: Iterable[tuple[str, Any]]) -> Hashable:
        return tuple((name, self.key(value)) for name, value in pairs)

    def key(self, value: Any) -> Hashable:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return repr(value)  # which tells 1 from 1.0 and from True
        if kind is tuple:
            return tuple(map(self.key, value))
        if kind is property:
            return self.key(value.fget)
        if kind in (staticmethod, classmethod):
            return kind.__name__, self.key(value.__func__)
        if is_of_a_library(value):
            return (value, *map(self._members, value.__mro__)) if kind is abc.ABCMeta else value
        if dataclasses.is_dataclass(kind) and hasattr(value, "__dict__"):
            return self.key(kind), self.named(vars(value).items())
        if id(value) in self._seen:
            return self._seen[id(value)]
        self._seen[id(value)] = len(self._seen)
        if kind is FunctionType:
            return self._function(value)
        if isinstance(value, type):
            return value, tuple(map(self._members, value.__mro__))
        raise _NoKeyError

    def _members(self, kind: type) -> Hashable:
        if is_of_a_library(kind):
            return kind, self.named((name, vars(kind)[name]) for name in equations.added(kind))
        generated = (
            _GENERATED if "__dataclass_fields__" in vars(kind) else _GENERATED - {"__init__"}
        )
        members = {name: value for name, value in vars(kind).items() if name not in generated}
        for field in vars(kind).get("__dataclass_fields__", {}).values():
            if field.default_factory is not dataclasses.MISSING:
                members[field.name] = field.default_factory
        return self.named(members.items())

    def _function(self, function: FunctionType) -> Hashable:
        found = tuple(_look_up(function, each) for each in _references(function.__code__))
        others = {**(function.__kwdefaults__ or {}), **vars(function)}
        values = self.key((found, function.__defaults__))
        return function.__code__, values, self.named(others.items())


def of(config: object) -> Hashable | None:
    """Returns what, beside the config, decides a model's results, or None if that is not known."""
    if equations.is_stock(config):
        return ()
    walk, replaced = _Walk(), equations.all_replaced()
    if any(callable(value) and is_of_a_library(value) for value in replaced.values()):
        return None  # as after a module is edited and loaded again, when its code is not known
    try:
        return walk.key(config), walk.named(replaced.items())
    except _NoKeyError:
        return None
