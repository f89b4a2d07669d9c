"""The shapes of a model's parameters and state, found without making them."""

import functools
import math

import jax

from dnc._models.base import ModelConfig, Params, State
from dnc._runtime.guard import stock


def _of_params(config: ModelConfig) -> Params:
    return jax.eval_shape(lambda: config.init(jax.random.key(0)))


@functools.lru_cache(maxsize=64)
def _known_params(config: ModelConfig, float_type: object) -> Params:
    """The type is part of the key, since `jax.enable_x64` changes it."""
    return _of_params(config)


def of_params(config: ModelConfig) -> Params:
    """Returns the parameters' pytree, with a shape and a type for each leaf."""
    if not stock.is_stock(config):
        return _of_params(config)
    return _known_params(config, jax.dtypes.canonicalize_dtype(float))


def of_state(config: ModelConfig) -> State:
    """Returns the pytree of one sequence's state."""
    return jax.eval_shape(lambda params: config.initial_state(params), of_params(config))


def state_bytes(config: ModelConfig) -> int:
    """Returns the size of one sequence's state in float32."""
    return 4 * sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(of_state(config)))
