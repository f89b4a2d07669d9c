"""What every model is."""

import abc
import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import jax
from jax import Array

from dnc._util import checks

Params: TypeAlias = Any  # a pytree of arrays
State: TypeAlias = Any  # a pytree of arrays


def _refuse_lost_defaults(model: Any) -> None:
    """Python ignores a subclass's value for a field unless the subclass declares it as a field."""
    for field in dataclasses.fields(model):
        value = getattr(model, field.name, field.default)
        if field.default is dataclasses.MISSING or inspect.ismemberdescriptor(value):  # a slot
            continue
        if value not in [field.default]:
            raise checks.UserError(
                f"{model.__name__}.{field.name} = {value!r} would have no effect, as a field has "
                "that name. To change the field's default, give it a type annotation, and the "
                "class @dataclasses.dataclass(frozen=True, kw_only=True). Otherwise, rename it."
            )


def _refuse_hidden_methods(config: object) -> None:
    for kind in type(config).__mro__:
        fields = getattr(kind, "__dataclass_fields__", ())
        for name, member in vars(kind).items():
            is_method = inspect.isfunction(member) and name not in fields and name[:2] != "__"
            if is_method and not callable(value := getattr(config, name)):
                raise checks.UserError(
                    f"{type(config).__name__}.{name} = {value!r} hides the method "
                    f"{kind.__name__}.{name}; give it another name."
                )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig(abc.ABC):
    """A model: its sizes and its pure methods. Subclass it to train a model of your own.

    Attributes:
        input_size: Channels of one input step.
        output_size: Channels of one output step.
    """

    # What kind of model this is. The trainer and the commands read these, and never its class.
    has_slots: ClassVar[bool] = False  # memory_size counts slots, and no parameter depends on it
    has_sparse_memory: ClassVar[bool] = False  # a step uses only a few of those slots
    has_window: ClassVar[bool] = False  # memory_size is the steps that it looks back over
    training_defaults: ClassVar[dict[str, Any]] = {}  # settings that a task's preset may override
    # Runs `step` over a batch, on the kernel if it can. `dnc._runtime` supplies it.
    _scan_steps: ClassVar[Callable[..., tuple[State, Array]]]

    input_size: int = 6
    output_size: int = 5

    def __post_init__(self) -> None:
        checks.integers(self, "input_size", "output_size")
        _refuse_lost_defaults(type(self))
        _refuse_hidden_methods(self)

    @abc.abstractmethod
    def init(self, key: Array) -> Params:
        """Returns new parameters."""

    def initial_state(self, params: Params) -> State:
        """Returns one sequence's state before its first step. By default there is none."""
        return None

    def step(
        self, params: Params, state: State, x: Array, key: Array | None
    ) -> tuple[State, Array, dict[str, Array]]:
        """Returns the next state, the output, and any gates that `dnc.trace` should record.

        `key` is a fresh random key in training, and None otherwise. A model that works on whole
        sequences may leave this out, and override `apply_with_state`.
        """
        raise checks.UserError(
            f"{type(self).__name__} has no step method, so it cannot run one step at a time. "
            "Write one, or write apply_with_state and call dnc.apply."
        )

    def apply_with_state(
        self,
        params: Params,
        batch: Array,
        *,
        state: State | None = None,
        lengths: Array | None = None,
        resets: Array | None = None,
        kernel: str = "auto",
        key: Array | None = None,
    ) -> tuple[State, Array]:
        """Returns the final state and the outputs of a batch. By default, it scans `step`.

        A model that is made of others overrides this to hand them whole batches, through
        `dnc.apply_with_state`, so that they keep the kernel. It must then agree with `step`.
        """
        return self._scan_steps(params, batch, state, lengths, resets, kernel, key)

    # More that a model declares to the code that runs it.

    @property
    def runs_whole_batches(self) -> bool:
        """Whether it overrides `apply_with_state`, as a composite does."""
        return type(self).apply_with_state is not ModelConfig.apply_with_state

    @property
    def has_token_embedding(self) -> bool:
        """Whether it has an embedding, and so reads integers as tokens."""
        return False

    @property
    def has_backward_lstm(self) -> bool:
        """Whether a backward LSTM shows each step the inputs that come after it."""
        return False

    @property
    def step_input_size(self) -> int:
        """The channels that `step` is given."""
        return self.input_size

    @property
    def largest_output(self) -> float:
        """The largest magnitude that an output can have."""
        return math.inf

    @property
    def defers_read_out(self) -> bool:
        """Whether it has `before_read_out` and `read_out`, to make outputs at chosen steps only."""
        return False

    @property
    def slots_in_memory(self) -> int:
        """The slots of its memory, or 0."""
        return 0

    def with_slots(self, slots: int) -> "ModelConfig":
        """Returns the model with so many slots, or with the fewest that it can run on."""
        return self

    def with_room_for(self, steps: int) -> "ModelConfig":
        """Returns a model that gives the same outputs, with a state that holds so many steps."""
        return self


def cast_state(config: ModelConfig, params: Params, state: State | None) -> State | None:
    """Returns a state, if there is one, in the precision that the parameters set."""
    if state is None:
        return None
    types = jax.eval_shape(lambda: config.initial_state(params))
    return jax.tree.map(lambda x, t: x if x.dtype == t.dtype else x.astype(t.dtype), state, types)
