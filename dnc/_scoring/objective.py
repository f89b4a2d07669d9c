"""The loss of a model on a packed batch."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float

from dnc._models.base import Params
from dnc._models.scan import Sequences
from dnc._scoring.runner import Runner
from dnc.tasks import Batch


def pack(batch: Batch, rows: int, time: int) -> np.ndarray:
    """Returns inputs, targets and mask side by side: each argument costs time under the GIL."""
    count, steps = len(batch.mask), min(time, batch.mask.shape[1])
    parts = [np.atleast_3d(a[:, :steps]) for a in (batch.inputs, batch.targets, batch.mask)]
    packed = np.zeros((rows, time, sum(part.shape[2] for part in parts)), np.float32)
    np.concatenate(parts, 2, out=packed[:count, :steps], casting="unsafe")
    return packed


def round_up(time: int) -> int:
    """Returns the next of 8, 12, 16, 24, 32, 48 and so on."""
    power = 2 ** max(3, math.ceil(math.log2(max(time, 1))))
    return power * 3 // 4 if 8 < time <= power * 3 // 4 else power


@dataclasses.dataclass(frozen=True)
class Objective:
    """A model, and the kind of its targets."""

    model: Runner
    target_kind: str

    def __call__(
        self,
        params: Params,
        packed: Float[Array, "batch time channels"],
        key: Array | None = None,
        rows: Array | None = None,
    ) -> tuple[Float[Array, ""], Float[Array, "batch time outputs"]]:
        """Returns the loss, summed over the batch, and the outputs.

        The loss is cross-entropy in nats, or squared error, summed over channels and masked steps.
        `key` turns on dropout, which each sequence draws by its number in `rows`.
        """
        ends = [self.model.config.input_size, packed.shape[2] - 1]
        inputs, targets, mask = jnp.split(packed, ends, 2)
        counted = mask != 0
        lengths = jnp.where(counted[..., 0], jnp.arange(1, mask.shape[1] + 1)[None], 0).max(1)
        batch = Sequences(inputs, lengths=lengths.astype(jnp.int32), key=key, rows=rows)
        outputs = self.model(params, batch)
        targets = jnp.where(counted, targets, 0)  # multiplying by the mask would let a NaN through
        if self.target_kind == "class":
            labels = targets[..., 0].astype(jnp.int32)
            losses = optax.softmax_cross_entropy_with_integer_labels(outputs, labels)[..., None]
        elif self.target_kind == "binary":
            losses = optax.sigmoid_binary_cross_entropy(outputs, targets)
        else:
            losses = optax.squared_error(outputs, targets)
        return (losses * mask).sum(), outputs
