"""What every model is."""

import abc
import dataclasses
import inspect
from typing import Any, TypeAlias

from jax import Array

from dnc._runtime import backends, scan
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
        request = backends.request(kernel, backends.platform((batch, params)))
        backend = backends.choose(self, request, params, batch)
        backend.warn_if_stale(stacklevel=2)
        sequences = scan.Sequences(batch, state, lengths, resets, key)
        return backends.run(backend, self, params, sequences, keep_state=True)
