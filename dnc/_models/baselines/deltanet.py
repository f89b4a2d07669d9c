"""Gated DeltaNet (Yang, Kautz and Hatamizadeh 2024)."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from dnc._models import layers
from dnc._models.base import Params
from dnc._models.baselines import blocks
from dnc._util import checks, trees

_CONVOLUTION = 4  # steps
_CHUNK = 16  # steps that are solved together
_EPSILON = 1e-6
# The ready start's A, and what it multiplies the convolution's random weights by.
_READY_DECAY_SCALE, _READY_NOISE = 0.05, 0.2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class DeltaState:
    """One block's matrix S for each head, and the latest inputs of its convolution."""

    memory: Float[Array, "heads key value"]
    recent: Float[Array, "steps channels"]


class Gates(NamedTuple):
    """What drives a head: q, k, v, beta and log(alpha)."""

    query: Array
    key: Array
    value: Array
    strength: Array
    log_decay: Array


def delta_rule(
    memory: Float[Array, "key value"], gates: Gates
) -> tuple[Float[Array, "key value"], Float[Array, " value"]]:
    """Returns one head's next memory, and what it reads there.

    S_t = alpha (I - beta k k^T) S_{t-1} + beta k v^T, and o_t = S_t^T q
    """
    memory = jnp.exp(gates.log_decay) * memory
    memory = memory + gates.strength * jnp.outer(gates.key, gates.value - gates.key @ memory)
    return memory, gates.query @ memory


def _unit_lower_inverse(matrix: Float[Array, "time time"]) -> Float[Array, "time time"]:
    """Returns the inverse of a matrix, taken to have ones on its diagonal and zeros above it.

    Inverted blocks on the diagonal are joined in pairs: [A 0; C B]^-1 = [A' 0; -B' C A' B'].
    On a CPU, JAX's own solver hangs for good if all of XLA's threads are in large batches of it.
    """
    inverse, size = jnp.eye(len(matrix), dtype=matrix.dtype), 1
    while size < len(matrix):
        block = np.arange(len(matrix)) // size
        is_corner = (block[:, None] % 2 == 1) & (block[:, None] - 1 == block[None])
        inverse = inverse - inverse @ jnp.where(is_corner, matrix, 0) @ inverse
        size *= 2
    return inverse


def delta_rule_for_chunk(
    memory: Float[Array, "key value"], chunk: tuple[Gates, Array]
) -> tuple[Float[Array, "key value"], Float[Array, "time value"]]:
    """Returns what `delta_rule` does for the gates and the resets of several steps.

    Step i adds k_i u_i^T. With d_ij for the decay from step j to step i, and d_i0 for that of S_0,
    u_i = beta_i (v_i - d_i0 S_0^T k_i - sum_{j<i} d_ij (k_i . k_j) u_j), a triangular system.
    """
    (queries, keys, values, strengths, log_decays), resets = chunk
    logs, episodes = jnp.cumsum(log_decays), jnp.cumsum(resets)
    reaches = jnp.tril(episodes[:, None] == episodes[None])
    between = jnp.exp(jnp.where(reaches, logs[:, None] - logs[None], -jnp.inf))
    from_start = jnp.where(episodes == 0, jnp.exp(logs), 0)[:, None]

    inverse = _unit_lower_inverse(strengths[:, None] * between * (keys @ keys.T))
    added = inverse @ (strengths[:, None] * (values - from_start * keys @ memory))
    read = from_start * queries @ memory + between * (queries @ keys.T) @ added
    return from_start[-1:] * memory + (between[-1:] * keys.T) @ added, read


def _scan_chunks(memory: Array, gates: Gates, resets: Array) -> tuple[Array, Array]:
    """Returns what `delta_rule` does for one head over a whole sequence."""
    time, dtype = len(resets), memory.dtype
    cut = functools.partial(blocks.in_chunks, size=_CHUNK)  # a step of zeros changes nothing
    memory, gates = trees.converted((memory, gates), jnp.bfloat16, jnp.float32)  # for the inverse
    memory, chunks = trees.vary_together((memory, jax.tree.map(cut, (gates, resets))))
    memory, read = jax.lax.scan(delta_rule_for_chunk, memory, chunks)
    return memory.astype(dtype), read.reshape(-1, read.shape[-1])[:time].astype(dtype)


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt((vectors**2).sum(-1, keepdims=True) + _EPSILON)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeltaNetConfig(blocks.BlockConfig):
    """Gated DeltaNet: the Transformer's blocks, with a matrix of fixed size for each head.

    Attributes:
        negative_eigenvalues: Let DeltaNet's beta reach 2, so that a step can reflect its state, as
            parity needs (Grazzi et al. 2025). Every recipe turns it on.
    """

    name: ClassVar[str] = "deltanet"
    training_defaults: ClassVar[dict[str, Any]] = blocks.BlockConfig.training_defaults | {
        "negative_eigenvalues": True
    }
    negative_eigenvalues: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.switches(self, "negative_eigenvalues")

    def init_mixer(self, key: Array) -> Params:
        """Returns one mixer's parameters. A head's values are twice as wide as its keys."""
        size, heads, keys = self.hidden_size, self.num_heads, jax.random.split(key, 7)

        def uniform(key: Array, shape: tuple[int, ...], low: float, high: float) -> Array:
            return jax.random.uniform(key, shape, minval=low, maxval=high)

        first_steps = jnp.exp(uniform(keys[0], (heads,), math.log(0.001), math.log(0.1)))
        params = {
            "heads": layers.init_dense(keys[1], size, 4 * size),
            "convolution": uniform(keys[2], (_CONVOLUTION, 4 * size), -0.5, 0.5),
            "rates": layers.init_dense(keys[3], size, 2 * heads),
            "decay_bias": jnp.log(jnp.expm1(first_steps)),  # the inverse of softplus
            "log_decay_scale": jnp.log(uniform(keys[4], (heads,), _EPSILON, 16)),
            "norm": jnp.ones(2 * self.head_size),
            "gate": layers.init_dense(keys[5], size, 2 * size),
            "output": layers.init_dense(keys[6], 2 * size, size),
        }
        return params | self._ready(params) if self.start == "ready" else params

    def _ready(self, params: Params) -> Params:
        """Returns parameters that store each input under the one before it, and forget slowly."""
        size, by_head = self.head_size, (-1, self.num_heads, 4 * self.head_size)
        weights = params["heads"]["w"].reshape(by_head)
        weights = weights.at[..., size : 2 * size].set(weights[..., :size])  # keys match queries
        delays = np.tile(np.repeat([0, 1, 0, 0], size), self.num_heads)  # of q, k and v's halves
        taps = np.arange(_CONVOLUTION)[::-1, None] == delays
        return {
            "heads": params["heads"] | {"w": weights.reshape(self.hidden_size, -1)},
            "convolution": _READY_NOISE * params["convolution"] + jnp.asarray(taps, float),
            "log_decay_scale": jnp.full(self.num_heads, math.log(_READY_DECAY_SCALE), float),
        }

    def initial_mixer(self, params: Params) -> DeltaState:
        """Returns zeros."""
        size, dtype = self.head_size, trees.float_type(params)
        return DeltaState(
            memory=jnp.zeros((self.num_heads, size, 2 * size), dtype),
            recent=jnp.zeros((_CONVOLUTION - 1, 4 * self.hidden_size), dtype),
        )

    def _gates(
        self, params: Params, x: Float[Array, " hidden"], convolved: Float[Array, " channels"]
    ) -> Gates:
        """Returns every head's gates.

        beta = sigmoid(w_b . x), or twice that, and alpha = exp(-A softplus(w_a . x + b))
        """
        size = self.head_size
        by_head = jax.nn.silu(convolved).reshape(self.num_heads, 4 * size)
        query, key, value = jnp.split(by_head, [size, 2 * size], axis=1)
        strength, step = jnp.split(layers.dense(params["rates"], x), 2)
        decay = jnp.exp(params["log_decay_scale"]) * jax.nn.softplus(step + params["decay_bias"])
        query = _unit(query) / math.sqrt(size)
        largest = 2 if self.negative_eigenvalues else 1
        return Gates(query, _unit(key), value, largest * jax.nn.sigmoid(strength), -decay)

    def _output(
        self, params: Params, x: Float[Array, " hidden"], read: Float[Array, "heads value"]
    ) -> Float[Array, " hidden"]:
        """y = W_o (rmsnorm(o) * silu(W_g x))"""
        normal = read * jax.lax.rsqrt((read**2).mean(1, keepdims=True) + _EPSILON)
        gate = jax.nn.silu(layers.dense(params["gate"], x))
        return layers.dense(params["output"], (normal * params["norm"][None]).ravel() * gate)

    def mix_step(
        self, params: Params, state: DeltaState, x: Float[Array, " hidden"]
    ) -> tuple[DeltaState, Float[Array, " hidden"]]:
        """Returns the state after one write and one read, and the output."""
        window = jnp.vstack([state.recent, layers.dense(params["heads"], x)])
        gates = self._gates(params, x, (params["convolution"] * window).sum(0))
        memory, read = jax.vmap(delta_rule)(state.memory, gates)
        return DeltaState(memory=memory, recent=window[1:]), self._output(params, x, read)

    def mix_sequence(
        self,
        params: Params,
        state: DeltaState | None,
        xs: Float[Array, "time hidden"],
        span: blocks.Span,
    ) -> tuple[DeltaState, Float[Array, "time hidden"]]:
        """Returns what `mix_step` does for a whole sequence, a chunk at a time."""
        state, now = state or self.initial_mixer(params), jnp.arange(len(xs), dtype=jnp.int32)
        xs, is_nan = blocks.without_nans(xs)
        memory, nan_heads = blocks.without_nans(state.memory)
        recent, nan_recent = blocks.without_nans(state.recent)
        projected = jax.vmap(layers.dense, (None, 0))(params["heads"], xs)
        history, convolved = jnp.vstack([recent, projected]), jnp.zeros_like(projected)
        for place, weights in enumerate(params["convolution"]):
            is_seen = now - (_CONVOLUTION - 1 - place) >= span.earliest
            convolved += jnp.where(is_seen[:, None], history[place:][: len(xs)], 0) * weights[None]

        gates = jax.vmap(self._gates, (None, 0, 0))(params, xs, convolved)
        is_live = (now < span.length)[:, None]
        gates = gates._replace(
            strength=jnp.where(is_live, gates.strength, 0),
            log_decay=jnp.where(is_live, gates.log_decay, 0),
        )
        each_head = jax.vmap(_scan_chunks, in_axes=(0, 1, None), out_axes=(0, 1))
        memory, read = each_head(memory, gates, span.earliest == now)

        flags = jnp.append(nan_heads.any() | nan_recent.any(), is_nan & is_live[:, 0])
        is_nan_out = blocks.sees_a_nan(flags, span.earliest)
        state = DeltaState(
            memory=jnp.where(is_nan_out[-1], jnp.nan, memory),
            recent=blocks.window_after(state.recent, blocks.with_nans(projected, is_nan), span),
        )
        outputs = jax.vmap(self._output, (None, 0, 0))(params, xs, read)
        return state, blocks.with_nans(outputs, is_nan_out)
