"""Tells a stock model, which is one of the package's as it was imported, from a changed one."""

import dataclasses
import inspect
import sys
from types import ModuleType
from typing import Any

from dnc._models import MODELS, LSTMConfig, ModelConfig

# A subclass may override these and still take a step as its stock model does.
_NOT_A_STEP = {"init", "init_controller", "ready_biases", "apply_with_state"}


def _modules(model: type) -> set[ModuleType]:
    """Returns the modules of a model's equations: its classes', and those that they import."""
    found: set[ModuleType] = set()
    pending = [sys.modules[kind.__module__] for kind in model.__mro__]
    while pending:
        module = pending.pop()
        if module not in found and module.__name__.startswith(("dnc._models.", "dnc.addressing")):
            found.add(module)
            pending += filter(inspect.ismodule, vars(module).values())
    return found


class _Snapshot:
    """The attributes of a module or a class, as they were when the package was imported."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self._values = {name: getattr(owner, name) for name in dir(owner) if name[:2] != "__"}
        # IPython's autoreload changes a function's code in place.
        self._code = {n: v.__code__ for n, v in self._values.items() if inspect.isfunction(v)}

    def replaced(self) -> list[str]:
        owner, values = self._owner, self._values
        names = [name for name, value in values.items() if getattr(owner, name, None) is not value]
        names += [name for name, code in self._code.items() if values[name].__code__ is not code]
        return [f"{owner.__name__}.{name}" for name in names]


def _methods(model: type) -> set[str]:
    members = inspect.getmembers(model, lambda v: inspect.isfunction(v) or isinstance(v, property))
    return {name for name, _ in members if name[:2] != "__"}


MODULES = {model: _modules(model) for model in MODELS.values()}
_SNAPSHOTS = {model: [*map(_Snapshot, (model, *modules))] for model, modules in MODULES.items()}
_METHODS: dict[type, set[str]] = {model: _methods(model) for model in MODULES}


def base_of(config: ModelConfig) -> Any:
    """Returns the class of the stock model that a config is or derives from, or None."""
    return next((kind for kind in type(config).__mro__ if kind in MODULES), None)


def replaced(model: type | None = None) -> list[str]:
    """Returns the functions and constants replaced at run time, in one stock model or in any."""
    models = [model] if model else _SNAPSHOTS
    return sorted({name for each in models for s in _SNAPSHOTS[each] for name in s.replaced()})


def overridden(config: ModelConfig) -> list[str]:
    """Returns the methods of its stock model's step that a subclass, or one object, overrides."""
    kind, base = type(config), base_of(config)
    names = {name for name in _METHODS[base] if getattr(kind, name) is not getattr(base, name)}
    return sorted((names | _METHODS[base].intersection(vars(config))) - _NOT_A_STEP)


def twin(config: ModelConfig) -> Any:
    """Returns the stock model with the settings of a subclass."""
    base = base_of(config)
    return base(**{field.name: getattr(config, field.name) for field in dataclasses.fields(base)})


def used_by(config: ModelConfig) -> list[Any]:
    """Returns the stock models whose equations a config runs: its own, and a backward LSTM."""
    if (base := base_of(config)) is None:
        return []
    return [base, LSTMConfig] if config.has_backward_lstm else [base]


def is_stock(config: ModelConfig) -> bool:
    """Tells whether a model's fields say all that it computes, so that they can key a cache."""
    if type(config) not in MODULES or not _METHODS[type(config)].isdisjoint(vars(config)):
        return False
    return not any(map(replaced, used_by(config)))
