"""The kernel's forward and backward passes, as calls that XLA can make."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dnc._kernel import library
from dnc._util import machine

# A thread is woken for each so many multiplications. For fewer, waking it costs more than it saves.
_MULTIPLICATIONS_A_THREAD = 2**20
# A user context is part of JAX's cache keys, so a function is traced again when this changes.
_most_cores = jax.make_user_context(None)
_usable_cores = functools.cache(machine.usable_cores)


def at_most(count: int | None) -> contextlib.AbstractContextManager[Any]:
    """Sets the cores for each call that is traced within it. With None, a call takes them all."""
    return _most_cores(count)


def cores() -> int:
    """Returns the cores for a call that is traced now. The devices of a `shard_map` share them."""
    mesh = jax.sharding.get_abstract_mesh()
    devices = math.prod(mesh.shape[axis] for axis in mesh.manual_axes)
    return _most_cores.value or max(1, _usable_cores() // devices)


def threads(most: int, multiplications: int) -> int:
    """Returns how many threads to use for so many multiplications."""
    return max(1, min(most, multiplications // _MULTIPLICATIONS_A_THREAD))


class Operands(NamedTuple):
    """What the kernel computes from. All but the weights have the batch as their first axis.

    Attributes:
        weights: Each layer's w and b.
        inputs: Of shape [batch, time, input].
        state: The leaves of the state to start from, or none.
        lengths: The steps of each sequence.
        resets: Flags of shape [batch, time].
        dropout: The factors of the hidden units on their way to the output.
        keys: The random keys of the dropout, for the JAX definition. The kernel ignores them.
    """

    weights: list[tuple[Any, Any]]
    inputs: Any
    state: list[Any]
    lengths: Any
    resets: Any
    dropout: Any
    keys: Any


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Program:
    """A model's settings for the kernel, with the calls that run it.

    Attributes:
        build: The kernel.
        settings: The model's sizes and options, by name.
        state_types: The shape and type of each leaf of one sequence's state.
        keep_state: Whether the final state follows the outputs among the results.
        cores: The most threads to use. No result depends on it.
    """

    build: library.Library
    settings: Mapping[str, float]
    state_types: tuple[jax.ShapeDtypeStruct, ...]
    keep_state: bool
    cores: int

    def __repr__(self) -> str:
        return " ".join(f"{name}={value:g}" for name, value in self.settings.items())

    def result_types(self, operands: Operands) -> list[jax.ShapeDtypeStruct]:
        """Returns the type of the outputs, then of each leaf of a final state that is kept."""
        size, time, _ = operands.inputs.shape
        # The weights are float32, whatever JAX's default is.
        state = [
            jax.ShapeDtypeStruct((size, *leaf.shape), jnp.float32 if is_float(leaf) else leaf.dtype)
            for leaf in (self.state_types if self.keep_state else ())
        ]
        return [float32((size, time, int(self.settings["output_size"]))), *state]

    def floats(self, operands: Operands) -> library.Floats:
        """Returns the memory that a call takes."""
        return self.build.floats(self._attributes(operands))

    def _attributes(self, operands: Operands) -> dict[str, Any]:
        size, time, _ = operands.inputs.shape
        weights = sum(w.size for w, _ in operands.weights)
        work = size * time * (weights + 8 * sum(leaf.size for leaf in self.state_types))
        return self.build.attributes(
            **self.settings,
            batch=size,
            time=time,
            threads=threads(self.cores, work),
            given_state=bool(operands.state),
            keep_state=self.keep_state,
            dropout=operands.dropout is not None,
        )

    def _call(
        self, direction: str, operands: Operands, arrays: Sequence[Array], results: Sequence[Any]
    ) -> list[Array]:
        resets = np.zeros(0, bool) if operands.resets is None else operands.resets
        dropout = np.zeros(0, np.float32) if operands.dropout is None else operands.dropout
        call = jax.ffi.ffi_call(self.build.target(direction), results)
        return list(call(operands.lengths, resets, dropout, *arrays, **self._attributes(operands)))

    def forward(self, operands: Operands, taped: bool) -> list[Array]:
        """Returns the tape for `backward`, which is empty unless `taped`, then the results."""
        tape = jax.ShapeDtypeStruct((self.floats(operands).tape if taped else 0,), jnp.uint32)
        arrays = operands.inputs, *jax.tree.leaves(operands.weights), *operands.state
        return self._call("forward", operands, arrays, (tape, *self.result_types(operands)))

    def backward(
        self, operands: Operands, tape: Array, cotangents: dict[int, Array], argnums: Sequence[int]
    ) -> list[Array]:
        """Returns the gradients of the weights, then of the inputs and state if in `argnums`."""
        weights = jax.tree.leaves(operands.weights)
        # The kernel takes a cotangent for the whole final state, or for none of it.
        results = self.result_types(operands)[: 1 if cotangents.keys() == {0} else None]
        d_outputs, *d_state = with_zeros(cotangents, results)
        # It skips the inputs' gradient if given no room for it, and likewise the state's.
        others = [*weights, *operands.state] if max(argnums) > len(weights) else weights
        inputs = operands.inputs.shape if len(weights) in argnums else (0,)
        shapes = map(float32, [inputs, *map(_gradient_shape, others)])
        arrays = tape, d_outputs, *weights, *d_state
        d_inputs, *gradients = self._call("backward", operands, arrays, list(shapes))
        return [*gradients[: len(weights)], d_inputs, *gradients[len(weights) :]]


def is_float(array: Any) -> bool:
    """Tells whether an array has floats, and so can have a gradient."""
    return jnp.issubdtype(array.dtype, jnp.floating)


def _gradient_shape(array: Any) -> tuple[int, ...]:
    return array.shape if is_float(array) else (0,)


def with_zeros(cotangents: Mapping[int, Array], results: Sequence[Any]) -> list[Array]:
    """Returns a cotangent for each result: the one given for its index, or else zeros."""
    return [
        cotangents[i] if i in cotangents else jnp.zeros(_gradient_shape(each), jnp.float32)
        for i, each in enumerate(results)
    ]


def float32(shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
    """Returns the type of a float32 array of this shape."""
    return jax.ShapeDtypeStruct(shape, jnp.float32)
