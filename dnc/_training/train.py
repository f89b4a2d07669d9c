"""`dnc.train` and `dnc.train_seeds`."""

import contextlib
import dataclasses
import os
import signal
import threading
import types
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp

from dnc import _checks
from dnc._models import ModelConfig
from dnc._training import checkpoint, hogwild, hosts, sync
from dnc._training.checkpoint import Run
from dnc._training.config import TrainConfig
from dnc._training.job import Job
from dnc._training.progress import Progress
from dnc._training.session import MOST_DROPPED_IN_A_ROW, Session
from dnc.tasks import Task

Location = str | os.PathLike[str] | None
# Settings in which the hosts of one run may differ.
_PER_HOST = {"device": "auto", "kernel": "auto", "tensorboard": False}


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
) -> list[Session]:
    if train.tensorboard and None in paths.values():
        raise _checks.SettingError("@tensorboard needs a @checkpoint_dir to write into.")
    with contextlib.ExitStack() as stack:
        progress = Progress(quiet or not hosts.is_leader(), stack)
        job = Job(config, task, train, len(paths), progress)
        shared = dataclasses.replace(train, **_PER_HOST), checkpoint.describe(config)  # type: ignore[arg-type]
        hosts.require_same(f"{shared} {job.buckets.edges}")
        job.announce()
        if quiet:
            job.model.backend.warn_if_stale(stacklevel=3)
        caught = stack.enter_context(_stop_on_signals(job.stop))
        sessions = [Session(job, seed, path, stack) for seed, path in paths.items()]
        for session in sessions:
            session.open()
        progress.start(
            sum(s.run.step for s in sessions), train.num_training_iterations * len(paths)
        )
        if job.placement.strategy == "hogwild":
            hogwild.run(job, sessions[0])
        else:
            sync.run(job, sessions)
    for session in sessions:
        params = jax.tree.map(jnp.asarray, session.run.params)
        session.run = dataclasses.replace(session.run, params=params)
    if caught or any(session.run.outcome == "interrupted" for session in sessions):
        for session in sessions:
            saved = f"; saved in {session.folder.path}" if session.folder else ""
            progress.say(f"{session.label}Interrupted at step {session.run.step}{saved}.")
        ending = (
            KeyboardInterrupt() if signal.SIGINT in caught else SystemExit(128 + signal.SIGTERM)
        )
        vars(ending)["runs"] = [session.run for session in sessions]
        raise ending
    return sessions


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
    (session,) = _train(config, task, settings, {settings.seed: _path(checkpoint_dir)}, quiet)
    if session.run.outcome == "diverged":
        kept = f" The checkpoint of step {session.saved_step} is intact." if session.folder else ""
        raise FloatingPointError(
            f"Training stopped at step {session.run.step}: {MOST_DROPPED_IN_A_ROW} updates in a "
            "row were not finite. Lower learning_rate, keep clip_value on, and look for NaN or "
            f"huge values in the data.{kept}"
        )
    return session.run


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
    _checks.integers(types.SimpleNamespace(seeds=seeds), "seeds", most=256)
    settings = train_config or TrainConfig()
    numbers = range(settings.seed, settings.seed + seeds)
    paths = {seed: _path(checkpoint_dir, f"seed_{seed}") for seed in numbers}
    return [session.run for session in _train(config, task, settings, paths, quiet)]
