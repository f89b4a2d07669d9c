"""Finding out whether a model's outputs depend on later inputs."""

import jax
import numpy as np

from dnc._models import MODELS
from dnc._models.base import ModelConfig
from dnc._runtime import running, shapes

_STEPS = 8


def reads_ahead(config: ModelConfig) -> bool:
    """Tells whether changing the later half of a sequence changes a model's earlier outputs."""
    if config.has_backward_lstm:
        return True
    stock = {kind.apply_with_state for kind in MODELS.values()}
    if type(config).apply_with_state in stock:  # only a user's own method could look ahead
        return False
    rng = np.random.default_rng(0)
    params = jax.tree.map(
        lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(leaf.dtype), shapes.of_params(config)
    )
    first = rng.normal(size=(1, _STEPS, config.input_size)).astype(np.float32)
    second = first.copy()
    second[:, _STEPS // 2 :] += 1
    one, other = (
        np.asarray(running.apply(config, params, x))[:, : _STEPS // 2] for x in (first, second)
    )
    return not np.allclose(one, other, rtol=1e-4, atol=1e-6, equal_nan=True)
