"""A model as the trainer runs it: through which code, and on how many cores."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dnc._kernel import calls, primitives
from dnc._models import SAMConfig
from dnc._models.base import ModelConfig, Params, State
from dnc._models.baselines import transformer
from dnc._models.baselines.blocks import BlockConfig
from dnc._runtime import backends, encoding, running, shapes
from dnc._runtime.scan import Sequences


class Runner:
    """Chooses a model's backend once, and then gives its outputs.

    Args:
        config: The model.
        kernel: What was asked for: auto, jax or fused.
        platform: Where it runs.
        shape: The sequences and the steps of the largest batch.
        cores: The most that one call of the kernel may take. None: all.
    """

    def __init__(
        self,
        config: ModelConfig,
        kernel: str,
        platform: str,
        shape: tuple[int, int],
        cores: int | None = None,
    ) -> None:
        self.config, self._cores = config, cores
        params = jax.tree.map(lambda leaf: _example(leaf.shape), shapes.of_params(config))
        inputs = _example((*shape, config.input_size))
        lengths, key = _example(shape[:1], jnp.int32), jax.eval_shape(jax.random.key, 0)
        self._example = params, Sequences(inputs, lengths=lengths, key=key)
        self._kernel = kernel
        request = backends.request(kernel, platform)
        if running.is_composite(config) and not isinstance(request.build, str):
            self.backend = backends.settle(request, self._backend_of_parts())
        else:
            encoded = _example((*shape, encoding.step_size(config)))
            self.backend = backends.choose(config, request, params, encoded)
        if not (self.backend.build or self.backend.links):
            self._kernel = "jax"

    def __call__(self, params: Params, batch: Sequences) -> Array:
        """Returns the outputs for a batch."""
        return self.run(params, batch, keep_state=False)[1]

    def run(self, params: Params, batch: Sequences, keep_state: bool = True) -> tuple[State, Array]:
        """Returns the final state, if it is to be kept, and the outputs for a batch."""
        batch = batch._replace(inputs=encoding.for_model(self.config, batch.inputs))
        with self._settings():
            return running.run(self.config, params, batch, self._kernel, keep_state=keep_state)

    def before_read_out(self, params: Params, batch: Sequences) -> Array:
        """Returns what the output layer is given, if the model is one of blocks."""
        assert isinstance(self.config, BlockConfig)
        batch = batch._replace(inputs=encoding.for_model(self.config, batch.inputs))
        with self._settings():
            return running.before_read_out(self.config, params, batch, self._kernel)

    @contextlib.contextmanager
    def _settings(self) -> Iterator[None]:
        """These are settings, not arguments, so that they reach the parts of a composite."""
        on_cpu = contextlib.nullcontext() if self._kernel == "jax" else jax.default_device("cpu")
        with on_cpu, calls.at_most(self._cores):
            yield

    def with_at_most(self, slots: int) -> "Runner":
        """Returns the same model, which has a memory, with no more slots than these."""
        smaller = copy.copy(self)
        smaller.config = with_at_most(self.config, slots)
        return smaller

    def with_room_for(self, steps: int) -> "Runner":
        """Returns the same model, with a state that can be carried for so many steps."""
        roomy = copy.copy(self)
        roomy.config = transformer.with_room_for(self.config, steps)
        return roomy

    def _backend_of_parts(self) -> backends.Backend:
        traced = jax.make_jaxpr(lambda params, batch: self(params, batch))(*self._example)
        programs = [program for program, _ in primitives.calls_in(traced.jaxpr)]
        if whole := [program for program in programs if isinstance(program, calls.Program)]:
            return backends.Backend(whole[0].build)
        reason = f"no part of the model {type(self.config).__name__} runs on the fused kernel"
        return backends.Backend(reason=reason, links=programs[0].build if programs else None)


def with_at_most(config: Any, slots: int) -> ModelConfig:
    """Returns a model that has a memory, with no more slots than these if it can run on so few."""
    fewest = config.num_neighbours if isinstance(config, SAMConfig) else 1
    return dataclasses.replace(config, memory_size=min(config.memory_size, max(slots, fewest)))


def _example(shape: tuple[int, ...], dtype: Any = jnp.float32) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype)
