"""Trying a run's model on a few sequences, where they fit in memory."""

import numpy as np

from dnc._checkpoints.run import Run
from dnc._evaluation import evaluation
from dnc._objective import footprint
from dnc._runtime import encoding, running
from dnc.tasks import Batch, Task
from dnc.tasks._adapter import Adapted


def _require_room(run: Run, inputs: np.ndarray, kernel: str, copies: int = 1) -> None:
    needed = footprint.of_model(run.config, run.params, inputs, kernel)
    needed = needed._replace(running=copies * needed.running)
    footprint.require(needed, "Running this model", footprint.advice(run.config, None))


def outputs(run: Run, inputs: np.ndarray, kernel: str) -> np.ndarray:
    """Returns the outputs for a batch of inputs."""
    inputs = encoding.for_model(run.config, inputs)
    _require_room(run, inputs, kernel)
    return np.asarray(running.apply(run.config, run.params, inputs, kernel=kernel))


def play(run: Run, task: Task, batch: Batch, kernel: str = "auto") -> Batch:
    """Returns a batch as the model's own outputs make it."""
    if Adapted(task).feedback_steps:  # the loop keeps a state while it makes the next
        _require_room(run, batch.inputs, kernel, copies=2)
    return evaluation.play(run.config, run.params, task, batch, kernel=kernel)
