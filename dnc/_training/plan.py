"""Checks a request, and lays out its parts. Nothing is allocated or written."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from dnc import _machine
from dnc._checks import SettingError
from dnc._models import ModelConfig, shapes
from dnc._scoring import devices, evaluation
from dnc._scoring.objective import Objective
from dnc._scoring.runner import Runner
from dnc._storage import checkpoint
from dnc._storage.settings import TrainConfig
from dnc._training import callbacks, hosts
from dnc._training.batches import Feed
from dnc._training.placement import Placement, place
from dnc._training.schedule import Schedule
from dnc._training.update import AXIS, Optimizer, Update
from dnc.tasks import Task

# Settings in which the hosts of one run may differ.
_PER_HOST: dict[str, Any] = {"device": "auto", "kernel": "auto", "tensorboard": False}


class Plan(NamedTuple):
    """The parts that `train.py` hands out, and the lines that say what will run."""

    placement: Placement
    feed: Feed
    update: Update
    schedule: Schedule
    lines: list[str]


def make(config: ModelConfig, task: Task, train: TrainConfig, seeds: int) -> Plan:
    """Returns the plan for so many seeds, or refuses the request."""
    if train.tensorboard:
        callbacks.tensorboard_writer()
    whole = evaluation.fitted(config, task)
    stages = [whole]
    if train.curriculum:
        stages = [evaluation.fitted(config, stage) for stage in whole.curriculum()]
        if not (stages and whole.goal):
            raise SettingError(f"@curriculum does not apply to the task {whole.name}.")
    placement = place(train, seeds)
    feed = Feed(config, whole, stages, train.batch_size)

    rows = math.ceil(train.batch_size / (len(placement.devices) if placement.accelerated else 1))
    # Workers and seeds have a core each. A run that asked for neither takes them all.
    cores = 1 if train.workers or placement.strategy == "hogwild" or seeds > 1 else None
    model = Runner(config, train.kernel, placement.local.platform, (rows, feed.edges[-1]), cores)
    params = shapes.of_params(config)
    size = sum(leaf.size for leaf in jax.tree.leaves(params))
    optimizer = Optimizer(train, size, placement.racing)
    mesh = Mesh(np.array(placement.devices), (AXIS,)) if len(placement.devices) > 1 else None
    objective = Objective(model, whole.target_kind)
    update = Update(objective, optimizer, params, train.batch_size, placement.racing, mesh)

    # Parameters, gradient, change and optimizer state, each old and new.
    each = model.gradient_bytes() + 40.0 * size + 3.0 * feed.batch_bytes
    _machine.require_memory(
        each * (seeds if placement.accelerated else placement.threads) + 12.0 * size * seeds,
        "Training this model",
        "lower @memory_size, @hidden_size, @batch_size or the sequences' length",
        devices.free_memory(placement.local),
    )
    described = checkpoint.describe(config)
    hosts.require_same(f"{dataclasses.replace(train, **_PER_HOST)} {described} {feed.edges}")
    where = placement.local.device_kind if placement.accelerated else "cpu"
    summary = (
        f"{described['name']} with {size:,} parameters on {where}: "
        f"{model.backend}; {placement.describe(seeds)}; {optimizer.description}."
    )
    schedule = Schedule(train, len(stages), whole.goal)
    return Plan(placement, feed, update, schedule, [whole.describe(), placement.note, summary])
