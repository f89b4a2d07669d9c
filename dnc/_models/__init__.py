"""The models, one to a file, and what they are made of."""

from dnc._models.base import ModelConfig
from dnc._models.deltanet import DeltaNetConfig
from dnc._models.dnc import DNCConfig
from dnc._models.gru import GRUConfig
from dnc._models.lstm import LSTMConfig
from dnc._models.memory import MemoryConfig
from dnc._models.network import NetworkConfig
from dnc._models.ntm import NTMConfig
from dnc._models.sam import SAMConfig
from dnc._models.sdnc import SDNCConfig
from dnc._models.transformer import TransformerConfig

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
