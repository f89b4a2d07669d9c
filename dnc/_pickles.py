"""Where version 0.1.0 kept its classes. A user's pickles of them name these modules."""

import sys

from dnc import _models, _running
from dnc._models import controller, dnc, lstm, ntm
from dnc._scoring import scorer
from dnc._storage import run, settings

sys.modules.update(
    {
        "dnc._model": _models,
        "dnc._model.config": _models,
        "dnc._model.controller": controller,
        "dnc._model.dnc": dnc,
        "dnc._model.lstm": lstm,
        "dnc._model.ntm": ntm,
        "dnc._model.sequence": _running,
        "dnc._training.checkpoint": run,
        "dnc._training.config": settings,
        "dnc._training.evaluation": scorer,
    }
)
