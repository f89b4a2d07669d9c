"""Lets `flax.serialization` save a model's state, as it would the rest of an agent."""

import contextlib
import dataclasses
import functools
from typing import Any

import jax

from dnc._models.base import State


@functools.cache
def register_class(kind: type) -> None:
    """Tells Flax to save a dataclass field by field, unless it already has a way."""
    from flax import serialization

    def fields(state: State) -> dict[str, Any]:
        return {field.name: getattr(state, field.name) for field in dataclasses.fields(state)}

    def restore(state: State, stored: dict[str, Any]) -> State:
        return dataclasses.replace(state, **serialization.from_state_dict(fields(state), stored))

    with contextlib.suppress(ValueError):
        serialization.register_serialization_state(
            kind, lambda state: serialization.to_state_dict(fields(state)), restore
        )


@functools.lru_cache(maxsize=256)
def _register_nodes(structure: Any) -> None:
    kind, _ = structure.node_data() or (None, None)
    if hasattr(kind, "__dataclass_fields__"):
        register_class(kind)
    for child in structure.children():
        _register_nodes(child)


def savable(state: State) -> State:
    """Returns a state, having registered each of its dataclasses, which may be a user's."""
    _register_nodes(jax.tree.structure(state))
    return state
