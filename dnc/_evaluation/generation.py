"""Continuing a prompt with a model of a text."""

import types
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dnc._checkpoints.run import Run
from dnc._models.base import Params, State
from dnc._objective import footprint
from dnc._runtime import arguments, encoding, running
from dnc._util import checks
from dnc.tasks import _adapter
from dnc.tasks._capabilities import Generates

MOST_CHARACTERS = 1_000_000


def generate(
    run: Run,
    prompt: str = "",
    num_characters: int = 500,
    *,
    temperature: float = 1.0,
    seed: int = 0,
    kernel: str = "auto",
) -> str:
    """Returns the characters that a model of a text writes after a prompt.

    Args:
        run: From `dnc.train` or `dnc.load`, with `dnc.tasks.Text` as its task.
        prompt: The text to continue. An empty one stands for the start of a line.
        num_characters: How many to write.
        temperature: What the logits are divided by. With 0, it always takes the likeliest.
        seed: Which characters are drawn.
        kernel: As for `dnc.apply`.
    """
    task: Generates = _adapter.offered(run.task, Generates, "generate")
    given = types.SimpleNamespace(num_characters=num_characters, temperature=temperature, seed=seed)
    checks.integers(given, "num_characters", most=MOST_CHARACTERS)
    checks.integers(given, "seed", least=0)
    checks.number(given, "temperature", zero=True)
    tokens = task.encode(prompt or "\n")
    config = run.config.with_room_for(len(tokens) + given.num_characters)

    def read(params: Params, state: State | None, tokens: Array) -> tuple[State, Array]:
        inputs = encoding.for_model(config, tokens[None])
        state, outputs = running.apply_with_state(
            config, params, inputs, state=state, kernel=kernel
        )
        return state, outputs[0, -1]

    def write(params: Params, tokens: Array, keys: Array) -> tuple[Any, Array]:
        def one(carry: tuple[State, Array], key: Array) -> tuple[tuple[State, Array], Array]:
            state, logits = carry
            noise = jax.random.gumbel(key, logits.shape, logits.dtype)
            token = jnp.argmax(logits + given.temperature * noise)
            return read(params, state, token[None]), token

        return jax.lax.scan(one, read(params, None, tokens), keys)

    keys = jax.random.split(jax.random.key(seed), given.num_characters)
    check = footprint.Check("Writing", footprint.advice(config, "the prompt's length"))
    (state, _), written = check.call(jax.jit(write), run.params, tokens, keys)
    arguments.refuse_overflow(state)  # `with_room_for` does not reach a composite's parts
    return task.decode(np.asarray(written))
