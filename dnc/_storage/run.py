"""A model with the record of its training."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dnc._models.base import ModelConfig, Params
from dnc._storage.settings import TrainConfig
from dnc.tasks import Task


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """A model in training or trained.

    Attributes:
        config: The model.
        params: Its parameters.
        task: The task. After `load`, None if it was of your own class.
        train_config: The trainer's settings.
        step: Updates so far.
        sequences: Sequences trained on so far.
        seconds: Time in training so far, with compilation and held-out scoring.
        dropped: Updates that were dropped because they were not finite.
        stage: The stage of the curriculum, from 0.
        outcome: "solved", "finished" (a limit was reached), "interrupted", "diverged" or "running".
        scores: The latest held-out scores.
        metrics: The rows of metrics.jsonl.
        directory: The run's folder, if it has one.
    """

    config: ModelConfig
    params: Params = dataclasses.field(repr=False)
    task: Task | None
    train_config: TrainConfig = dataclasses.field(repr=False)
    step: int = 0
    sequences: int = 0
    seconds: float = 0.0
    dropped: int = 0
    stage: int = 0
    outcome: str = "running"
    scores: dict[str, Any] = dataclasses.field(default_factory=dict)
    metrics: list[dict[str, Any]] = dataclasses.field(default_factory=list, repr=False)
    directory: Path | None = None


class Snapshot(NamedTuple):
    """What a checkpoint holds: a run, and the leaves of its optimizer's state."""

    run: Run
    optimizer: list[np.ndarray]
