"""A model's forward and backward passes on a GPU: one launch each, between XLA's own products.

The kernel runs the loop over time. What can be done for all steps at once is left to XLA: the
inputs' products with their weights, the output layer, and the gradients of all the weights.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dnc._kernel import calls, library
from dnc._kernel.calls import Operands, float32
from dnc._kernel.cuda import gpu

Layer = tuple[Array, Array]
_NOTHING = np.zeros(1, np.float32)
_QUAD = 4  # the floats that a thread loads at once, and so the unit of padding


class _Layers(NamedTuple):
    """The weights, by their parts. An LSTM has no interface."""

    controller: list[Layer]
    interface: list[Layer]
    output: Layer
    norm: list[Layer]


def _split(array: Array, widths: Sequence[int]) -> list[Array]:
    return jnp.split(array, np.cumsum(widths)[:-1], -1)


def _is_live(operands: Operands) -> Array:
    """Returns flags of shape [batch, time, 1]. The kernel leaves other steps unwritten."""
    steps = jnp.arange(operands.inputs.shape[1], dtype=jnp.int32)
    return steps[None, :, None] < operands.lengths[:, None, None]


def _dense_gradient(x: Array, d_y: Array) -> Layer:
    return jnp.einsum("bti,btj->ij", x, d_y), d_y.sum((0, 1))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Program:
    """A model's settings for the kernel, with the methods of `calls.Program`.

    Attributes:
        build: The kernel.
        settings: The model's sizes and options, by name.
        state_types: The shape and type of each leaf of one sequence's state.
        keep_state: Whether the final state follows the outputs among the results.
        axes: The sizes of the axes that `vmap` has put before those of every array.
    """

    build: gpu.Build
    settings: Mapping[str, float]
    state_types: tuple[jax.ShapeDtypeStruct, ...]
    keep_state: bool
    axes: tuple[int, ...] = ()

    def __repr__(self) -> str:
        return " ".join(f"{name}={value:g}" for name, value in self.settings.items())

    @functools.cached_property
    def module(self) -> gpu.Module:
        """The code for this model, which was built when the back end was chosen."""
        if isinstance(module := self.build.module(self.settings), str):
            raise RuntimeError(module)
        return module

    def mapped(self, size: int) -> Self:
        """Returns the program for arrays with one more axis. It still makes a single launch."""
        return dataclasses.replace(self, axes=(size, *self.axes))

    def result_types(self, operands: Operands) -> list[jax.ShapeDtypeStruct]:
        """Returns the type of the outputs, then of each leaf of a final state that is kept."""
        *batch, time, _ = operands.inputs.shape
        state = self.state_types if self.keep_state else ()
        outputs = float32((*batch, time, int(self.settings["output_size"])))
        return [outputs, *(float32((*batch, *leaf.shape)) for leaf in state)]

    def floats(self, operands: Operands) -> library.Floats:
        """Returns the tape of one batch. XLA allocates all else, and so counts it."""
        size, time, _ = operands.inputs.shape[-3:]
        return library.Floats(size * time * self.module.sizes.entry_floats, 0, 0)

    def forward(self, operands: Operands, taped: bool) -> list[Array]:
        """Returns the tape for `backward`, which is a dummy unless `taped`, then the results."""
        steps = operands.inputs.shape[:-1]
        tape_shape = (*self.axes, self.floats(operands).tape) if taped else (1,)
        features, state, tape = self._launch(
            "forward",
            operands,
            [bool(operands.state), self.keep_state, taped],
            [self._for_each_batch(self._projections, operands), self._packed(operands.state)],
            [
                float32((*steps, self._features_size)),
                self._state_type(operands, self.keep_state),
                jax.ShapeDtypeStruct(tape_shape, jnp.uint32),
            ],
        )
        outputs = self._for_each_batch(self._outputs, operands, features)
        return [tape, outputs, *(self._unpacked(state) if self.keep_state else ())]

    def backward(
        self, operands: Operands, tape: Array, cotangents: dict[int, Array], argnums: Sequence[int]
    ) -> list[Array]:
        """Returns the gradients of the weights, of the inputs, and of a state in `argnums`."""
        results = self.result_types(operands)[: 1 if cotangents.keys() == {0} else None]
        d_outputs, *d_final_state = calls.with_zeros(cotangents, results)
        features, seen = self._for_each_batch(self._read_tape, operands, tape)
        d_output_layer, d_features = self._for_each_batch(
            self._outputs_backward, operands, features, d_outputs
        )
        wants_state = max(argnums) > 2 * len(operands.weights)
        deltas, d_state = self._launch(
            "backward",
            operands,
            [bool(d_final_state), wants_state, True],
            [tape, d_features, self._packed(d_final_state)],
            [
                float32((*operands.inputs.shape[:-1], sum(self._delta_widths(operands)))),
                self._state_type(operands, wants_state),
            ],
        )
        d_layers, d_inputs = self._for_each_batch(
            self._gradients, operands, features, seen, deltas, d_output_layer
        )
        d_leaves = self._unpacked(d_state) if wants_state else ()
        return [*jax.tree.leaves(d_layers), d_inputs, *d_leaves]

    # The kernel's arguments.

    def _launch(
        self,
        direction: str,
        operands: Operands,
        flags: list[bool],
        arguments: list[Any],
        results: list[jax.ShapeDtypeStruct],
    ) -> list[Array]:
        """Returns the kernel's results, of which the first has a row for each step."""
        shape = operands.inputs.shape[:-1]
        call = np.array([*shape[-2:], *flags], np.int32)  # `Call`, in kernel.cu
        resets = np.zeros((), bool) if operands.resets is None else operands.resets
        flagged = jnp.broadcast_to(resets, shape).astype(jnp.int32)
        weights = self._for_each_batch(functools.partial(self._loop_weights, direction), operands)
        first = [call, operands.lengths.astype(jnp.int32), flagged, weights]
        with jax.debug_nans(False), jax.debug_infs(False):  # what is unwritten may be anything
            steps, *others = self.build.launch(self.module, direction, first + arguments, results)
            return [jnp.where(self._for_each_batch(_is_live, operands), steps, 0), *others]

    def _packed(self, leaves: Sequence[Array]) -> Any:
        """Returns each sequence's state, or its gradient, as one row."""
        rows = [jax.lax.collapse(leaf, len(self.axes) + 1) for leaf in leaves]
        return jnp.concatenate(rows, -1) if rows else _NOTHING

    def _unpacked(self, state: Array) -> list[Array]:
        rows = _split(state, [leaf.size for leaf in self.state_types])
        pairs = zip(rows, self.state_types, strict=True)
        return [row.reshape(*state.shape[:-1], *leaf.shape) for row, leaf in pairs]

    def _state_type(self, operands: Operands, wanted: bool) -> jax.ShapeDtypeStruct:
        size = sum(leaf.size for leaf in self.state_types)
        return float32((*operands.lengths.shape, size) if wanted else (1,))

    def _layers(self, operands: Operands) -> _Layers:
        depth, weights = int(self.settings["num_layers"]), operands.weights
        output = depth + bool(self.settings["interface_size"])
        return _Layers(
            weights[:depth], weights[depth:output], weights[output], weights[output + 1 :]
        )

    @property
    def _features_size(self) -> int:
        """The width of the output layer's input."""
        words = self.settings.get("num_read_heads", 0) * self.settings.get("word_size", 0)
        return int(self.settings["num_layers"] * self.settings["hidden_size"] + words)

    def _delta_widths(self, operands: Operands) -> list[int]:
        """The parts of a step's `deltas`, in network.h."""
        layers = self._layers(operands)
        return [b.shape[-1] for _, b in [*layers.controller, *layers.interface, *2 * layers.norm]]

    # XLA's part, for one batch.

    def _for_each_batch(self, function: Callable[..., Any], *arguments: Any) -> Any:
        for _ in self.axes:
            function = jax.vmap(function)
        # The kernel's own products are in full precision too.
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    def _loop_weights(self, direction: str, operands: Operands) -> Array:
        """Returns the weights as `Offsets` has them, in network.h."""
        layers, inputs = self._layers(operands), operands.inputs.shape[-1]
        matrices = [w[inputs:] for w, _ in layers.controller] + [w for w, _ in layers.interface]
        parts = [w.T if direction == "backward" else w for w in matrices]
        parts += [b[None] for _, b in layers.interface]
        parts += [jnp.concatenate(layer)[None] for layer in layers.norm]
        padded = (jnp.pad(part, [(0, 0), (0, -part.shape[1] % _QUAD)]) for part in parts)
        return jnp.concatenate([part.ravel() for part in padded])

    def _projections(self, operands: Operands) -> Array:
        inputs, controller = operands.inputs, self._layers(operands).controller
        parts = [inputs @ w[: inputs.shape[-1]] + b[None, None] for w, b in controller]
        return jnp.concatenate(parts, -1)

    def _read_out(self, operands: Operands, layer: Layer, features: Array) -> Array:
        if operands.dropout is not None:
            hidden, words = jnp.split(features, [operands.dropout.shape[-1]], -1)
            features = jnp.concatenate([hidden * operands.dropout, words], -1)
        y, bound = features @ layer[0] + layer[1][None, None], self.settings["clip_value"]
        clipped = jnp.where(jnp.abs(y) > bound, jnp.copysign(jnp.float32(bound), y), y)
        return jnp.where(_is_live(operands), clipped, 0)

    def _outputs(self, operands: Operands, features: Array) -> Array:
        return self._read_out(operands, self._layers(operands).output, features)

    def _outputs_backward(
        self, operands: Operands, features: Array, d_outputs: Array
    ) -> tuple[Layer, Array]:
        read_out = functools.partial(self._read_out, operands)
        return jax.vjp(read_out, self._layers(operands).output, features)[1](d_outputs)

    def _read_tape(self, operands: Operands, tape: Array) -> tuple[Array, list[Array]]:
        """Returns what a `Step` starts with: its features, and what each layer saw."""
        size, time, inputs = operands.inputs.shape
        seen = [len(w) - inputs for w, _ in self._layers(operands).controller]
        widths = [self._features_size, -self._features_size % _QUAD, *seen]
        start = tape.reshape(size, time, -1)[..., : sum(widths)]
        features, _, *parts = _split(jnp.where(_is_live(operands), start, 0), widths)
        return features.view(jnp.float32), [part.view(jnp.float32) for part in parts]

    def _gradients(
        self, operands: Operands, features: Array, seen: list[Array], deltas: Array, output: Layer
    ) -> tuple[_Layers, Array]:
        """Returns the gradients of the weights and of the inputs."""
        layers, inputs = self._layers(operands), jnp.where(_is_live(operands), operands.inputs, 0)
        parts = _split(deltas, self._delta_widths(operands))
        d_units, d_interface = parts[: len(seen)], parts[len(seen) :]
        controller = [
            _dense_gradient(jnp.concatenate([inputs, x], -1), d)
            for x, d in zip(seen, d_units, strict=True)
        ]
        interface = [
            _dense_gradient(features[..., : len(w)], d_interface[0]) for w, _ in layers.interface
        ]
        norm = [(d_interface[1].sum((0, 1)), d_interface[2].sum((0, 1))) for _ in layers.norm]
        pairs = zip(d_units, layers.controller, strict=True)
        d_inputs = sum(d @ w[: inputs.shape[-1]].T for d, (w, _) in pairs)
        return _Layers(controller, interface, output, norm), jnp.asarray(d_inputs)
