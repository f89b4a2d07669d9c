"""Any of the models as a Flax Linen module."""

from typing import Any

from flax import linen
from jax.typing import ArrayLike

from dnc._models.base import ModelConfig, State
from dnc._runtime import flax_layer

__all__ = ["Layer"]


class Layer(linen.Module):
    """A model over whole sequences, at the kernel's speed. It is called as `linen.RNN` is.

    >>> import dnc, jax, jax.numpy as jnp
    >>> layer, batch = Layer(dnc.DNCConfig(input_size=6, output_size=5)), jnp.zeros((2, 9, 6))
    >>> variables = layer.init(jax.random.key(0), batch)
    >>> carry, outputs = layer.apply(variables, batch, return_carry=True)
    >>> layer.apply(variables, batch, initial_carry=carry).shape
    (2, 9, 5)

    Its one parameter, `weights`, is the pytree that the functions of `dnc` take.

    Attributes:
        config: The model.
        time_major: Inputs, resets and outputs have time as their first axis.
        return_carry: Return the final state, and then the outputs.
        reverse: Run each sequence from its last live step to its first.
        keep_order: With `reverse`, put the outputs back in the inputs' order.
        deterministic: Turn dropout off. Otherwise it is drawn from the stream "dropout".
        kernel: As for `dnc.apply`.
    """

    config: ModelConfig
    time_major: bool = False
    return_carry: bool = False
    reverse: bool = False
    keep_order: bool = False
    deterministic: bool = False
    kernel: str = "auto"

    def setup(self) -> None:
        """Declares the parameters."""
        self.weights = self.param("weights", self.config.init)

    def initialize_carry(self, rng: object, input_shape: tuple[int, ...]) -> State:
        """Returns the initial state for one step's inputs, `[*batch, input]`. It needs no key."""
        return flax_layer.first_carry(self.config, self.weights, input_shape)

    def __call__(
        self,
        inputs: ArrayLike,
        *,
        initial_carry: State | None = None,
        init_key: object = None,
        seq_lengths: ArrayLike | None = None,
        resets: ArrayLike | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        deterministic: bool | None = None,
    ) -> Any:
        """Returns the outputs for inputs of shape `[*batch, time, input]`.

        `initial_carry`, `seq_lengths` and `resets` are the `state`, `lengths` and `resets` of
        `dnc.apply_with_state`. `init_key` is not used, as no initial state is random. The other
        arguments override the layer's own, for this call.
        """
        config = self.config
        deterministic = self.deterministic if deterministic is None else deterministic
        drops = not deterministic and flax_layer.needs_key(config, self.weights)
        return flax_layer.run(
            config,
            self.weights,
            inputs,
            initial_carry=initial_carry,
            seq_lengths=seq_lengths,
            resets=resets,
            return_carry=self.return_carry if return_carry is None else return_carry,
            time_major=self.time_major if time_major is None else time_major,
            reverse=self.reverse if reverse is None else reverse,
            keep_order=self.keep_order if keep_order is None else keep_order,
            kernel=self.kernel,
            key=self.make_rng("dropout") if drops else None,
        )
