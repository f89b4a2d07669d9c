"""`dnc.train` and `dnc.train_seeds`."""

import contextlib
import dataclasses
import functools
import os
import threading
import types
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import optax

from dnc._checkpoints.run import Run, on_device
from dnc._evaluation import returns
from dnc._evaluation.scorer import Scorer, Scores
from dnc._models import ModelConfig
from dnc._models.base import Params
from dnc._recipes.train_config import TrainConfig
from dnc._training import clock, hogwild, hosts, plan, signals, start, sync
from dnc._training.callbacks import Progress, for_folder, of_user
from dnc._training.candidates import Trials
from dnc._training.monitor import Monitor
from dnc._training.schedule import MOST_DROPPED_IN_A_ROW
from dnc._util import checks
from dnc.losses import Loss
from dnc.tasks import Task
from dnc.tasks.data import history

MOST_SEEDS = 256
Location = str | os.PathLike[str] | None
Callbacks = Iterable[Callable[[Run], Any]] | None


def _compiled_strategy(
    made: plan.Plan,
    train: TrainConfig,
    seeds: int,
    init: Callable[[int], Params],
    say: Callable[[str], None],
) -> tuple[hogwild.Hogwild | sync.Lockstep, float]:
    """Returns the strategy once its update is known to fit, and the bytes that its workers need."""

    def announce(*shapes: tuple[int, ...]) -> None:
        lengths = " or ".join(f"{shape[-2]:,}" for shape in shapes)
        say(f"Compiling the update for batches of {lengths} steps.")

    parts = made.update, made.feed, made.placement
    if made.placement.strategy == "sync":
        lockstep = sync.Lockstep(*parts, seeds, announce)
        return lockstep, made.budget.require(lockstep.trace)
    strategy = hogwild.Hogwild(*parts, train.kernel, announce)
    with ThreadPoolExecutor(1, "dnc-compiler") as pool:
        reserved = pool.submit(made.budget.require, strategy.trace)
        init(train.seed)  # it is cached, and compiles on another core meanwhile
    return strategy, reserved.result()


def _validation(made: plan.Plan, reserved: float) -> Callable[[Params, int, int | None], Scores]:
    """Returns what scores parameters on at most so many validation sequences of a stage."""
    feed, objective = made.feed, made.update.objective
    if actor := made.actor:
        return lambda params, stage, limit: returns.of_model(
            actor, params, feed.stages[stage].task, "validation", limit
        )
    common = feed.stages[-1], made.placement.local, feed.time, reserved
    early = last = Scorer(objective, *common)
    if objective.grow_memory:  # the last stage has the whole memory, as in `dnc.evaluate`
        last = Scorer(dataclasses.replace(objective, grow_memory=False), *common)
        last.require_room(made.update.shapes, feed.longest)

    def score(params: Params, stage: int, limit: int | None) -> Scores:
        is_last = stage == len(feed.stages) - 1
        scorer, data = last if is_last else early, feed.validation(stage, limit)
        scores = scorer(params, feed.stages[stage], data, "validation")
        return scores if is_last else Scores(scores, stage=stage)

    return score


def _train(
    config: ModelConfig,
    task: Task,
    train: TrainConfig,
    paths: dict[int, Path | None],
    quiet: bool,
    params: Params,
    optimizer: optax.GradientTransformation | None,
    loss: Loss | None,
    callbacks: Callbacks,
) -> list[Monitor]:
    if train.tensorboard and None in paths.values():
        raise checks.SettingError("@tensorboard needs a @checkpoint_dir to write into.")
    user_callback = of_user(callbacks)
    given, task = task, history.informed(task, params)
    task = start.task_to_train(task, paths.values(), train.device, is_new=params is None)
    made = plan.make(config, task, train, len(paths), optimizer, loss)
    update, schedule = made.update, made.schedule
    init = functools.lru_cache(1)(start.initializer(config, params, made.placement.local))
    progress, stop = Progress(quiet or not hosts.is_leader()), threading.Event()
    progress.say("\n".join(filter(None, made.lines)))
    if quiet:
        update.objective.model.backend.warn_if_stale(stacklevel=3)
    labels = {seed: f"seed {seed}: " if len(paths) > 1 else "" for seed in paths}
    asked = Run(config=config, params=None, task=task, train_config=train, own=made.own or None)
    starts, monitors = {}, []
    with contextlib.ExitStack() as stack:
        caught = stack.enter_context(signals.stop_on_signals(stop))
        awake = stack.enter_context(clock.running())
        strategy, reserved = _compiled_strategy(made, train, len(paths), init, progress.say)
        score = _validation(made, reserved)
        for seed, path in paths.items():  # every seed is checked before any folder is changed
            settings = dataclasses.replace(train, seed=seed)
            run = dataclasses.replace(asked, train_config=settings, directory=path)
            starts[seed] = start.find(run, init, update.optimizer, stack)
        history.update(given, task)
        if params is None:
            trials = Trials(strategy, schedule, init, score, stop, awake)
            new = {seed: found.snapshot for seed, found in starts.items() if not found.resumed}
            chosen = trials.choose(new, lambda seed, line: progress.say(labels[seed] + line))
            if chosen is None:  # a checkpoint now would make the next command skip the trials
                progress.say("Interrupted among the candidates; no new run is saved.")
                runs = [on_device(found.snapshot.run) for found in starts.values()]
                raise signals.ending(None, caught, runs)
            starts |= {seed: starts[seed]._replace(snapshot=each) for seed, each in chosen.items()}
        for found, label in zip(starts.values(), labels.values(), strict=True):
            if found.resumed:
                unused = "" if params is None else " The starting parameters are not used."
                progress.say(label + found.note + unused)
            trained = found.resumed or params is not None
            snapshot = start.begin(found, trained, schedule, score, progress.say)
            listeners = for_folder(found.folder, train.tensorboard, stack) if found.folder else []
            listeners.append(functools.partial(progress.show, label))
            monitors.append(
                Monitor(snapshot, schedule, score, listeners, stop, awake, user_callback)
            )
        done = sum(monitor.run.step for monitor in monitors)
        with progress.open_bar(done, train.num_training_iterations * len(paths)) as bar:
            strategy.run(monitors, stop, bar.update)
    runs = [monitor.run for monitor in monitors]
    error = next((monitor.error for monitor in monitors if monitor.error), None)
    if error or caught or any(run.outcome == "interrupted" for run in runs):
        for run, label in zip(runs, labels.values(), strict=True):
            saved = f"; saved in {run.directory}" if run.directory else ""
            progress.say(f"{label}Interrupted at step {run.step}{saved}.")
        raise signals.ending(error, caught, list(map(on_device, runs)))
    return monitors


def _path(location: Location, *below: str) -> Path | None:
    return None if location is None else checks.path(location).joinpath(*below)


def train(
    config: ModelConfig,
    task: Task,
    train_config: TrainConfig | None = None,
    checkpoint_dir: Location = None,
    *,
    quiet: bool = False,
    params: Params = None,
    optimizer: optax.GradientTransformation | None = None,
    loss: Loss | None = None,
    callbacks: Callbacks = (),
) -> Run:
    """Trains a model until it solves the task or reaches a limit.

    Args:
        config: The model.
        task: The task.
        train_config: How to train. By default, as a stored run did, or else with the model's own
            settings: for a memory on a task of your own, those of its general recipe.
        checkpoint_dir: A folder for the checkpoint and metrics.jsonl. If it has a checkpoint, the
            run resumes. With None, nothing is written.
        quiet: Print nothing.
        params: Parameters to start from, in place of new ones. A run that resumes keeps its own.
        optimizer: An optax transformation, which sees the parameters' pytree. It replaces the
            settings' optimizer, with its rate, decay, clipping and weight decay.
        loss: Takes outputs and a `Batch`, in JAX, and returns one number for each sequence. The
            defaults are in `dnc.losses`. A parameter named `history` gets each sequence's
            `dnc.trace`. To resume, pass the same `optimizer` and `loss` again.
        callbacks: Each is called with the `Run` at every report. A true result stops the run.

    Raises:
        ValueError: A setting, the task or the folder is unfit. The message says why.
        FloatingPointError: Too many updates in a row were not finite.
        KeyboardInterrupt: After Ctrl-C, once the run is saved. Its `runs` holds the run so far.
            SIGTERM and SIGHUP raise SystemExit in the same way.
    """
    settings = train_config or start.own_settings(config, task, _path(checkpoint_dir))
    paths = {settings.seed: _path(checkpoint_dir)}
    (monitor,) = _train(config, task, settings, paths, quiet, params, optimizer, loss, callbacks)
    if monitor.run.outcome == "diverged":
        kept = f" The checkpoint of step {monitor.saved_step} is intact." if checkpoint_dir else ""
        rate = "learning_rate" if optimizer is None else "the optimizer's rate"
        rate += " and weight_noise" if settings.weight_noise else ""
        suspects = "the data" if loss is None else "the data, the loss and its gradient"
        raise FloatingPointError(
            f"Training stopped at step {monitor.run.step}: {MOST_DROPPED_IN_A_ROW} updates in a "
            f"row were not finite. Lower {rate}, keep clip_value on, and look for NaN or "
            f"huge values in {suspects}.{kept}"
        )
    return on_device(monitor.run)


def train_seeds(
    config: ModelConfig,
    task: Task,
    train_config: TrainConfig | None = None,
    checkpoint_dir: Location = None,
    *,
    seeds: int,
    quiet: bool = False,
    params: Params = None,
    optimizer: optax.GradientTransformation | None = None,
    loss: Loss | None = None,
    callbacks: Callbacks = (),
) -> list[Run]:
    """Trains `seeds` runs, with seeds counted up from `train_config.seed`.

    They are vmapped on a GPU, and spread over the cores on a CPU. Each has a folder `seed_N` of its
    own. One that diverges, or that a callback stops, ends alone with that `outcome`. The rest is as
    `train`.
    """
    checks.integers(types.SimpleNamespace(seeds=seeds), "seeds", most=MOST_SEEDS)
    settings = train_config or start.own_settings(config, task, _path(checkpoint_dir, "seed_0"))
    numbers = range(settings.seed, settings.seed + seeds)
    paths = {seed: _path(checkpoint_dir, f"seed_{seed}") for seed in numbers}
    monitors = _train(config, task, settings, paths, quiet, params, optimizer, loss, callbacks)
    return [on_device(monitor.run) for monitor in monitors]
