"""What a checkpoint records of the code behind a model, and how that compares with this process's.

Settings alone do not say what a model computes. It may be of a class of the user's, it may hold
other models, and the package's equations may have been replaced or edited.
"""

import dataclasses
import functools
import inspect
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from dnc._kernel import library
from dnc._models import MODELS, ModelConfig
from dnc._runtime import cache_key, equations

Record = dict[str, Any]


@functools.lru_cache(maxsize=1024)  # the file may be edited while a run goes on
def _digest(code: CodeType) -> str:
    try:
        return equations.digest(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):
        return ""


def _function_in(value: Any) -> FunctionType | None:
    function = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
    function = inspect.unwrap(function) if callable(function) else function  # as from `jax.jit`
    return function if isinstance(function, FunctionType) else None


def _fingerprint(value: Any) -> str:
    """Returns a constant's value, or a digest of a function's source, or "" if that is unknown."""
    if isinstance(value, int | float | str):
        return repr(value)
    function = _function_in(value)
    # A lambda's source is its whole line, which says other things too.
    return _digest(function.__code__) if function and function.__name__ != "<lambda>" else ""


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("dnc._models.")


def _fingerprints(values: dict[str, Any], seen: tuple[FunctionType, ...] = ()) -> dict[str, str]:
    """Returns those of the user's functions and constants, and of all that those functions name."""
    found = {}
    for name, value in values.items():
        function = _function_in(value)
        if isinstance(value, int | float | str):
            found[name] = _fingerprint(value)
        elif function and function not in seen and not cache_key.is_of_a_library(function):
            used = _fingerprints(cache_key.used_by(function), (*seen, function))
            found[name] = _fingerprint(function)
            found |= {f"{name}'s {inner}": fingerprint for inner, fingerprint in used.items()}
    return found


def _describe_class(kind: Any) -> Record:
    if kind in MODELS.values():
        return {"name": kind.name}
    members: dict[str, Any] = {}
    for each in reversed(kind.__mro__):
        members |= {} if _is_ours(each) else vars(each)
    fields = {field.name for field in dataclasses.fields(kind)}  # the settings hold their values
    own = {n: value for n, value in members.items() if not (n in fields or n.startswith("__"))}
    return {"name": kind.__name__, "module": kind.__module__, "methods": _fingerprints(own)}


def _models_in(value: Any, path: str = "") -> Iterator[tuple[str, ModelConfig]]:
    """Yields a model and the models in its fields, under paths such as "" and "/layers/0"."""
    if isinstance(value, ModelConfig):
        yield path, value
        for field in dataclasses.fields(value):
            yield from _models_in(getattr(value, field.name), f"{path}/{field.name}")
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from _models_in(item, f"{path}/{index}")


def record(config: ModelConfig) -> Record:
    """Returns the classes of a model and of its parts, and any change to their equations."""
    # A model of the user's may use any of the package's.
    stocks = [equations.STOCK[type(config)]] if type(config) in equations.STOCK else []
    replaced: dict[str, str] = {}
    edited: dict[str, str] = {}
    build = library.load()
    for stock in stocks or equations.STOCK.values():
        replaced |= {name: _fingerprint(value) for name, value in stock.replaced().items()}
        if not isinstance(build, str):  # only the kernel knows the files as they were
            edited |= stock.edited(build.equations)
    classes = {path: _describe_class(type(model)) for path, model in _models_in(config)}
    return {"classes": classes, "replaced": replaced, "edited": edited}


def _differing(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """Returns the names that only one side has, or whose fingerprints are known to differ."""
    known = [name for name in old if old[name] and new.get(name)]
    changed = {name for name in known if old[name] != new[name]}
    return sorted(changed | (old.keys() ^ new.keys()))


def missing_patches(stored: Record, now: Record) -> list[str]:
    """Returns the equations that were replaced in training, and are not in this process."""
    return sorted(stored["replaced"].keys() - now["replaced"])


def differences(stored: Record, now: Record) -> list[str]:
    """Returns the functions, files and methods that are not as they were in training."""
    names = [name for key in ("replaced", "edited") for name in _differing(stored[key], now[key])]
    for path, old in stored["classes"].items():
        new = now["classes"].get(path, {})
        changed = _differing(old.get("methods", {}), new.get("methods", {}))
        names += [f"{old['name']}.{method}" for method in changed]
    return names


def _subclasses(kind: Any) -> Iterator[type[ModelConfig]]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)


def find_class(described: Record) -> type[ModelConfig] | None:
    """Returns the class that was recorded, if this process has defined it. Nothing is imported."""
    name = described["name"]
    if name in MODELS and "module" not in described:
        return MODELS[name]
    named = [k for k in _subclasses(ModelConfig) if k.__name__ == name and not _is_ours(k)]

    def unlike(kind: type) -> tuple[int, bool]:
        if "methods" not in described:  # only its name is known
            return 0, False
        changed = _differing(described["methods"], _describe_class(kind)["methods"])
        return len(changed), kind.__module__ != described.get("module")

    # A notebook may have defined it several times. Among those as alike, take the last.
    return min(reversed(named), key=unlike, default=None)
