"""Trains a DNC, an NTM, a sparse memory or a baseline.

    python train.py --task repeat_copy --device cpu --workers 32

A flag that is left out takes its value from the checkpoint on a resume, or else from the task's
preset. The defaults shown are for what no preset sets; --print_recipe shows what a run would get.
"""

import contextlib
import dataclasses
import time
from pathlib import Path

import jax

from dnc._checkpoints import checkpoint, files, pretrained
from dnc._checkpoints.folder import refuse_file
from dnc._checkpoints.run import Run
from dnc._cli import command, display, own_code, startup, stored_runs, terminal
from dnc._cli.cluster import Cluster, joined
from dnc._models import MODELS
from dnc._models.base import Params
from dnc._recipes import recipes
from dnc._recipes.fields import name_of
from dnc._recipes.train_config import TrainConfig
from dnc._runtime import devices
from dnc._training import hosts, start
from dnc._training.train import MOST_SEEDS, train, train_seeds
from dnc._util import checks
from dnc._util.checks import SettingError
from dnc.tasks import TASKS

_MAIN_FLAGS = (
    *("task", "model", "preset", "data", "checkpoint_dir"),
    *("num_training_iterations", "device", "workers", "seeds", "print_recipe"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """What to run.

    Attributes:
        task: The task to train on; an environment, as gym:ID or popgym:NAME; or FILE.py:NAME for
            your own. By default, repeat_copy.
        model: The model to train, or FILE.py:NAME for your own. By default, dnc.
        preset: One of the task's sets of tuned settings: default; or paper, for a paper's ranges
            and lessons; or joint, recall or bidirectional, for all of bAbI; or long, for recall
            among 1,000 items, or an NTM that copies 1,000. Or general, for the model's own
            settings, which are the same on every task.
        checkpoint_dir: The run's folder. If it has a checkpoint, the run resumes. By default, a new
            folder under runs/.
        init_from: A run's folder or a checkpoint file to fine-tune. A new run starts from its
            parameters, with its model and its task unless flags say otherwise.
        pretrained: One of the package's trained models to fine-tune, such as dnc_babi.
        seeds: Train this many seeds, counted up from --seed, each in a folder of its own.
        print_recipe: Print each setting, its value and where that came from, and exit.
        list_devices: Print the devices, the usable cores and the kernel, and exit.
    """

    task: str | None = None
    model: str | None = None
    preset: str | None = None
    checkpoint_dir: str | None = None
    init_from: str | None = None
    pretrained: str | None = None
    seeds: int | None = None
    print_recipe: bool = False
    list_devices: bool = False

    def __post_init__(self) -> None:
        if self.pretrained is not None:
            if self.init_from is not None:
                raise SettingError("@pretrained and @init_from both name a model; drop one.")
            object.__setattr__(self, "init_from", str(pretrained.path(self.pretrained)))
        if self.seeds is not None:
            checks.integers(self, "seeds", most=MOST_SEEDS)


def make_command() -> command.Command:
    """Returns the flags of train.py."""
    made = command.Command(__doc__ or "", _MAIN_FLAGS, classes=("model", "task"))
    made.add("Run", [Request])
    made.add("Training", [TrainConfig])
    made.add("Several hosts", [Cluster])
    made.add("Models", MODELS.values())
    made.add("Tasks", TASKS.values())
    return made


def _checkpoint_to_resume(request: Request, named: command.Settings) -> checkpoint.Stored | None:
    """Returns the checkpoint to resume from: the folder's own, or its first seed's."""
    if not request.checkpoint_dir:
        return None
    folder = checks.path(request.checkpoint_dir)
    refuse_file(folder)
    single = list(folder.glob(checkpoint.FILE))
    if not (found := single or list(folder.glob(f"seed_*/{checkpoint.FILE}"))):
        return None
    if single and request.seeds:
        raise SettingError(f"{folder} holds a single run; drop @seeds, or use another folder.")
    if not single and not request.seeds:
        raise SettingError(f"{folder} holds several seeds; pass @seeds={len(found)} to resume.")
    terminal.say(f"Opening {folder}.")
    stored = files.read(min(found, key=lambda path: (len(str(path)), path)))
    for flag, kept in ("task", stored.task["name"]), ("model", stored.model["name"]):
        stored.refuse_change(flag, stored_runs.name_in_checkpoint(named[flag]) or kept, kept)
    return stored


def _new_folder(name: str) -> Path:
    """Returns a new folder under runs/, which no run started in the same second also gets."""
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder, count = Path(stem), 1
    while True:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            return folder
        count += 1
        folder = Path(f"{stem}-{count}")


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
        if is_new and not any(folder.iterdir()):  # the run was refused before it began
            folder.rmdir()
    if leader:
        terminal.say(f"{result}\nSaved in {folder}")


def _main(given: command.Settings) -> None:
    request, cluster = command.take(Request, given), command.take(Cluster, given)
    if request.list_devices:
        startup.list_devices()
        return
    named = {flag: own_code.load(flag, getattr(request, flag)) for flag in ("task", "model")}
    if given.get("data"):
        terminal.say(f"Reading {given['data']}.")
    # Hosts need not share a disk, so each must be able to tell the settings from its flags alone.
    stored = _checkpoint_to_resume(request, named) if cluster.size == 1 else None
    source = None
    if request.init_from is not None and stored and not request.seeds:
        flag = "pretrained" if request.pretrained else "init_from"
        terminal.say(f"The run resumes, so --{flag} is not used.")
    elif request.init_from is not None:  # a resume may add seeds, which start from the source
        source = files.read(request.init_from)
    resolved, recipe = (
        stored_runs.continued(stored, given, request.preset, **named)
        if stored
        else stored_runs.started(source, given, request.preset, **named)
    )
    if resolved.note:
        terminal.say(resolved.note)
    config, task, settings = recipe
    if request.print_recipe:
        if stored:
            asked = Run(config=config, params=None, task=task, train_config=settings)
            start.refuse_contradictions(stored, asked)
        terminal.say(resolved.table(recipe))
        return
    task_name, model_name = name_of(resolved.task), name_of(resolved.model)
    terminal.say(f"Training {model_name} on {task_name}.")

    shards = (settings.strategy == "sync" or cluster.size > 1) and (request.seeds or 1) == 1
    workers = settings.workers or 1
    threads = startup.threads_at_once(settings, request.seeds or 1) if cluster.size == 1 else 1
    startup.start(settings.device, workers if shards else 1, cluster.size, threads)
    with joined(cluster, gpus=0 if settings.device == "cpu" else workers):
        devices.find(settings.device)  # JAX's first start must be here, where a failure is named
        if source:
            way_out = "or fine-tune dnc.load(..., other_equations=True)"
            source.check_equations(source.config(), way_out)
        params = source.run(config, task).params if source else None
        _train(request, recipe, params, f"{task_name}-{model_name}")


def main() -> None:
    """Runs train.py."""
    make_command().run(_main)
