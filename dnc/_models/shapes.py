"""The shapes of a model's parameters and state, found without making them."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import jax

from dnc import _trees
from dnc._models import equations

if TYPE_CHECKING:
    from dnc._models.base import ModelConfig, Params, State


def _of_params(config: ModelConfig) -> Params:
    return jax.eval_shape(lambda: config.init(jax.random.key(0)))


def _of_state(config: ModelConfig, *batch: int) -> State:
    def state(params: Params) -> State:
        return _trees.repeat(config.initial_state(params), *batch)

    return jax.eval_shape(state, of_params(config))


_known_params = functools.lru_cache(maxsize=64)(_of_params)
_known_state = functools.lru_cache(maxsize=64)(_of_state)


def of_params(config: ModelConfig) -> Params:
    """Returns the parameters' pytree, with a shape and a type for each leaf."""
    return (_known_params if equations.is_stock(config) else _of_params)(config)


def of_state(config: ModelConfig, *batch: int) -> State:
    """Returns the state's pytree, with these batch axes."""
    return (_known_state if equations.is_stock(config) else _of_state)(config, *batch)


def state_bytes(config: ModelConfig) -> int:
    """Returns the size of one sequence's state in float32."""
    return 4 * sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(of_state(config)))
