"""SAM and the SDNC with a weight for every slot and a whole link matrix.

It shares no code with the package. It is in JAX so that plain autodiff gives its gradient.
"""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

EPS = 1e-6


def affine(layer, *parts):
    return jnp.concatenate([part.ravel() for part in parts]) @ layer["w"] + layer["b"]


def among_best(scores, count):
    return jnp.argsort(jnp.argsort(-stop_gradient(scores), stable=True)) < count


def trimmed(weights, count):
    return jnp.where(among_best(weights, count) & (weights > 0), weights, 0)


def lookup(memory, key, strength, count):
    lengths, is_written = jnp.sqrt((memory**2).sum(1) + EPS), memory.any(1)
    chosen = among_best(jnp.where(is_written, memory @ key / lengths, -jnp.inf), count)
    cosines = jnp.where(is_written, memory @ key / (jnp.sqrt(key @ key + EPS) * lengths + EPS), 0)
    return jax.nn.softmax(jnp.where(chosen, strength * cosines, -jnp.inf)) * is_written.astype(
        float
    )


def link(config, before, after, precedence, w):
    """The paper's N, P and p. While nothing is trimmed, `after` is the transpose of `before`."""
    trim = jax.vmap(lambda row: trimmed(row, config.num_links))
    apart = 1 - jnp.eye(len(w))
    changes = ((w[:, None] > 0) & (before > 0)).any(0) | (precedence > 0)
    updated = (1 - w)[None, :] * after + jnp.outer(precedence, w)
    return (
        trim(apart * ((1 - w)[:, None] * before + jnp.outer(w, precedence))),
        trim(apart * jnp.where(changes[:, None], updated, after)),
        trimmed((1 - w.sum()) * precedence + w, config.num_links),
    )


def run(config, params, xs):
    """Returns the outputs, and each step's memory, read weights and links."""
    slots, word, heads = config.memory_size, config.word_size, config.num_read_heads

    def step(carry, inputs):
        (h, c, memory, accessed_at, reads, words, links), (t, x) = carry, inputs
        i, g, f, o = affine(params["controller"][0], x, words, h).reshape(4, -1)
        c = jax.nn.sigmoid(f + 1) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        ends = [word, word + 2, word + 2 + heads * word, word + 2 + heads * word + heads]
        a, gates, keys, strengths, modes = jnp.split(affine(params["interface"], h), ends)
        gamma, alpha = 1 - jax.nn.sigmoid(gates[0]), jax.nn.sigmoid(gates[1])

        u = jax.nn.one_hot(jnp.argmin(accessed_at), slots)
        w = alpha * (gamma * reads.mean(0) + (1 - gamma) * u)
        memory = (1 - u)[:, None] * memory + jnp.outer(w, a)
        if config.name == "sdnc":
            links = link(config, *links, stop_gradient(w))
        new = []
        for head, key in enumerate(keys.reshape(heads, word)):
            r = lookup(memory, key, jax.nn.softplus(strengths[head]), config.num_neighbours)
            if config.name == "sdnc":
                mode = jax.nn.softmax(modes.reshape(heads, 3)[head])
                r = mode @ jnp.stack([reads[head] @ links[0], reads[head] @ links[1], r])
                r = trimmed(r, config.num_neighbours)
                r = r / jnp.maximum(r.sum(), 1)
            new.append(r)
        reads = jnp.stack(new)
        words = reads @ memory
        accessed_at = jnp.where(w + reads.sum(0) > 0.005, t, accessed_at)
        seen = affine(params["output"], h, words), memory, reads, links
        return (h, c, memory, accessed_at, reads, words, links), seen

    shapes = [config.hidden_size] * 2 + [(slots, word), slots, (heads, slots), (heads, word)]
    links = jnp.zeros((slots, slots)), jnp.zeros((slots, slots)), jnp.zeros(slots)
    return jax.lax.scan(
        step, (*map(jnp.zeros, shapes), links), (1.0 + jnp.arange(len(xs), dtype=float), xs)
    )[1]
