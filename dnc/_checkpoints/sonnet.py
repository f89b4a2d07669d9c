"""Parameters from DeepMind's TensorFlow implementation."""

import math
from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dnc._models.base import Params
from dnc._models.memory.dnc import DNCConfig
from dnc._runtime import shapes
from dnc._util.checks import UserError

_ABSENT_FROM_SONNET = (
    "controller",
    "num_layers",
    "token_embedding_size",
    "backward_size",
    "masked_lookup",
    "deallocation",
    "link_sharpening",
    "layer_norm",
    "temporal_links",
)


def from_sonnet(config: DNCConfig, variables: Mapping[str, ArrayLike]) -> Params:
    """Returns parameters from the variables of google-deepmind/dnc.

    Args:
        config: A DNC of the sizes that the variables were trained with.
        variables: Arrays by TensorFlow name, such as `dnc/lstm/w_gates`, with or without `:0`.
            Other entries, such as the optimizer's, are ignored.
    """
    if not isinstance(config, DNCConfig):
        raise UserError(f"from_sonnet needs a DNCConfig, not {type(config).__name__}.")
    for option in _ABSENT_FROM_SONNET:
        if getattr(config, option) != getattr(DNCConfig, option):
            raise UserError(f"DeepMind's DNC has no {option}={getattr(config, option)!r}.")
    names = {name.removesuffix(":0"): name for name in variables}

    def take(name: str, shape: tuple[int, ...]) -> Array:
        if name not in names:
            raise UserError(f"The variable {name} is missing; found {sorted(names)[:4]}...")
        value = jnp.asarray(variables[names[name]])
        if value.shape != shape:
            raise UserError(
                f"{name} has shape {value.shape}, but the config needs {shape}; "
                "give the config the sizes that the checkpoint was trained with."
            )
        return value

    def layer(pattern: str, inputs: int, outputs: int) -> dict[str, Array]:
        parts = {"w": (inputs, outputs), "b": (outputs,)}
        return {part: take(pattern.format(part), shape) for part, shape in parts.items()}

    expected = shapes.of_params(config)
    controller = layer("dnc/lstm/{}_gates", *expected["controller"][0]["w"].shape)
    fields = [
        layer(f"dnc/memory_access/{name}/{{}}", config.hidden_size, math.prod(shape))
        for name, (shape, _) in config.interface_fields().items()
    ]
    return {
        "controller": [controller],
        "interface": {part: jnp.concatenate([f[part] for f in fields], -1) for part in "wb"},
        "output": layer("dnc/output_linear/{}", *expected["output"]["w"].shape),
    }
