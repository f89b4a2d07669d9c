"""A command's recipe, and what it keeps of a run that it resumes, evaluates or fine-tunes."""

import dataclasses

from dnc._checkpoints.checkpoint import Stored
from dnc._cli.command import Settings
from dnc._models import MODELS
from dnc._recipes import recipes
from dnc._recipes.fields import among, name_of, settable
from dnc._recipes.recipes import Recipe, Resolved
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
    config = dataclasses.replace(config, **resolved.changes(type(config)))
    changed = stored.changed_task(resolved.changes(task))
    return resolved, (config, changed, resolved.train_config(config, changed))


def started(
    source: Stored | None,
    given: Settings,
    task_name: str | None,
    model_name: str | None,
    preset: str | None,
) -> tuple[Resolved, Recipe]:
    """Returns a new run's recipe. A source's model and task keep their settings, if used."""
    old_task = source.task["name"] if source else recipes.DEFAULT_TASK
    old_model = source.model["name"] if source else recipes.DEFAULT_MODEL
    if source and old_model not in MODELS:
        raise UserError(
            f"{source.path} has a model of your own; fine-tune it with dnc.train(params=...)."
        )
    if source and not task_name and old_task not in TASKS:
        raise SettingError(f"{source.path} has a task of your own; name a @task.")
    task = recipes.named("task", task_name or old_task, TASKS)
    model = recipes.named("model", model_name or old_model, MODELS)
    kept, learned = {}, {}
    if source and name_of(task) == old_task:
        stored = _capabilities.settings_kept(task, source.task["settings"], given)
        learned = {name: value for name, value in stored.items() if name not in settable(task)}
        reader = _capabilities.file_declaration(task)
        of_file = (reader.path_setting, *reader.per_file_settings) if reader else ()
        # A preset replaces the task's settings, but cannot know about the user's file.
        kept = {n: value for n, value in among(task, stored).items() if not preset or n in of_file}
    if source and name_of(model) == old_model:
        kept |= among(model, source.model["settings"])
    resolved = recipes.resolve(task, model, given, preset, kept=kept)
    return resolved, resolved.build(**learned)
