"""Any of the models as a Flax NNX module: a layer for whole batches, or a recurrent cell."""

from typing import Any

import jax
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from dnc._models.base import ModelConfig, Params, State
from dnc._runtime import arguments, flax_layer, running

__all__ = ["Cell", "Layer"]


class _Model(nnx.Module):
    """Holds a model's parameters, and the stream from which it draws its dropout."""

    def __init__(self, config: ModelConfig, params: Params | None, rngs: nnx.Rngs | None) -> None:
        missing = f"{type(self).__name__} needs rngs=nnx.Rngs(seed), to draw its"
        if params is None:
            if rngs is None:
                raise ValueError(f"{missing} parameters.")
            params = config.init(rngs.params())
        params = arguments.params(config, params)
        drops = flax_layer.needs_key(config, params)
        if drops and rngs is None:
            raise ValueError(f"{missing} dropout.")
        self.config, self.deterministic = config, False
        # Raw arrays would silently get no gradient.
        self.weights = nnx.data(jax.tree.map(nnx.Param, params))
        self.rngs = nnx.data(rngs.dropout.fork() if rngs and drops else None)

    @property
    def params(self) -> Params:
        """The parameters as a plain pytree, for the functions of `dnc`."""
        return jax.tree.map(
            lambda p: p[...], self.weights, is_leaf=lambda p: isinstance(p, nnx.Param)
        )

    def set_view(self, deterministic: bool | None = None) -> None:
        """Lets `nnx.view` turn dropout on or off.

        Args:
            deterministic: If True, there is no dropout.
        """
        if deterministic is not None:
            self.deterministic = deterministic

    def initialize_carry(
        self, input_shape: tuple[int, ...], rngs: object = None, carry_init: object = None
    ) -> State:
        """Returns the initial state for one step's inputs, of shape `[*batch, input]`."""
        if carry_init is not None:
            raise ValueError("The model sets its own initial state; pass initial_carry instead.")
        return flax_layer.first_carry(self.config, self.params, input_shape)


class Layer(_Model):
    """A model over whole sequences, at the kernel's speed. It is called as `nnx.RNN` is.

    >>> import dnc, jax.numpy as jnp
    >>> layer = Layer(dnc.DNCConfig(input_size=6, output_size=5), rngs=nnx.Rngs(0))
    >>> carry, outputs = layer(jnp.zeros((2, 9, 6)), return_carry=True)
    >>> layer(jnp.zeros((2, 4, 6)), initial_carry=carry).shape
    (2, 4, 5)

    Args:
        config: The model.
        params: Parameters to start from, such as a trained run's.
        rngs: Draws the parameters if none are given. It also draws dropout, which is off after
            `.eval()` and in a deterministic `nnx.view`.
        time_major: Inputs, resets and outputs have time as their first axis.
        return_carry: Return the final state, and then the outputs.
        reverse: Run each sequence from its last live step to its first.
        keep_order: With `reverse`, put the outputs back in the inputs' order.
        kernel: As for `dnc.apply`.
    """

    def __init__(
        self,
        config: ModelConfig,
        params: Params | None = None,
        rngs: nnx.Rngs | None = None,
        *,
        time_major: bool = False,
        return_carry: bool = False,
        reverse: bool = False,
        keep_order: bool = False,
        kernel: str = "auto",
    ) -> None:
        super().__init__(config, params, rngs)
        self.time_major, self.return_carry = time_major, return_carry
        self.reverse, self.keep_order, self.kernel = reverse, keep_order, kernel

    def __call__(
        self,
        inputs: ArrayLike,
        *,
        initial_carry: State | None = None,
        seq_lengths: ArrayLike | None = None,
        resets: ArrayLike | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        deterministic: bool | None = None,
        rngs: nnx.Rngs | nnx.RngStream | None = None,
    ) -> Any:
        """Returns the outputs for inputs of shape `[*batch, time, input]`.

        `initial_carry`, `seq_lengths` and `resets` are the `state`, `lengths` and `resets` of
        `dnc.apply_with_state`. The other arguments override the layer's own, for this call.
        """
        deterministic = self.deterministic if deterministic is None else deterministic
        return flax_layer.run(
            self.config,
            self.params,
            inputs,
            initial_carry=initial_carry,
            seq_lengths=seq_lengths,
            resets=resets,
            return_carry=self.return_carry if return_carry is None else return_carry,
            time_major=self.time_major if time_major is None else time_major,
            reverse=self.reverse if reverse is None else reverse,
            keep_order=self.keep_order if keep_order is None else keep_order,
            kernel=self.kernel,
            key=None if deterministic else self._dropout_key(rngs),
        )

    def _dropout_key(self, rngs: nnx.Rngs | nnx.RngStream | None) -> Array | None:
        """`nnx.Bidirectional` passes its stream for the carry, which is not one for dropout."""
        if self.rngs is None:
            return None
        stream = rngs.dropout if isinstance(rngs, nnx.Rngs) else rngs
        if stream is None or stream.tag == "carry":
            return self.rngs()
        if stream.tag == "dropout":
            return stream()
        # A default stream may stand for either, so the masks follow both seeds.
        return jax.random.fold_in(stream(), jax.random.bits(self.rngs.key[...], dtype="uint32"))


class Cell(_Model, nnx.RNNCellBase):
    """A cell for `nnx.RNN`. It takes the JAX path, and any number of batch axes.

    >>> import dnc, jax.numpy as jnp
    >>> layer = nnx.RNN(Cell(dnc.DNCConfig(input_size=6, output_size=5), rngs=nnx.Rngs(0)))
    >>> layer(jnp.zeros((2, 9, 6))).shape
    (2, 9, 5)

    With `seq_lengths` and `return_carry`, `nnx.RNN` keeps every step's state, link matrices
    included. `Layer` does not, and is faster.

    Args:
        config: The model.
        params: Parameters to start from, such as a trained run's.
        rngs: Draws the parameters if none are given. It also draws dropout, which is off after
            `.eval()` and in a deterministic `nnx.view`.
    """

    def __init__(
        self, config: ModelConfig, params: Params | None = None, *, rngs: nnx.Rngs | None = None
    ) -> None:
        super().__init__(config, params, rngs)

    @property
    def num_feature_axes(self) -> int:
        """Axes of one input step."""
        return 1

    def __call__(self, carry: State, inputs: Array) -> tuple[State, Array]:
        """Returns the next state and the output."""
        params, batch = self.params, inputs.shape[:-1]

        def step(state: State, x: Array, key: Array | None) -> tuple[State, Array]:
            return running.step(self.config, params, state, x, key=key)

        batched = step
        for _ in batch:
            batched = jax.vmap(batched)
        if self.rngs is None or self.deterministic:
            return batched(carry, inputs, None)
        return batched(carry, inputs, jax.random.split(self.rngs(), batch))
