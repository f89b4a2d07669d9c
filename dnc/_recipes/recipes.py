"""From names and loose settings to a model, a task and a trainer that work together."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from dnc._models import MODELS, MemoryConfig, ModelConfig
from dnc._recipes import presets
from dnc._recipes.fields import among, settable
from dnc._recipes.train_config import TrainConfig
from dnc._util import checks
from dnc.tasks import TASKS, Task

Recipe = tuple[ModelConfig, Task, TrainConfig]


def refuse_others(settings: Mapping[str, Any], task: str, model: str, *taken: type) -> None:
    """Refuses any setting that none of the dataclasses has, so that none is silently ignored."""
    for name in settings:
        if any(name in settable(kind) for kind in taken):
            continue
        if task in TASKS and any(name in settable(kind) for kind in TASKS.values()):
            own = ", ".join(f"@{field}" for field in settable(TASKS[task]))
            raise checks.SettingError(
                f"@{name} does not apply to the task {task}, which has {own}."
            )
        if owners := [key for key, kind in MODELS.items() if name in settable(kind)]:
            raise checks.SettingError(
                f"@{name} does not apply to the model {model}; it is for {', '.join(owners)}."
            )
        raise checks.SettingError(f"@{name} is not a setting of this task, model or trainer.")


def overriding(settings: Mapping[str, Any], decays: bool = False) -> dict[str, Any]:
    """Returns a user's settings, with any that they imply, and with none that would alter them.

    If the rate `decays`, it does so over the updates that the user asks for.
    """
    if decays and "num_training_iterations" in settings:
        settings = {"decay_iterations": settings["num_training_iterations"], **settings}
    switched_off: dict[str, Any] = {}
    if "batch_size" in settings:
        if settings.get("batch_tokens"):
            raise checks.SettingError("@batch_size and @batch_tokens both size a batch; drop one.")
        switched_off["batch_tokens"] = 0
    if settings.keys() & {"batch_size", "batch_tokens"} and "shrink_batch" not in settings:
        switched_off["shrink_batch"] = False
    if "decay_iterations" in settings and "stretch_decay" not in settings:
        switched_off["stretch_decay"] = False
    implied = {"curriculum": True} if settings.get("doubling") else {}
    return {**implied, **settings, **switched_off}


def preset_layers(kind: type, preset: str) -> list[dict[str, dict[str, Any]]]:
    """Returns the default preset of a class of tasks, and the one named, which is laid over it."""
    known = presets.of(kind)
    checks.choice("preset", preset, known)
    return [known["default"], known[preset]]


def for_all_models(preset: Mapping[str, dict[str, Any]], kind: type) -> dict[str, Any]:
    """Returns a preset's settings for all models. Its slots would narrow a Transformer's window."""
    shared = preset.get("all", {}).items()
    return {n: v for n, v in shared if n != "memory_size" or issubclass(kind, MemoryConfig)}


def preset_settings(
    task: str, model: str, preset: str, optimizer: str | None = None
) -> dict[str, Any]:
    """Returns a preset's settings for a model, laid over those of the default preset.

    Args:
        task: A name in `dnc.tasks.TASKS`.
        model: A name in `MODELS`.
        preset: A name among the task's presets.
        optimizer: The optimizer that the user named, if any.
    """
    layers = preset_layers(TASKS[task], preset)
    chosen = dict(MODELS[model].training_defaults)
    for layer in layers:
        chosen |= for_all_models(layer, MODELS[model]) | layer.get(model, {})
    own = chosen.get("optimizer", TrainConfig.optimizer)
    if optimizer not in (None, own):
        chosen.pop("base_learning_rate", None)  # it was tuned for the other optimizer
    for layer in layers:
        chosen |= layer.get(optimizer or own, {})
    return chosen


def recipe(
    task: str = "repeat_copy", model: str = "dnc", preset: str = "default", **settings: Any
) -> Recipe:
    """Returns the model, the task and the trainer's settings that the command line would use.

    Args:
        task: A name in `dnc.tasks.TASKS`.
        model: "dnc", "ntm", "sam", "sdnc", "lstm", "gru", "transformer" or "deltanet".
        preset: "default", or "paper" for a paper's ranges.
        **settings: Fields of any of the three, as on the command line.

    >>> config, task, train_config = recipe("copy", "ntm", max_length=10)
    >>> config.input_size, task.max_length, train_config.optimizer
    (9, 10, 'adam')
    """
    return build(task, model, preset, settings, {})


def build(
    task: str, model: str, preset: str, settings: Mapping[str, Any], kept: dict[str, Any]
) -> Recipe:
    """Returns a recipe from the settings, laid over those kept from a run, laid over a preset."""
    checks.choice("task", task, TASKS)
    checks.choice("model", model, MODELS)
    refuse_others(settings, task, model, TASKS[task], MODELS[model], TrainConfig)
    chosen = preset_settings(task, model, preset, settings.get("optimizer"))
    if not settings.get("workers"):  # so that a resume with workers keeps the size of its batches
        chosen.pop("shrink_batch", None)
    chosen = {**chosen, **kept, **overriding(settings, bool(chosen.get("decay_iterations")))}
    train = TrainConfig(**among(TrainConfig, chosen))
    config = MODELS[model](**among(MODELS[model], chosen))
    fields = [field.name for field in dataclasses.fields(TASKS[task])]
    learned = {name: kept[name] for name in fields if name in kept}  # such as a vocabulary
    data = TASKS[task](**learned | among(TASKS[task], chosen))
    sizes = {"input_size": data.input_size, "output_size": data.output_size}
    return dataclasses.replace(config, **sizes), data, train
