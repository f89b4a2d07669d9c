"""Which fields of a task, a model or the trainer are settings, and the names of their classes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from dnc._models import MODELS
from dnc.tasks import TASKS


def settable(kind: type) -> list[str]:
    """Returns the fields of a class that a user sets. The task decides a model's two sizes."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    flags = (field.name for field in fields if field.init and field.metadata.get("flag", True))
    return [name for name in flags if name not in ("input_size", "output_size")]


def among(kind: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that are fields of a class."""
    return {name: settings[name] for name in settable(kind) if name in settings}


def name_of(kind: type) -> str:
    """Returns the name under which a task or a model is registered, or else its class's name."""
    names = {each: name for name, each in (TASKS | MODELS).items()}
    return names.get(kind, kind.__name__)
