"""Finds where the models of a comparison differ in size, so that its tables can say so."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator

from dnc._compare.plan import Pairing
from dnc._models import ModelConfig


def _sizes(config: ModelConfig) -> dict[str, int]:
    names = [field.name for field in dataclasses.fields(config)]
    found = {n: getattr(config, n) for n in names if n.endswith("_size") or n.startswith("num_")}
    if config.has_window:  # its memory_size is not a number of slots
        del found["memory_size"]
    return {name: value for name, value in found.items() if isinstance(value, int)}


def differences(pairings: Iterable[Pairing]) -> Iterator[str]:
    """Yields a sentence for each size in which models that have it differ, unless by the sweep."""
    found: dict[tuple[str, str], dict[str, set[int]]] = collections.defaultdict(dict)
    for pairing in pairings:
        for name, size in _sizes(pairing.config).items():
            found[pairing.task_name, name].setdefault(pairing.model_name, set()).add(size)
    tasks = collections.defaultdict(list)  # by what is to be said of them
    for (task, name), by_model in found.items():
        models = collections.defaultdict(list)
        for model, sizes in by_model.items():
            models[" or ".join(map(str, sorted(sizes)))].append(model)
        if len(models) > 1:
            clauses = (f"{sizes} for {' and '.join(each)}" for sizes, each in models.items())
            tasks[f"{name} is {', but '.join(clauses)}"].append(task)
    for fact, names in tasks.items():
        yield f"Sizes differ on {', '.join(names)}: {fact}."
