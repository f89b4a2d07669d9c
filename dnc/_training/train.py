"""`dnc.train` and `dnc.train_seeds`."""

import contextlib
import dataclasses
import functools
import os
import signal
import threading
import types
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from dnc import _checks
from dnc._models import ModelConfig
from dnc._models.base import Params
from dnc._scoring.scorer import Scorer, Scores
from dnc._storage.run import Run
from dnc._storage.settings import TrainConfig
from dnc._training import callbacks, hogwild, hosts, plan, start, sync
from dnc._training.monitor import Monitor
from dnc._training.schedule import MOST_DROPPED_IN_A_ROW
from dnc.tasks import Task

MOST_SEEDS = 256
Location = str | os.PathLike[str] | None


@contextlib.contextmanager
def _stop_on_signals(stop: threading.Event) -> Iterator[list[int]]:
    """Turns the first Ctrl-C or SIGTERM into a request to stop. A second one acts as usual."""
    caught: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if in_main}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def handle(number: int, _: object) -> None:
        caught.append(number)
        stop.set()
        restore()

    for number in before:
        signal.signal(number, handle)
    try:
        yield caught
    finally:
        restore()


def _train(
    config: ModelConfig, task: Task, train: TrainConfig, paths: dict[int, Path | None], quiet: bool
) -> list[Monitor]:
    if train.tensorboard and None in paths.values():
        raise _checks.SettingError("@tensorboard needs a @checkpoint_dir to write into.")
    placement, feed, update, schedule, lines = plan.make(config, task, train, len(paths))
    progress, stop = callbacks.Progress(quiet or not hosts.is_leader()), threading.Event()
    progress.say("\n".join(filter(None, lines)))
    if quiet:
        update.objective.model.backend.warn_if_stale(stacklevel=3)
    scorer = Scorer(update.objective, placement.local)
    compiled_init = jax.jit(lambda seed: config.init(jax.random.key(seed)))

    def init(seed: int) -> Params:
        return compiled_init(jax.device_put(np.uint32(seed), placement.local))

    def score(params: Params, stage: int, limit: int | None) -> Scores:
        return scorer(params, feed.stages[stage], feed.stages[stage].scored("validation", limit))

    labels = [f"seed {seed}: " if len(paths) > 1 else "" for seed in paths]
    starts, monitors = [], []
    with contextlib.ExitStack() as stack:
        caught = stack.enter_context(_stop_on_signals(stop))
        for seed, path in paths.items():  # every seed is checked before any folder is changed
            settings = dataclasses.replace(train, seed=seed)
            run = Run(config=config, params=None, task=task, train_config=settings, directory=path)
            starts.append(start.find(run, init, update.optimizer, stack))
        for (snapshot, folder, resumed), label in zip(starts, labels, strict=True):
            snapshot = folder.begin(snapshot, resumed) if folder else snapshot
            told = callbacks.for_folder(folder, train.tensorboard, stack) if folder else []
            told.append(functools.partial(progress.show, label))
            monitors.append(Monitor(snapshot, schedule, score, told, stop))
            progress.say(f"{label}Resuming from step {snapshot.run.step}." if resumed else "")
        done = sum(monitor.run.step for monitor in monitors)
        with progress.open_bar(done, train.num_training_iterations * len(paths)) as bar:
            if placement.strategy == "hogwild":
                race = hogwild.Race(update, feed, monitors[0], placement.local)
                race.run(placement.threads, bar.update)
            else:
                sync.Lockstep(update, feed, placement, bar.update).run(monitors, stop)
    runs = list(map(_result, monitors))
    if caught or any(run.outcome == "interrupted" for run in runs):
        for run, label in zip(runs, labels, strict=True):
            saved = f"; saved in {run.directory}" if run.directory else ""
            progress.say(f"{label}Interrupted at step {run.step}{saved}.")
        # Python exits with 130 for KeyboardInterrupt itself, but not for a subclass of it.
        ending = KeyboardInterrupt() if signal.SIGINT in caught else SystemExit(143)
        ending.runs = runs  # type: ignore[union-attr]
        raise ending
    return monitors


def _result(monitor: Monitor) -> Run:
    return dataclasses.replace(monitor.run, params=jax.tree.map(jnp.asarray, monitor.run.params))


def _path(location: Location, *below: str) -> Path | None:
    return None if location is None else Path(location, *below).expanduser()


def train(
    config: ModelConfig,
    task: Task,
    train_config: TrainConfig | None = None,
    checkpoint_dir: Location = None,
    *,
    quiet: bool = False,
) -> Run:
    """Trains a model until it solves the task or reaches a limit.

    Args:
        config: The model.
        task: The task.
        train_config: How to train. By default, `TrainConfig()`.
        checkpoint_dir: A folder for the checkpoint and metrics.jsonl. If it has a checkpoint, the
            run resumes. With None, nothing is written.
        quiet: Print nothing.

    Raises:
        ValueError: A setting, the task or the folder is unfit. The message says why.
        FloatingPointError: Too many updates in a row were not finite.
        KeyboardInterrupt: After Ctrl-C, once the run is saved. Its `runs` holds the run so far.
            SIGTERM raises SystemExit in the same way.
    """
    settings = train_config or TrainConfig()
    (monitor,) = _train(config, task, settings, {settings.seed: _path(checkpoint_dir)}, quiet)
    if monitor.run.outcome == "diverged":
        kept = f" The checkpoint of step {monitor.saved_step} is intact." if checkpoint_dir else ""
        raise FloatingPointError(
            f"Training stopped at step {monitor.run.step}: {MOST_DROPPED_IN_A_ROW} updates in a "
            "row were not finite. Lower learning_rate, keep clip_value on, and look for NaN or "
            f"huge values in the data.{kept}"
        )
    return _result(monitor)


def train_seeds(
    config: ModelConfig,
    task: Task,
    train_config: TrainConfig | None = None,
    checkpoint_dir: Location = None,
    *,
    seeds: int,
    quiet: bool = False,
) -> list[Run]:
    """Trains `seeds` runs, with seeds counted up from `train_config.seed`.

    They are vmapped on a GPU, and spread over the cores on a CPU. Each has a folder `seed_N` of its
    own. One that diverges ends with that `outcome`, and the others go on. The rest is as `train`.
    """
    _checks.integers(types.SimpleNamespace(seeds=seeds), "seeds", most=MOST_SEEDS)
    settings = train_config or TrainConfig()
    numbers = range(settings.seed, settings.seed + seeds)
    paths = {seed: _path(checkpoint_dir, f"seed_{seed}") for seed in numbers}
    return list(map(_result, _train(config, task, settings, paths, quiet)))
