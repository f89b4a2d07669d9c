"""Trains a DNC, an NTM, a sparse memory or a baseline.

    python train.py --task repeat_copy --device cpu --workers 32

A flag that is left out takes its value from the task's preset, or on a resume from the checkpoint.
The defaults shown are for what no preset sets.
"""

import dataclasses
import itertools
import time
from pathlib import Path

import jax

from dnc._checkpoints import checkpoint, files
from dnc._cli import command, display, startup, terminal
from dnc._cli.cluster import Cluster, joined
from dnc._models import MODELS
from dnc._models.base import Params
from dnc._recipes import recipes
from dnc._recipes.train_config import TrainConfig
from dnc._runtime import devices
from dnc._training import hosts
from dnc._training.train import MOST_SEEDS, train, train_seeds
from dnc._util import checks
from dnc.tasks import TASKS


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """What to run.

    Attributes:
        task: repeat_copy (the default), copy, associative_recall, ngrams, priority_sort, babi,
            traversal, shortest_path, inference, arrays, table, text or mqar. Or one of the Chomsky
            suite: even_pairs, modular_arithmetic, parity, cycle_navigation, stack_manipulation,
            reverse_string, bracketed_arithmetic, solve_equation, duplicate_string,
            missing_duplicate, odds_first, binary_addition, binary_multiplication, square_root or
            bucket_sort.
        model: dnc (the default) or ntm; the sparse models sam and sdnc; or the baselines lstm, gru,
            transformer and deltanet.
        preset: default; or paper, for a paper's ranges and lessons; or joint or bidirectional,
            for all of bAbI; or long, for recall among 1,000 items, or an NTM that copies 1,000.
        checkpoint_dir: The run's folder. If it has a checkpoint, the run resumes. By default, a new
            folder under runs/.
        init_from: A run's folder or a checkpoint file to fine-tune. A new run starts from its
            parameters, with its model and its task unless flags say otherwise.
        seeds: Train this many seeds, counted up from --seed, each in a folder of its own.
        list_devices: Print the devices, the usable cores and the kernel, and exit.
    """

    task: str | None = None
    model: str | None = None
    preset: str | None = None
    checkpoint_dir: str | None = None
    init_from: str | None = None
    seeds: int | None = None
    list_devices: bool = False

    def __post_init__(self) -> None:
        if self.seeds is not None:
            checks.integers(self, "seeds", most=MOST_SEEDS)


def make_command() -> command.Command:
    """Returns the flags of train.py."""
    made = command.Command(__doc__ or "")
    made.add("Run", [Request])
    made.add("Tasks", TASKS.values())
    made.add("Models", MODELS.values())
    made.add("Training", [TrainConfig])
    made.add("Several hosts", [Cluster])
    return made


def _earlier(request: Request) -> checkpoint.Stored | None:
    """Returns the checkpoint to resume from: the folder's own, or its first seed's."""
    if not request.checkpoint_dir:
        return None
    folder = checks.path(request.checkpoint_dir)
    single, several = (
        list(folder.glob(checkpoint.FILE)),
        list(folder.glob(f"seed_*/{checkpoint.FILE}")),
    )
    if single and request.seeds:
        raise checks.SettingError(
            f"{folder} holds a single run; drop @seeds, or use another folder."
        )
    if several and not single and not request.seeds:
        raise checks.SettingError(
            f"{folder} holds several seeds; pass @seeds={len(several)} to resume."
        )
    if not single + several:
        return None
    terminal.say(f"Opening {folder}.")
    return files.read(min(single or several, key=lambda path: (len(str(path)), path)))


def _fine_tuned(
    request: Request, given: command.Settings, source: checkpoint.Stored
) -> recipes.Recipe:
    """Returns the recipe of a new run. Its source's model and task keep their settings."""
    if source.model["name"] not in MODELS:
        raise checks.UserError(
            f"{source.path} has a model of your own; fine-tune it with dnc.train(params=...)."
        )
    if not request.task and source.task["name"] not in TASKS:
        raise checks.SettingError(f"{source.path} has a task of your own; name a @task.")
    task, model = request.task or source.task["name"], request.model or source.model["name"]
    kept: command.Settings = {}
    if task == source.task["name"] and task in TASKS:
        # A preset says what to train on, but not where the data is.
        replaced = set(recipes.settable(TASKS[task])) - {"data"} if request.preset else set()
        kept |= {n: value for n, value in source.task_settings(given).items() if n not in replaced}
    if model == source.model["name"]:
        kept |= recipes.among(MODELS[model], source.model["settings"])
    return recipes.build(task, model, request.preset or "default", given, kept)


def _preset_to_resume(name: str | None, stored: checkpoint.Stored) -> command.Settings:
    """Returns a preset, without what was tuned for another optimizer than the run's own."""
    if not name:
        return {}
    preset = recipes.preset_settings(stored.task["name"], stored.model["name"], name)
    optimizer = stored.train_config.optimizer
    if preset.get("optimizer", optimizer) == optimizer:
        return preset
    terminal.say(f"The run keeps {optimizer} and its own training settings, not the preset's.")
    settings = stored.task["settings"] | stored.model["settings"]
    return {key: value for key, value in preset.items() if settings.get(key)}


def _resumed(
    request: Request, given: command.Settings, stored: checkpoint.Stored
) -> recipes.Recipe:
    task, model = stored.task["name"], stored.model["name"]
    stored.refuse_change("task", request.task or task, task)
    stored.refuse_change("model", request.model or model, model)
    if task not in TASKS or model not in MODELS:
        raise checks.UserError(
            f"{stored.path} has a task or model of your own; resume it in Python."
        )
    recipes.refuse_others(given, task, model, TASKS[task], MODELS[model], TrainConfig)
    # A rate that was to decay until the run's end decays until its new end.
    decays = stored.train_config.decay_iterations == stored.train_config.num_training_iterations > 0
    chosen = _preset_to_resume(request.preset, stored) | recipes.overriding(given, decays)
    settings = dataclasses.replace(stored.train_config, device="auto", max_seconds=None)
    return (
        dataclasses.replace(stored.config(), **recipes.among(MODELS[model], chosen)),
        stored.changed_task(recipes.among(TASKS[task], chosen)),
        dataclasses.replace(settings, **recipes.among(TrainConfig, chosen)),
    )


def _new_folder(name: str) -> Path:
    """Returns a new folder under runs/, which no run started in the same second also gets."""
    for count in itertools.count(1):
        suffix = f"-{count}" if count > 1 else ""
        folder = Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}{suffix}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        return folder
    raise AssertionError


def _train(request: Request, recipe: recipes.Recipe, params: Params, name: str) -> None:
    leader = hosts.is_leader()
    is_new = leader and not request.checkpoint_dir
    folder = _new_folder(name) if is_new else Path(request.checkpoint_dir or ".")
    try:
        if request.seeds:
            result = display.seeds(train_seeds(*recipe, folder, seeds=request.seeds, params=params))
        else:
            run = train(*recipe, folder, params=params)
            with jax.default_device(devices.find(run.train_config.device)[0]):
                sample = display.sample(run, run.task or recipe[1])
            result = f"{sample}\n{display.ending(run)}".lstrip("\n")
    finally:
        if is_new and not any(folder.iterdir()):  # refused before it began
            folder.rmdir()
    if leader:
        terminal.say(f"{result}\nSaved in {folder}")


def _main(given: command.Settings) -> None:
    request, cluster = command.take(Request, given), command.take(Cluster, given)
    if request.list_devices:
        startup.list_devices()
        return
    if given.get("data"):
        terminal.say(f"Reading {given['data']}.")
    # Hosts need not share a disk, so each must be able to tell the settings from its flags alone.
    stored = _earlier(request) if cluster.size == 1 else None
    source = None
    if request.init_from is not None and stored and not request.seeds:
        terminal.say("The run resumes, so --init_from is not used.")
    elif request.init_from is not None:  # with more seeds than before, some are new
        source = files.read(request.init_from)
    if stored:
        recipe = _resumed(request, given, stored)
    elif source:
        recipe = _fine_tuned(request, given, source)
    else:
        names = request.task or "repeat_copy", request.model or "dnc", request.preset or "default"
        recipe = recipes.recipe(*names, **given)
    config, task, settings = recipe
    task_name = next(name for name, kind in TASKS.items() if isinstance(task, kind))
    model_name = next(name for name, kind in MODELS.items() if isinstance(config, kind))
    terminal.say(f"Training {model_name} on {task_name}. Compiling.")

    shards = (settings.strategy == "sync" or cluster.size > 1) and (request.seeds or 1) == 1
    workers = settings.workers or 1
    startup.start(settings.device, workers if shards else 1, cluster.size)
    with joined(cluster, gpus=0 if settings.device == "cpu" else workers):
        devices.find(settings.device)  # JAX's first start must be here, where a failure is named
        if source:
            source.check_equations(config, "or fine-tune dnc.load(..., other_equations=True)")
        params = source.run(config, task).params if source else None
        _train(request, recipe, params, f"{task_name}-{model_name}")


def main() -> None:
    """Runs train.py."""
    make_command().run(_main)
