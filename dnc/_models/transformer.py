"""A causal Transformer (Vaswani et al. 2017) with rotary positions (Su et al. 2021)."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from dnc import _checks, _trees
from dnc._models import blocks, layers
from dnc._models.base import Params

_ROTARY_BASE = 10_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Cache:
    """One block's latest keys and values, with the oldest first. The last `filled` are in use.

    Keys are rotated when they are used, by their age, so no angle grows with a stream's length.
    """

    keys: Float[Array, "slots heads head"]
    values: Float[Array, "slots heads head"]
    filled: Int[Array, ""]


def rotate(
    vectors: Float[Array, "time heads head"], positions: Int[Array, " time"]
) -> Float[Array, "time heads head"]:
    """Returns the vectors with channels 2i and 2i + 1 turned by the angle t 10000^(-2i / d).

    If d is odd, the last channel stays as it is.
    """
    size = vectors.shape[-1]
    paired, left_over = jnp.split(vectors, [size - size % 2], axis=-1)
    speeds = _ROTARY_BASE ** -(jnp.arange(0, size - 1, 2, dtype=float) / size)
    angles = jnp.outer(positions.astype(float), speeds)[:, None]
    cos, sin = jnp.cos(angles).astype(vectors.dtype), jnp.sin(angles).astype(vectors.dtype)
    even, odd = jnp.unstack(paired.reshape(*paired.shape[:-1], size // 2, 2), axis=-1)
    turned = jnp.stack([even * cos - odd * sin, even * sin + odd * cos], -1)
    return jnp.concatenate([turned.reshape(paired.shape), left_over], -1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig(blocks.BlockConfig):
    """A causal Transformer with rotary positions.

    Attributes:
        memory_size: Steps that attention looks back over, counting the present one. The state
            holds a key and a value for each. No parameter depends on it.
    """

    name: ClassVar[str] = "transformer"
    memory_size: int = 2048

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.integers(self, "memory_size")

    def init_mixer(self, key: Array) -> Params:
        """Returns the maps to the queries, keys and values, and from the heads."""
        size, keys = self.hidden_size, jax.random.split(key)
        return {
            "heads": layers.init_dense(keys[0], size, 3 * size),
            "output": layers.init_dense(keys[1], size, size),
        }

    def initial_mixer(self, params: Params) -> Cache:
        """Returns an empty cache."""
        shape = self.memory_size, self.num_heads, self.head_size
        zeros = jnp.zeros(shape, _trees.float_type(params))
        return Cache(keys=zeros, values=zeros, filled=jnp.zeros((), jnp.int32))

    def _heads(self, params: Params, x: Float[Array, " hidden"]) -> tuple[Array, ...]:
        """Returns each head's query, key and value."""
        return jnp.unstack(layers.dense(params["heads"], x).reshape(3, self.num_heads, -1))

    def mix_step(
        self, params: Params, state: Cache, x: Float[Array, " hidden"]
    ) -> tuple[Cache, Float[Array, " hidden"]]:
        """Returns the next cache, and softmax(q K^T / sqrt(d)) V over the steps in it."""
        query, key, value = self._heads(params, x)
        cache = Cache(
            keys=blocks.pushed(state.keys, key),
            values=blocks.pushed(state.values, value),
            filled=jnp.minimum(state.filled + 1, self.memory_size),
        )
        ages = jnp.arange(self.memory_size, dtype=jnp.int32)[::-1]
        attended = jax.nn.dot_product_attention(
            query[None], rotate(cache.keys, -ages), cache.values, mask=ages < cache.filled
        )
        return cache, layers.dense(params["output"], attended)

    def mix_sequence(
        self,
        params: Params,
        state: Cache | None,
        xs: Float[Array, "time hidden"],
        span: blocks.Span,
    ) -> tuple[Cache, Float[Array, "time hidden"]]:
        """Returns what `mix_step` does for a whole sequence."""
        queries, keys, values = jax.vmap(self._heads, (None, 0))(params, xs)
        old = state or self.initial_mixer(params)
        earliest = jnp.maximum(span.earliest, -old.filled)
        cache = Cache(
            keys=blocks.window_after(old.keys, keys, span),
            values=blocks.window_after(old.values, values, span),
            filled=jnp.minimum(span.length - earliest[-1], self.memory_size),
        )
        if state:  # an empty cache is not worth attending to
            keys, values = jnp.vstack([state.keys, keys]), jnp.vstack([state.values, values])

        now = jnp.arange(len(xs), dtype=jnp.int32)
        then = jnp.arange(len(xs) - len(keys), len(xs), dtype=jnp.int32)
        ages = now[:, None] - then[None]
        is_seen = (ages >= 0) & (ages < self.memory_size) & (then[None] >= earliest[:, None])
        attended = jax.nn.dot_product_attention(
            rotate(queries, now), rotate(keys, then), values, mask=is_seen
        )
        return cache, jax.vmap(layers.dense, (None, 0))(params["output"], attended)
