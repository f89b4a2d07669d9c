"""The models, one to a file, and what they are made of."""

from dnc._models.base import ModelConfig
from dnc._models.controller import ControllerConfig
from dnc._models.dnc import DNCConfig
from dnc._models.lstm import LSTMConfig
from dnc._models.memory import MemoryConfig
from dnc._models.ntm import NTMConfig
from dnc._models.sam import SAMConfig
from dnc._models.sdnc import SDNCConfig

__all__ = [
    "MODELS",
    "DNCConfig",
    "LSTMConfig",
    "MemoryConfig",
    "ModelConfig",
    "NTMConfig",
    "SAMConfig",
    "SDNCConfig",
]

# The models of the command line. Their fields become flags.
MODELS: dict[str, type[ControllerConfig]] = {
    model.name: model for model in (DNCConfig, NTMConfig, LSTMConfig, SAMConfig, SDNCConfig)
}
