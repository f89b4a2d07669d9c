"""Two options between a controller and its memory (Franke, Niehues and Waibel 2018)."""

import dataclasses

from jax import Array
from jaxtyping import Float

from dnc._models import layers
from dnc._models.base import Params
from dnc._models.memory.base import MemoryConfig
from dnc._util import checks


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegularisedConfig(MemoryConfig):
    """A memory model that may normalise its interface, and drop units that bypass its memory.

    Attributes:
        layer_norm: Normalise the interface vector.
        bypass_dropout: Dropout rate, in training, on the path from controller to output.
    """

    layer_norm: bool = False
    bypass_dropout: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.switches(self, "layer_norm")
        checks.number(self, "bypass_dropout", zero=True, below=1)

    def init(self, key: Array) -> Params:
        """Returns new parameters."""
        params = super().init(key)
        if self.layer_norm:
            interface = params["interface"]
            norm = params["interface_norm"] = layers.init_norm(len(interface["b"]))
            # The start's biases go after the norm, which would otherwise shrink them.
            interface["b"], norm["b"] = norm["b"], interface["b"]
        return params

    def interface_vector(
        self, params: Params, hidden: Float[Array, " units"]
    ) -> Float[Array, " width"]:
        """Returns the vector that drives the memory, after any layer norm."""
        vector = super().interface_vector(params, hidden)
        return layers.layer_norm(params["interface_norm"], vector) if self.layer_norm else vector

    def read_out(
        self,
        params: Params,
        hidden: Float[Array, " units"],
        read_words: Float[Array, "reads word"],
        key: Array | None,
    ) -> Float[Array, " outputs"]:
        """Returns the output, with any dropout of the hidden units."""
        if self.bypass_dropout and key is not None:
            hidden = hidden * layers.dropout_scale(key, self.bypass_dropout, len(hidden))
        return super().read_out(params, hidden, read_words, key)
