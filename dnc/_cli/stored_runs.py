"""What a command keeps of a stored run's settings: to resume or evaluate it, or to fine-tune it."""

import dataclasses

from dnc._checkpoints.checkpoint import Stored
from dnc._cli.command import Settings
from dnc._models import MODELS
from dnc._recipes import recipes
from dnc._recipes.fields import among, name_of, settable
from dnc._recipes.recipes import Recipe, Resolved
from dnc._recipes.train_config import TrainConfig
from dnc._util.checks import SettingError, UserError
from dnc.tasks import TASKS, _capabilities

_OF_ONE_COMMAND = "device", "max_seconds"


def continued(
    stored: Stored, given: Settings, preset: str | None = None
) -> tuple[Resolved, Recipe]:
    """Returns a run's own recipe with the user's changes. Its task must be one of `TASKS`."""
    config, task = stored.config(), TASKS[stored.task["name"]]
    train = dataclasses.asdict(stored.train_config)
    kept = {name: value for name, value in train.items() if name not in _OF_ONE_COMMAND}
    kept |= stored.model["settings"]
    kept |= _capabilities.settings_kept(task, stored.task["settings"], given)
    resolved = recipes.resolve(task, type(config), given, preset, kept=kept, purpose="continue")
    return resolved, (
        dataclasses.replace(config, **resolved.changes(type(config))),
        stored.changed_task(resolved.changes(task)),
        TrainConfig(**resolved.values(TrainConfig)),
    )


def fine_tuned(
    source: Stored,
    given: Settings,
    task_name: str | None,
    model_name: str | None,
    preset: str | None,
) -> tuple[Resolved, Recipe]:
    """Returns a new run's recipe. The source's model and task keep their settings, if used."""
    if source.model["name"] not in MODELS:
        raise UserError(
            f"{source.path} has a model of your own; fine-tune it with dnc.train(params=...)."
        )
    if not task_name and source.task["name"] not in TASKS:
        raise SettingError(f"{source.path} has a task of your own; name a @task.")
    task = recipes.named("task", task_name or source.task["name"], TASKS)
    model = recipes.named("model", model_name or source.model["name"], MODELS)
    kept, learned = {}, {}
    if name_of(task) == source.task["name"]:
        stored = _capabilities.settings_kept(task, source.task["settings"], given)
        learned = {name: value for name, value in stored.items() if name not in settable(task)}
        kept = among(task, stored)
        if preset:  # it says what to train on, but not where the data is
            kept = {name: value for name, value in kept.items() if name == "data"}
    if name_of(model) == source.model["name"]:
        kept |= among(model, source.model["settings"])
    resolved = recipes.resolve(task, model, given, preset, kept=kept)
    return resolved, resolved.build(**learned)
