"""Pairs each model with each task, on equal terms. It checks a request, and writes nothing."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dnc._checkpoints import checkpoint
from dnc._evaluation import evaluation
from dnc._models import MODELS, MemoryConfig, ModelConfig, TransformerConfig
from dnc._objective.runner import Runner
from dnc._recipes import recipes
from dnc._recipes.train_config import TrainConfig
from dnc._runtime import shapes
from dnc._training import start
from dnc._util import checks, trees
from dnc._util.checks import SettingError, UserError
from dnc.tasks import TASKS, Task, _base
from dnc.tasks._adapter import Adapted

Model = str | ModelConfig | type[ModelConfig] | Callable[[Task], ModelConfig]
Models = Iterable[Model] | Mapping[str, Model]
Tasks = Iterable[str | Task | type] | Mapping[str, str | Task | type]

# What every model is trained with, where neither the task's preset nor the user says otherwise.
_TRAINING = {"optimizer": "adam", "max_grad_norm": 1, "num_training_iterations": 2000}
_DECIDED = {
    "learning_rate": "give @learning_rates",
    "base_learning_rate": "give @learning_rates",
    "max_seconds": "all models make the same updates, so give @num_training_iterations",
    "grow_memory": "only some models could use it",
}


class Band(NamedTuple):
    """Lengths to score, with the task and the model for them. A task may have no lengths.

    Attributes:
        state_size: The numbers in one sequence's state. Of a cache, only the part in use counts.
    """

    shortest: int | None
    longest: int | None
    task: Task
    config: ModelConfig
    state_size: int


class Pairing(NamedTuple):
    """One model on one task.

    Attributes:
        bands: The lengths trained on, and then any longer ones.
    """

    task_name: str
    model_name: str
    config: ModelConfig
    task: Task
    train: TrainConfig
    bands: list[Band]


def _name(thing: Any) -> str:
    if isinstance(thing, str):
        return thing
    return getattr(thing, "__name__", None) or checkpoint.describe(thing)["name"]


def _labelled(noun: str, given: Any) -> dict[str, Any]:
    """Returns models or tasks by their labels, which also name their folders."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = [given]
    pairs = list(given.items()) if isinstance(given, Mapping) else [(_name(x), x) for x in given]
    if not pairs:
        raise SettingError(f"@{noun} is empty; name at least one.")
    taken = set()
    for label, _ in pairs:
        if not (isinstance(label, str) and re.fullmatch(r"\w([\w .,+=()-]*[\w)])?", label)):
            raise SettingError(
                f"@{noun} has the label {checks.literal(repr(label))}, which cannot name a "
                'folder. Use letters, digits and spaces, as in {"my model": ...}.'
            )
        if label.lower() in taken:  # some file systems ignore case
            raise SettingError(f"@{noun} has two that are called {label}; give each its own label.")
        taken.add(label.lower())
    return dict(pairs)


def _kind(noun: str, given: Any, known: Mapping[str, type]) -> type | None:
    """Returns the class to make, or None for a model or a task that is used as it is given."""
    if isinstance(given, str):
        checks.choice(noun, given, known)
        return known[given]
    return given if isinstance(given, type) else None


def _fields(kind: type | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    return recipes.among(kind, settings) if kind and dataclasses.is_dataclass(kind) else {}


def _shared(layers: Sequence[Mapping[str, Any]], model: type = MemoryConfig) -> dict[str, Any]:
    """Returns a preset's settings for all models. What it tuned for one would not be fair."""
    chosen: dict[str, Any] = {}
    for layer in layers:
        chosen |= recipes.for_all_models(layer, model)
        own = layer.get(getattr(model, "name", ""), {})
        if "memory_size" in own:  # this is room for the task, not tuning
            chosen["memory_size"] = max(own["memory_size"], chosen.get("memory_size", 0))
    return chosen


def _training(shared: Mapping[str, Any], settings: dict[str, Any]) -> TrainConfig:
    """Returns the trainer's settings. Every run makes all its updates, as its rate decays."""
    chosen = _TRAINING | {n: value for n, value in shared.items() if n not in _DECIDED}
    updates = (chosen | settings)["num_training_iterations"]
    chosen |= {"early_stop": False, "patience": 0, "decay_iterations": updates}
    return TrainConfig(**recipes.among(TrainConfig, chosen | recipes.overriding(settings)))


def _config(label: str, model: Any, task: Task, settings: Mapping[str, Any]) -> ModelConfig:
    sizes = {"input_size": task.input_size, "output_size": task.output_size}
    kind = _kind("models", model, MODELS)
    if kind and issubclass(kind, ModelConfig):
        return kind(**recipes.among(kind, settings) | sizes)
    if isinstance(model, ModelConfig):
        return dataclasses.replace(model, **sizes)
    if callable(model) and not kind and isinstance(config := model(task), ModelConfig):
        return config
    raise UserError(
        f"The model {label} must be a name, a config, its class, or a function from a task to a "
        f"config, not {model!r}."
    )


def _length_settings(task: Task) -> tuple[str, ...]:
    """Returns the fields that set a task's lengths, if it has such fields."""
    names = Adapted(task).length_settings
    fields: list[str] = recipes.settable(type(task)) if dataclasses.is_dataclass(task) else []
    return names if set(names) <= set(fields) else ()


def longest_in_stage(task: Task, stage: int) -> int | None:
    """Returns the longest length in a stage of a task's curriculum, if the task has lengths."""
    lesson = Adapted(task).curriculum()[stage]
    names = _length_settings(lesson)
    return getattr(lesson, names[-1]) if names else None


def most_steps(task: Any) -> int:
    """Returns the most steps among some of a task's longest sequences, or all if it knows them."""
    if names := _length_settings(task):
        task = dataclasses.replace(task, **{names[0]: getattr(task, names[-1])})
    adapted = Adapted(task)
    batch = next(adapted.scored("validation", 64))
    return adapted.longest_length() or int(_base.lengths_of(batch.mask).max())


def _band(
    lengths: tuple[int | None, int | None],
    config: ModelConfig,
    trained: Task,
    task: Task,
    growth: float = 1,
) -> Band:
    """Returns a band, whose model's memory has grown with the sequences."""
    if isinstance(config, MemoryConfig):
        grown = dataclasses.replace(config, memory_size=math.ceil(config.memory_size * growth))
        # A variant may have parameters for each slot.
        if trees.same_shapes(shapes.of_params(grown), shapes.of_params(config)):
            config = grown
    in_use = config
    if isinstance(config, TransformerConfig):
        steps = most_steps(task)
        # A window that was narrower than the sequences in training is a part of the model.
        if config.memory_size >= most_steps(trained):
            config = dataclasses.replace(config, memory_size=max(config.memory_size, 2 * steps))
        in_use = dataclasses.replace(config, memory_size=min(config.memory_size or steps, steps))
    evaluation.fitted(config, task)
    return Band(*lengths, task, config, shapes.state_bytes(in_use) // 4)


def _bands(label: str, config: ModelConfig, task: Any, lengths: Sequence[int] | None) -> list[Band]:
    if not (names := _length_settings(task)):
        if lengths:
            raise SettingError(f"@lengths does not apply to the task {label}.")
        return [_band((None, None), config, task, task)]
    shortest, trained = getattr(task, names[0]), getattr(task, names[-1])
    if lengths is None:
        lengths = [math.ceil(trained * factor) for factor in Adapted(task).length_factors]
    if lengths and min(lengths) <= trained:
        raise SettingError(
            f"@lengths has {min(lengths)}, but {label} is trained up to @{names[-1]}={trained}, "
            "and is always scored there too; name only longer ones."
        )
    bands = [_band((shortest, trained), config, task, task)]
    for last, longest in itertools.pairwise([trained, *sorted(set(lengths))]):
        shortest = last + 1 if len(names) > 1 else longest
        try:
            longer = dataclasses.replace(task, **{names[0]: shortest, names[-1]: longest})
        except SettingError as error:
            raise SettingError(f"{label} refuses @lengths={longest}: {error.template}") from None
        bands.append(_band((shortest, longest), config, task, longer, longest / trained))
    return bands


def _refuse_idle(settings: Mapping[str, Any], kinds: Sequence[type | None]) -> None:
    for name in settings:
        if name in _DECIDED:
            raise SettingError(f"@{name} does not apply to a comparison; {_DECIDED[name]}.")
        if not any(name in _fields(kind, settings) for kind in kinds):
            raise SettingError(
                f"@{name} is not a setting of the trainer, or of any of these tasks and models. "
                "One that is given as an object keeps its own settings."
            )


def make(
    models: Models,
    tasks: Tasks,
    preset: str,
    lengths: Sequence[int] | None,
    settings: dict[str, Any],
) -> list[Pairing]:
    """Returns every pairing, or refuses the request."""
    models, tasks = _labelled("models", models), _labelled("tasks", tasks)
    model_kinds = {label: _kind("models", model, MODELS) for label, model in models.items()}
    task_kinds = {label: _kind("tasks", task, TASKS) for label, task in tasks.items()}
    _refuse_idle(settings, [TrainConfig, *model_kinds.values(), *task_kinds.values()])
    has_memory = any(kind and issubclass(kind, MemoryConfig) for kind in model_kinds.values())
    pairings = []
    for task_name, kind in task_kinds.items():
        layers = recipes.preset_layers(kind or type(tasks[task_name]), preset)
        shared = _shared(layers)
        task: Any = kind(**_fields(kind, shared | settings)) if kind else tasks[task_name]
        Adapted(task)  # which refuses what is no task
        train = _training(shared, settings)
        task = start.task_to_train(task, [], train.device, is_new=True)  # split as each run will
        for model_name, model in models.items():
            model_kind = model_kinds[model_name] or MemoryConfig
            sizes = _shared(layers, model_kind) | settings
            if has_memory and issubclass(model_kind, TransformerConfig):
                sizes.pop("memory_size", None)  # slots for the others must not narrow its window
            config = _config(model_name, model, task, sizes)
            if train.kernel == "fused":
                Runner(
                    config, "fused", "cpu", (1, 1)
                )  # which refuses a model that the kernel lacks
            bands = _bands(task_name, config, task, lengths)
            pairings.append(Pairing(task_name, model_name, config, task, train, bands))
    return pairings
