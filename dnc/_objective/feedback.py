"""Running a task whose later inputs depend on the model's own outputs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from dnc._models.base import Params, State
from dnc._objective.runner import Runner
from dnc._runtime.scan import Sequences
from dnc._util.checks import UserError
from dnc.tasks import Batch, _base
from dnc.tasks._adapter import Adapted

# A batch's fields by name. Unlike a user's subclass of `Batch`, this is always a pytree.
Fields = dict[str, Array]


def fields_of(batch: Batch) -> Fields:
    """Returns a batch's arrays."""
    return {field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)}


@dataclasses.dataclass(frozen=True)
class Feedback:
    """A task's `feed_back`, and for how many steps it is called."""

    rule: Callable[..., Batch]
    steps: int

    @classmethod
    def of(cls, *stages: Adapted) -> "Feedback | None":
        """Returns the last stage's rule with the most steps of any stage, or None if that is 0."""
        steps = max(stage.feedback_steps for stage in stages)
        return cls(stages[-1].feed_back, steps) if steps else None

    def _apply_rule(
        self, kind: type[Batch], training: bool, old: Fields, step: Array, output: Array
    ) -> Fields:
        """Applies the rule to one sequence at one step, unless the sequence has ended."""
        result = self.rule(_base.unchecked(kind, old), step, output, training)
        if not isinstance(result, kind):
            raise UserError(
                f"feed_back must return a {kind.__name__}, not {type(result).__name__}."
            )
        new = {
            name: jnp.asarray(x).astype(old[name].dtype) for name, x in fields_of(result).items()
        }
        if changed := [name for name in old if new[name].shape != old[name].shape]:
            raise UserError(f"feed_back must not change the shape of {' or '.join(changed)}.")
        steps = jnp.arange(len(old["mask"]), dtype=jnp.int32)
        is_past = (steps <= step).reshape(-1, *[1] * (old["inputs"].ndim - 1))
        new["inputs"] = jnp.where(is_past, old["inputs"], new["inputs"])
        return optax.tree.where(jnp.any((old["mask"] != 0) & (steps >= step)), new, old)

    def play(self, model: Runner, params: Params, batch: Batch, training: bool) -> Batch:
        """Returns the batch after the model's outputs have been fed back into it.

        The steps before a sequence's first target are run in one call, and the rest one by one.
        """
        model = model.resized(model.config.with_room_for(batch.mask.shape[1]))
        first = (batch.mask != 0).argmax(1).astype(jnp.int32)
        state, _ = model.run(params, Sequences(jnp.asarray(batch.inputs), lengths=first))
        apply_rule = jax.vmap(functools.partial(self._apply_rule, type(batch), training))

        def advance(carry: tuple[State, Fields], offset: Array) -> tuple[Any, None]:
            state, fields = carry
            inputs = jax.vmap(lambda steps, t: steps[t])(fields["inputs"], first + offset)
            state, outputs = model.run(params, Sequences(inputs[:, None], state))
            return (state, apply_rule(fields, first + offset, outputs[:, 0])), None

        offsets = jnp.arange(self.steps, dtype=jnp.int32)
        (_, fields), _ = jax.lax.scan(advance, (state, fields_of(batch)), offsets)
        return _base.unchecked(type(batch), fields)
