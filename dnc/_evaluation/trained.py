"""A trained model, in the form that a task's capabilities run it."""

import dataclasses
import functools
import re
from typing import Any, Self

import jax
import numpy as np

from dnc._checkpoints.run import Run
from dnc._evaluation import evaluation
from dnc._evaluation.splitting import Splitter
from dnc._models import MemoryConfig, SAMConfig
from dnc._models.base import ModelConfig, Params
from dnc._models.baselines import transformer
from dnc._objective import causality, footprint, runner
from dnc._objective.feedback import Fields, fields_of
from dnc._objective.packing import round_up
from dnc._runtime import backends, encoding, equations, running
from dnc._runtime.scan import Sequences
from dnc._util import machine, trees
from dnc.tasks import Batch, Task, _base
from dnc.tasks._adapter import adapt


def _jitted_outputs(config: ModelConfig, request: backends.Request, platform: str) -> Any:
    def outputs(params: Params, batch: Sequences) -> jax.Array:
        model = runner.Runner(config, request.kernel, platform, batch.inputs.shape[:2])
        return model(params, batch)

    return jax.jit(outputs)


# Calls of `dnc.predict` share a program only for a stock model, whose fields define it.
_cached_outputs = functools.lru_cache(maxsize=16)(_jitted_outputs)


@dataclasses.dataclass(frozen=True)
class Trained:
    """Implements `dnc.tasks._capabilities.Model` for a run, and refuses what does not fit.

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

    @property
    def _check(self) -> footprint.Check:
        advice = footprint.advice(self.run.config, "the sequences' length")
        return footprint.Check("Predicting", advice)

    @functools.cached_property
    def _outputs(self) -> Splitter:
        config, platform = self.run.config, backends.platform(self.run.params)
        make = _cached_outputs if equations.is_stock(config) else _jitted_outputs
        jitted = make(config, backends.request(self.kernel, platform), platform)
        return Splitter(jitted, self._check)

    def outputs(self, inputs: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
        count, time = inputs.shape[:2]
        padding = [(0, 0), (0, round_up(time) - time), (0, 0)]  # so that few shapes are compiled
        batch = Sequences(
            np.pad(inputs, padding[: inputs.ndim]),  # type: ignore[arg-type]
            lengths=np.full(count, time if lengths is None else lengths, np.int32),  # type: ignore[arg-type]
        )
        return self._outputs(self.run.params, batch)[:, :time]

    def play(self, task: Task, batch: Batch) -> Batch:
        if not (adapted := adapt(task)).feedback_steps:
            return batch

        def played(params: Params, fields: Fields) -> Fields:
            given = _base.unchecked(type(batch), fields)
            result = evaluation.play(self.run.config, params, adapted, given, kernel=self.kernel)
            return fields_of(result)

        fields = Splitter(jax.jit(played), self._check)(self.run.params, fields_of(batch))
        return _base.unchecked(type(batch), fields)

    def trace(self, inputs: np.ndarray) -> running.History:
        config, steps = self.run.config, len(inputs)
        if isinstance(config, SAMConfig) and equations.is_stock(config):  # it uses a slot a step
            config = runner.with_at_most(config, steps)

        def history_of(params: Params, inputs: jax.Array) -> running.History:
            return running.trace(config, params, encoding.for_model(config, inputs[None])[0])

        advice = footprint.advice(config, adapt(self.run.task).length_flag)  # type: ignore[arg-type]
        check = footprint.Check(f"Drawing {steps:,} steps", f"{advice}, or drop @plots")
        history = check.call(jax.jit(history_of), self.run.params, inputs)
        transformer.refuse_overflow(history.state)
        # Figures are made of float64, and show the links and the contents at one step only.
        parts = trees.named_leaves(history)
        drawn = sum(
            part.size for name, part in parts.items() if not re.search("link|memory$", name)
        )
        if isinstance(config, SAMConfig):  # its weights are drawn over all slots
            drawn += steps * config.memory_size * (1 + config.num_read_heads)
        machine.require_data(8 * (drawn + steps * config.input_size), check.what, check.advice)
        return history
