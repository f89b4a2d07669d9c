"""Where version 0.1.0 kept its configs and states. A user's pickles of them name these modules."""

import sys

from dnc import _models, _running
from dnc._models import controller, dnc, lstm, ntm

_HOMES = {
    "config": _models,
    "controller": controller,
    "dnc": dnc,
    "lstm": lstm,
    "ntm": ntm,
    "sequence": _running,
}
sys.modules.update({f"{__name__}.{name}": module for name, module in _HOMES.items()})
