"""What the seeds of one training call share: the plan, the compiled scorer and the stop flag."""

import math
import threading

import jax
import numpy as np
from jax.sharding import Mesh

from dnc import _machine
from dnc._checks import SettingError
from dnc._models import ModelConfig
from dnc._training import batches, checkpoint, devices, evaluation, update
from dnc._training.config import TrainConfig, learning_rate
from dnc._training.losses import Objective
from dnc._training.progress import Progress
from dnc._training.runner import Runner
from dnc.tasks import Task, _base


class Job:
    """Checks a request before anything is allocated or written."""

    def __init__(
        self, config: ModelConfig, task: Task, train: TrainConfig, seeds: int, progress: Progress
    ) -> None:
        batches.check_task(config, task)
        self.config, self.task, self.train, self.seeds = config, task, train, seeds
        self.progress, self.stop = progress, threading.Event()
        self.goal: str | None = getattr(
            task, "goal", None if _base.target_kind(task) == "real" else "sequence_accuracy"
        )
        self.stages = [task]
        if train.curriculum:
            if not (hasattr(task, "curriculum") and self.goal):
                raise SettingError(f"@curriculum does not apply to the task {type(task).__name__}.")
            self.stages = task.curriculum()
        self.placement = placement = devices.place(train, seeds)
        self.buckets = batches.Buckets(config, task, train.batch_size)
        rows = train.batch_size
        if placement.accelerated:
            rows = math.ceil(rows / len(placement.devices))
        # Workers and seeds have a core each. A run that asked for neither takes them all.
        cores = 1 if train.workers or placement.strategy == "hogwild" or seeds > 1 else None
        largest = rows, self.buckets.edges[-1]
        self.model = Runner(config, train.kernel, placement.local.platform, largest, cores)
        self.rate = learning_rate(train, placement.racing)
        sharded = len(placement.devices) > 1
        self.mesh = Mesh(np.array(placement.devices), (update.AXIS,)) if sharded else None
        objective = Objective(self.model, _base.target_kind(task))
        self.update = update.Update(objective, train, self.rate, placement.racing, self.mesh)
        self.scorer = evaluation.Scorer(objective, placement.local)
        self._init = jax.jit(lambda seed: config.init(jax.random.key(seed)))
        self._require_memory()

    def new_parameters(self, seed: int) -> np.ndarray:
        """Returns what `dnc.init` makes of a seed, as a flat vector."""
        return update.flatten(self._init(jax.device_put(np.uint32(seed), self.placement.local)))

    def _require_memory(self) -> None:
        placement, pass_bytes = self.placement, self.model.gradient_bytes()
        at_once = self.seeds if placement.accelerated else placement.threads
        # Parameters, gradient, change and optimizer state, each old and new.
        each = pass_bytes + 40.0 * self.update.size + 3.0 * self.buckets.batch_bytes
        _machine.require_memory(
            at_once * each + 12.0 * self.update.size * self.seeds,
            "Training this model",
            "lower @memory_size, @hidden_size, @batch_size or the sequences' length",
            devices.free_memory(placement.local),
        )

    def announce(self) -> None:
        """Says what will run, where, and through which code."""
        placement, say = self.placement, self.progress.say
        if hasattr(self.task, "describe"):
            say(self.task.describe())
        say(placement.note)
        where = placement.local.device_kind if placement.accelerated else "cpu"
        if self.seeds > 1:
            how = "vmapped" if placement.accelerated else f"{placement.threads} at a time"
            how = f"{self.seeds} seeds, {how}"
        elif placement.strategy == "hogwild":
            how = f"hogwild with {placement.threads} worker" + "s" * (placement.threads > 1)
        else:
            how = "sync" + f" over {len(placement.devices)} devices" * (self.mesh is not None)
        name = checkpoint.describe(self.config)["name"]
        say(
            f"{name} with {self.update.size:,} parameters on {where}: {self.model.backend}; {how}; "
            f"{self.train.optimizer} at {self.rate:.3g}."
        )
