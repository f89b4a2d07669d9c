"""Scoring labels from a large vocabulary, with the output layer run only at steps with targets.

With thousands of outputs, that layer and its softmax cost more than the rest of a small model.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from dnc import losses
from dnc._models.base import Params
from dnc._models.baselines import blocks
from dnc._runtime import running, scan
from dnc.tasks import Batch, _base

FEWEST_OUTPUTS = 1024  # for which this is faster
_GROUP = 128  # steps whose outputs are made together


class _Group(NamedTuple):
    """Steps from any of a batch's sequences."""

    hidden: Float[Array, "steps hidden"]
    labels: Int[Array, "steps labels"]
    mask: Float[Array, " steps"]


def _scored(config: Any, params: Params, group: _Group) -> tuple[Array, Array]:
    """Returns each step's loss, and which of its labels are right."""
    read_out: Any = running.deferred_read_out(config)
    with scan.full_precision():
        outputs = jax.vmap(read_out, (None, 0))(params, group.hidden)
    # The loss is summed over time, so each step is made a sequence of its own.
    outputs, batch = outputs[:, None], Batch(*(field[:, None] for field in group))  # type: ignore[arg-type]
    right = _base.softmaxes(outputs, batch.targets.shape).argmax(-1)[:, 0] == group.labels
    return losses.softmax_cross_entropy(outputs, batch), right & ~jnp.isnan(outputs[:, 0, :1])


def _skipped(group: _Group) -> tuple[Array, Array]:
    return jnp.zeros(group.mask.shape, group.hidden.dtype), jnp.zeros(group.labels.shape, bool)


def score(
    config: Any, params: Params, hidden: Float[Array, "batch time hidden"], batch: Batch
) -> tuple[Float[Array, " batch"], Bool[Array, "batch time labels"]]:
    """Returns each sequence's cross-entropy, and which labels of the steps with targets are right.

    No shape may depend on the mask. So the steps with targets are sorted to the front, all are cut
    into groups, and a group without a target is skipped.
    """
    rows, time = batch.mask.shape
    order = jnp.argsort(batch.mask.ravel() == 0, stable=True)

    def grouped(sequences: ArrayLike) -> Array:
        steps = jnp.reshape(sequences, (rows * time, *jnp.shape(sequences)[2:]))[order]
        return blocks.in_chunks(steps, _GROUP)

    def in_place(groups: Array) -> Array:
        steps = groups.reshape(-1, *groups.shape[2:])[jnp.argsort(order)]
        return steps.reshape(rows, time, *steps.shape[1:])

    @jax.checkpoint  # or the gradient would store the outputs of every group, even a skipped one
    def score_group(group: _Group) -> tuple[Array, Array]:
        scored = functools.partial(_scored, config, params)
        return jax.lax.cond(group.mask.any(), scored, _skipped, group)

    groups = _Group(grouped(hidden), grouped(jnp.atleast_3d(batch.targets)), grouped(batch.mask))
    each_step, right = map(in_place, jax.lax.map(score_group, groups))
    return each_step.sum(1), right
