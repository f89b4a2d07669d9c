"""The settings that a comparison varies."""

import itertools
import math
import urllib.parse
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dnc._util import checks
from dnc._util.checks import SettingError

Sweep = dict[str, list[Any]]
RATE = "learning_rate"
_MOST_COMBINATIONS, _LONGEST_NAME = 1000, 200
_WAYS_OUT = {"seed": "give @seeds", "learning_rates": f"sweep {RATE}"}


def _plain(name: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int | float):
        return value
    if isinstance(value, str) and value.isprintable() and value.lstrip()[:1] not in "=+-@":
        return value
    raise SettingError(
        f"@sweep gives {name} the value {checks.literal(repr(value))}, which a table cannot show. "
        "Use numbers, switches, or text that a spreadsheet would not take for a formula."
    )


def checked(given: Any, settings: Collection[str]) -> Sweep:
    """Returns each swept setting's distinct values in their order, or refuses them."""
    if not isinstance(given, Mapping):
        raise SettingError('@sweep must be a dict, such as {"hidden_size": [32, 64]}.')
    found = {}
    for name, values in given.items():
        if name in _WAYS_OUT:
            raise SettingError(f"@sweep cannot vary {name}; {_WAYS_OUT[name]}.")
        if name in settings:
            raise SettingError(f"@{name} is both given and swept; drop one.")
        is_list = isinstance(values, Iterable) and not isinstance(values, str)
        found[name] = list(dict.fromkeys(_plain(name, each) for each in values)) if is_list else []
        if not found[name]:
            raise SettingError(f"@sweep needs a list of values for {checks.literal(name)}.")
    if (count := math.prod(map(len, found.values()))) > _MOST_COMBINATIONS:
        raise SettingError(
            f"@sweep has {count:,} combinations; the most is {_MOST_COMBINATIONS:,}."
        )
    return found


def combinations(sweep: Sweep, names: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yields each choice of values for those swept settings that have one of these names."""
    own = {name: values for name, values in sweep.items() if name in names}
    for values in itertools.product(*own.values()):
        yield dict(zip(own, values, strict=True))


def folder_name(model: str, chosen: Mapping[str, Any]) -> str:
    """Returns the name of a pairing's folder, which is the same in any order of the settings."""
    # 1.0 from a command and 1 from Python are the same run.
    values = {
        n: int(v) if isinstance(v, float) and v.is_integer() else v for n, v in chosen.items()
    }
    parts = (f"{name}={urllib.parse.quote(str(values[name]), safe='')}" for name in sorted(values))
    if len((name := ",".join([model, *parts])).encode()) > _LONGEST_NAME:
        raise SettingError(
            f"{checks.literal(name)} is too long to name a folder; shorten the label or the "
            f"values of @sweep to {_LONGEST_NAME} bytes."
        )
    return name
