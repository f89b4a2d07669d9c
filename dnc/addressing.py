"""How heads find, write and read memory: one short function for each equation.

Every function takes one example. Use `jax.vmap` for a batch. "DNC" is Graves et al. 2016,
"NTM" is Graves, Wayne and Danihelka 2014, and "repairs" is Csordas and Schmidhuber 2019.
"""

import functools
import operator

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Float

__all__ = [
    "allocation",
    "content_weights",
    "directional_weights",
    "interpolate",
    "read_memory",
    "retention",
    "sharpen",
    "shift",
    "update_link",
    "update_precedence",
    "update_usage",
    "write_memory",
]

# DeepMind's value. It keeps roots and logarithms differentiable at zero.
_EPSILON = 1e-6
# Past so many slots, comparing every pair is more work than the launches of a sort.
_MOST_COMPARED = 512


def content_weights(
    memory: Float[Array, "slots word"],
    keys: Float[Array, "heads word"],
    strengths: Float[Array, " heads"],
    masks: Float[Array, "heads word"] | None = None,
) -> Float[Array, "heads slots"]:
    """Returns each head's weights over the slots that resemble its key.

    C(M, k, beta)[i] = softmax_i(beta cos(k, M[i]))   (DNC, content-based addressing; NTM eq. 5)

    With a mask m, it compares k * m with M[i] * m   (repairs, masked content-based addressing).
    """
    if masks is None:
        dots = keys @ memory.T
        squares = (memory**2).sum(1)[None, :]
    else:
        keys = keys * masks
        dots = (keys * masks) @ memory.T
        squares = masks**2 @ (memory**2).T
    key_norms = jnp.sqrt((keys**2).sum(1, keepdims=True) + _EPSILON)
    cosines = dots / (key_norms * jnp.sqrt(squares + _EPSILON) + _EPSILON)
    return jax.nn.softmax(strengths[:, None] * cosines)


def write_memory(
    memory: Float[Array, "slots word"],
    weights: Float[Array, "heads slots"],
    erase_vectors: Float[Array, "heads word"],
    write_vectors: Float[Array, "heads word"],
) -> Float[Array, "slots word"]:
    """Returns the memory after every head has erased, and then every head has added.

    M_t = M_{t-1} * (1 - w e^T) + w v^T   (DNC, reading and writing; NTM eq. 3 and 4)
    """
    for w, erase in zip(weights, erase_vectors, strict=True):
        memory = memory * (1 - jnp.outer(w, erase))
    for w, value in zip(weights, write_vectors, strict=True):
        memory = memory + jnp.outer(w, value)
    return memory


def read_memory(
    memory: Float[Array, "slots word"], weights: Float[Array, "heads slots"]
) -> Float[Array, "heads word"]:
    """Returns the word that each head reads.

    r_t = M_t^T w   (DNC, reading and writing; NTM eq. 2)
    """
    return weights @ memory


def retention(
    free_gates: Float[Array, " heads"], read_weights: Float[Array, "heads slots"]
) -> Float[Array, " slots"]:
    """Returns how far each slot is not freed by the heads that last read it.

    psi_t = prod_i (1 - f_t^i w_{t-1}^{r,i})   (DNC, dynamic memory allocation)
    """
    return functools.reduce(operator.mul, 1 - free_gates[:, None] * read_weights)


def update_usage(
    usage: Float[Array, " slots"],
    write_weights: Float[Array, "heads slots"],
    retained: Float[Array, " slots"],
) -> Float[Array, " slots"]:
    """Returns the usage after the last step's writes and this step's frees.

    u_t = (u_{t-1} + w_{t-1} - u_{t-1} * w_{t-1}) * psi_t   (DNC, dynamic memory allocation)
    """
    for w in write_weights:
        usage = usage + (1 - usage) * w
    return usage * retained


def allocation(usage: Float[Array, " slots"]) -> Float[Array, " slots"]:
    """Returns weights on the least used slots. Among equals, the lower index comes first.

    a[phi[j]] = (1 - u[phi[j]]) prod_{i<j} u[phi[i]], where phi sorts the slots by rising usage
    (DNC, dynamic memory allocation)

    >>> [round(float(a), 3) for a in allocation(jnp.array([0.4, 0.8, 0.1]))]
    [0.06, 0.008, 0.9]
    """
    usage = _EPSILON + (1 - _EPSILON) * usage
    if len(usage) > _MOST_COMPARED:
        return _allocate_by_sorting(usage)
    return jax.lax.platform_dependent(
        usage, cpu=_allocate_by_sorting, default=_allocate_by_comparing
    )


def _allocate_by_sorting(usage: Array) -> Array:
    # Ranking 1 - u, not u, makes the same ties by rounding as DeepMind's code.
    order = jax.lax.top_k(jax.lax.stop_gradient(1 - usage), len(usage))[1]
    order = checkpoint_name(order, "keep")
    ordered = usage[order]
    before = jnp.concatenate([jnp.ones_like(usage[:1]), jnp.cumprod(ordered)[:-1]])
    return jnp.zeros_like(usage).at[order].set((1 - ordered) * before, unique_indices=True)


def _allocate_by_comparing(usage: Array) -> Array:
    """The same weights, from every pair of slots. On a GPU that is one launch, not a dozen."""
    fixed, slots = jax.lax.stop_gradient(usage), jnp.arange(len(usage))
    own, other = 1 - fixed[:, None], 1 - fixed[None, :]
    is_before = jnp.where(slots[None, :] < slots[:, None], other >= own, other > own)
    before = checkpoint_name(jnp.where(is_before, fixed[None, :], 1).prod(1), "keep")
    # This factor is 1, with the product's derivatives of every order. JAX's own take many launches.
    growth = jnp.where(is_before, jnp.log1p((usage - fixed) / fixed)[None, :], 0).sum(1)
    return (1 - usage) * before * jnp.exp(growth)


def update_precedence(
    precedence: Float[Array, " slots"], write_weights: Float[Array, " slots"]
) -> Float[Array, " slots"]:
    """Returns how far each slot was the last one written.

    p_t = (1 - sum_i w_t[i]) p_{t-1} + w_t   (DNC, temporal memory linkage)
    """
    return (1 - write_weights.sum()) * precedence + write_weights


def update_link(
    link: Float[Array, "slots slots"],
    precedence: Float[Array, " slots"],
    write_weights: Float[Array, " slots"],
) -> Float[Array, "slots slots"]:
    """Returns how far slot i was written right after slot j.

    L_t[i, j] = (1 - w_t[i] - w_t[j]) L_{t-1}[i, j] + w_t[i] p_{t-1}[j], and L_t[i, i] = 0
    (DNC, temporal memory linkage)
    """
    w_i, w_j = write_weights[:, None], write_weights[None, :]
    link = (1 - w_i - w_j) * link + w_i * precedence[None, :]
    return link * (1 - jnp.eye(len(link), dtype=link.dtype))


def directional_weights(
    link: Float[Array, "slots slots"], read_weights: Float[Array, "heads slots"]
) -> tuple[Float[Array, "heads slots"], Float[Array, "heads slots"]]:
    """Returns weights on the slots written just after, and just before, those last read.

    f_t = L_t w_{t-1}, and b_t = L_t^T w_{t-1}   (DNC, temporal memory linkage)
    """
    forward, backward = read_weights @ link.T, read_weights @ link
    return checkpoint_name(forward, "keep"), checkpoint_name(backward, "keep")


def interpolate(
    first: Float[Array, "heads slots"],
    second: Float[Array, "heads slots"],
    gates: Float[Array, " heads"],
) -> Float[Array, "heads slots"]:
    """Returns each head's blend of two weightings.

    w = g first + (1 - g) second   (NTM eq. 7; DNC, write weighting)
    """
    return gates[:, None] * first + (1 - gates[:, None]) * second


def shift(
    weights: Float[Array, "heads slots"], shifts: Float[Array, "heads moves"]
) -> Float[Array, "heads slots"]:
    """Returns the weights rotated by a distribution over the moves -n, ..., 0, ..., n.

    w'[i] = sum_j w[j] s[i - j], with indices modulo the number of slots   (NTM eq. 8)

    >>> shift(jnp.array([[0.0, 0.0, 1.0]]), jnp.array([[0.0, 0.25, 0.75]])).tolist()
    [[0.75, 0.0, 0.25]]
    """
    reach, odd = divmod(shifts.shape[1], 2)
    if not odd:
        raise ValueError("shifts needs an odd number of moves, from -n to n.")
    moves = range(-reach, reach + 1)
    moved = (shifts[:, reach + move, None] * jnp.roll(weights, move, 1) for move in moves)
    return functools.reduce(operator.add, moved)


def sharpen(
    weights: Float[Array, "heads slots"], exponents: Float[Array, " heads"]
) -> Float[Array, "heads slots"]:
    """Returns the weights raised to a power and normalised.

    w'[i] = w[i]^gamma / sum_j w[j]^gamma   (NTM eq. 9; repairs, link sharpening)
    """
    # A softmax of logarithms cannot become 0 / 0 when the exponent is large. Rounding can leave
    # a link a little below zero.
    logarithms = jnp.log(jnp.where(weights < 0, 0, weights) + _EPSILON)
    return jax.nn.softmax(exponents[:, None] * logarithms)
