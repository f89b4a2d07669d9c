"""The equations of the models, in pure JAX for one sequence."""

from dnc._models.base import ModelConfig
from dnc._models.baselines.deltanet import DeltaNetConfig
from dnc._models.baselines.gru import GRUConfig
from dnc._models.baselines.lstm import LSTMConfig
from dnc._models.baselines.transformer import TransformerConfig
from dnc._models.memory.base import MemoryConfig
from dnc._models.memory.dnc import DNCConfig
from dnc._models.memory.ntm import NTMConfig
from dnc._models.memory.sam import SAMConfig
from dnc._models.memory.sdnc import SDNCConfig
from dnc._models.network import NetworkConfig

__all__ = [
    "MODELS",
    "DNCConfig",
    "DeltaNetConfig",
    "GRUConfig",
    "LSTMConfig",
    "MemoryConfig",
    "ModelConfig",
    "NTMConfig",
    "NetworkConfig",
    "SAMConfig",
    "SDNCConfig",
    "TransformerConfig",
]

# The models of the command line. Their fields become flags.
MODELS: dict[str, type[NetworkConfig]] = {
    "dnc": DNCConfig,
    "ntm": NTMConfig,
    "lstm": LSTMConfig,
    "sam": SAMConfig,
    "sdnc": SDNCConfig,
    "gru": GRUConfig,
    "transformer": TransformerConfig,
    "deltanet": DeltaNetConfig,
}
