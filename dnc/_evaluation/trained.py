"""A trained model, in the form that a task's capabilities run it."""

import dataclasses
from typing import Self

import numpy as np

from dnc._checkpoints.run import Run
from dnc._evaluation import evaluation, prediction
from dnc._models import MemoryConfig
from dnc._objective import causality
from dnc._runtime import encoding, running
from dnc.tasks import Batch, Task


@dataclasses.dataclass(frozen=True)
class Trained:
    """Implements `dnc.tasks._capabilities.Model` for a run.

    Attributes:
        keep_slots: Whether the user has fixed the number of memory slots.
    """

    run: Run
    kernel: str = "auto"
    keep_slots: bool = False

    @property
    def slots(self) -> int:
        return self.run.config.memory_size if isinstance(self.run.config, MemoryConfig) else 0

    @property
    def may_grow(self) -> bool:
        return self.slots > 0 and not self.keep_slots

    @property
    def reads_ahead(self) -> bool:
        return causality.reads_ahead(self.run.config)

    def with_slots(self, slots: int) -> Self:
        config = dataclasses.replace(self.run.config, memory_size=slots)  # type: ignore[call-arg]
        return dataclasses.replace(self, run=dataclasses.replace(self.run, config=config))

    def outputs(self, inputs: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
        lengths = np.full(len(inputs), inputs.shape[1]) if lengths is None else lengths
        return prediction.outputs(self.run, self.kernel, np.asarray(inputs), lengths)

    def play(self, task: Task, batch: Batch) -> Batch:
        return evaluation.play(self.run.config, self.run.params, task, batch, kernel=self.kernel)

    def trace(self, inputs: np.ndarray) -> running.History:
        inputs = encoding.for_model(self.run.config, inputs[None])[0]
        return running.trace(self.run.config, self.run.params, inputs)
