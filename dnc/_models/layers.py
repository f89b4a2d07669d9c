"""The small layers that every model is made of."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

Layer = dict[str, Array]
# The parts of an interface vector, in order: name -> (shape, activation).
Fields = dict[str, tuple[tuple[int, ...], Callable[[Any], Array]]]

_NORM_EPSILON = 1e-5


def init_dense(key: Array, inputs: int, outputs: int, *, random_bias: bool = False) -> Layer:
    """Returns weights as Sonnet draws them: a truncated normal, with sigma = 1 / sqrt(inputs)."""
    drawn = jax.random.truncated_normal(key, -2, 2, (inputs + 1, outputs)) / math.sqrt(inputs)
    return {"w": drawn[:-1], "b": drawn[-1] if random_bias else jnp.zeros_like(drawn[-1])}


def dense(layer: Layer, *parts: Array) -> Float[Array, " outputs"]:
    """Returns x W + b, where x is the parts, flattened and concatenated."""
    x = jnp.concatenate([part.ravel() for part in parts])
    return x @ layer["w"] + layer["b"]


def init_norm(width: int) -> Layer:
    """Returns a layer norm's first parameters: a scale of 1 and an offset of 0."""
    return {"w": jnp.ones(width), "b": jnp.zeros(width)}


def layer_norm(layer: Layer, x: Float[Array, " width"]) -> Float[Array, " width"]:
    """Returns x with zero mean and unit variance, then scaled and offset."""
    centred = x - x.mean()
    return centred / jnp.sqrt((centred**2).mean() + _NORM_EPSILON) * layer["w"] + layer["b"]


def clip(x: Float[Array, " width"], bound: float | None) -> Float[Array, " width"]:
    """Returns x within the bound. At the bound itself the gradient passes, as in TensorFlow."""
    return jnp.where(jnp.abs(x) > bound, jnp.sign(x) * bound, x) if bound else x


def dropout_scale(key: Array, rate: float, width: int) -> Float[Array, " width"]:
    """Returns 0 for each dropped unit, and 1 / (1 - rate) for the others."""
    return jnp.where(jax.random.uniform(key, (width,), jnp.float32) < rate, 0.0, 1 / (1 - rate))


def identity(x: Array) -> Array:
    """Returns x."""
    return x


def oneplus(x: Array) -> Array:
    """Returns 1 + log(1 + e^x)."""
    return 1 + jax.nn.softplus(x)


def width(fields: Fields) -> int:
    """Returns the length of the vector that holds the fields."""
    return sum(math.prod(shape) for shape, _ in fields.values())


def places(fields: Fields) -> dict[str, np.ndarray]:
    """Returns the indices of each field in the vector, in the field's shape."""
    ends = np.cumsum([math.prod(shape) for shape, _ in fields.values()])
    parts = zip(fields.items(), np.split(np.arange(ends[-1]), ends[:-1]), strict=True)
    return {name: part.reshape(shape) for (name, (shape, _)), part in parts}


def split(fields: Fields, vector: Float[Array, " width"]) -> dict[str, Array]:
    """Returns the vector cut into its fields, each shaped and activated."""
    ends = np.cumsum([math.prod(shape) for shape, _ in fields.values()])
    parts = zip(fields.items(), jnp.split(vector, ends[:-1]), strict=True)
    return {name: activate(part.reshape(shape)) for (name, (shape, activate)), part in parts}
