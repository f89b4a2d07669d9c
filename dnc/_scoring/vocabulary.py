"""Scoring labels from a large vocabulary, with the output layer run only at steps with targets.

With thousands of outputs, that layer and its softmax cost more than the rest of a small model.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from dnc import losses
from dnc._models import blocks, scan
from dnc._models.base import ModelConfig, Params
from dnc.tasks import Batch, _base

_FEWEST_OUTPUTS = 1024
_GROUP = 128  # steps whose outputs are made together


def is_worth_skipping(config: ModelConfig) -> bool:
    """Tells whether a model has many outputs, and can make them for chosen steps."""
    return config.output_size >= _FEWEST_OUTPUTS and blocks.ends_in_read_out(config)


def score(
    config: Any, params: Params, hidden: Float[Array, "batch time hidden"], batch: Batch
) -> tuple[Float[Array, " batch"], Bool[Array, "batch time labels"]]:
    """Returns each sequence's cross-entropy, and which labels of the steps with targets are right.

    No shape may depend on the mask. So the steps with targets are sorted to the front, all are cut
    into groups, and a group without a target is skipped.
    """
    rows, time = batch.mask.shape
    order = jnp.argsort(batch.mask.ravel() == 0, stable=True)

    def grouped(steps: Array) -> Array:
        steps = steps.reshape(rows * time, *steps.shape[2:])[order]
        padding = [(0, -len(steps) % _GROUP)] + [(0, 0)] * (steps.ndim - 1)
        return jnp.pad(steps, padding).reshape(-1, _GROUP, *steps.shape[1:])

    def in_place(groups: Array) -> Array:
        steps = groups.reshape(-1, *groups.shape[2:])[jnp.argsort(order)]
        return steps.reshape(rows, time, *steps.shape[1:])

    def scored(hidden: Array, labels: Array, mask: Array) -> tuple[Array, Array]:
        with scan.full_precision():
            outputs = jax.vmap(config.read_out, (None, 0))(params, hidden)
        # Each step is passed off as a sequence, to have its own loss.
        outputs, steps = outputs[:, None], Batch(hidden, labels[:, None], mask[:, None])  # type: ignore[arg-type]
        right = _base.softmaxes(outputs, steps.targets.shape).argmax(-1)[:, 0] == labels
        return losses.softmax_cross_entropy(outputs, steps), right & ~jnp.isnan(outputs[:, 0, :1])

    def skipped(hidden: Array, labels: Array, mask: Array) -> tuple[Array, Array]:
        return jnp.zeros(mask.shape, hidden.dtype), jnp.zeros(labels.shape, bool)

    @jax.checkpoint  # or room would be kept for the outputs of every group, skipped or not
    def group(steps: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        return jax.lax.cond(steps[2].any(), scored, skipped, *steps)

    steps = hidden, jnp.atleast_3d(batch.targets), batch.mask
    each_step, right = jax.tree.map(in_place, jax.lax.map(group, jax.tree.map(grouped, steps)))
    return each_step.sum(1), right
