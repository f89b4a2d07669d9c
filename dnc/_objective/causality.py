"""Keeping a model that reads ahead from a task whose later inputs give its targets away."""

import jax
import numpy as np

from dnc._models import MODELS, NetworkConfig
from dnc._models.base import ModelConfig
from dnc._runtime import running, shapes
from dnc._util.checks import SettingError
from dnc.tasks._adapter import Adapted

_STEPS = 8


def reads_ahead(config: ModelConfig) -> bool:
    """Tells whether changing the later half of a sequence changes a model's earlier outputs."""
    if isinstance(config, NetworkConfig) and config.backward_size:
        return True
    stock = {kind.apply_with_state for kind in MODELS.values()}
    if type(config).apply_with_state in stock:  # which take their steps in order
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


def refuse_reading_ahead(config: ModelConfig, task: Adapted) -> None:
    """Refuses a model that would read a causal task's targets off its later inputs."""
    if reads_ahead(config):
        raise SettingError(
            f"{task.name} is causal: its later inputs give its targets away, and this "
            f"{type(config).__name__} reads ahead. Use a model that takes its steps in order, with "
            "@backward_size=0. Arrays and a task of your own can be declared causal=False."
        )
