"""The one estimate of a computation's memory, for training, scoring, predicting and plots.

It is read off the traced program, so it holds for any model and loss, and allocates nothing.
"""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
from jax.extend import core

from dnc._kernel import primitives
from dnc._models.base import ModelConfig, Params
from dnc._runtime import cache_key, devices
from dnc._runtime import running as _running
from dnc._util import machine
from dnc.tasks._adapter import Adapted

# XLA orders a program in its own way, and copies some arrays to change their layout.
_MARGIN = 1.25
# The compiler's own memory, as measured with JAX 0.10 on a CPU: for any program, for each of its
# equations, and what stays with each further program.
_COMPILER_BYTES = 100e6
_BYTES_AN_EQUATION = 0.3e6
KEPT_BY_A_PROGRAM = 30e6
_MOST_REMEMBERED = 256
_met: dict[Hashable, float] = {}


class Footprint(NamedTuple):
    """The bytes that a computation takes: on its device as it runs, and on the host to compile."""

    running: float
    compiling: float = 0.0

    def plus(self, running: float) -> "Footprint":
        """Returns the footprint with so many more bytes of arrays."""
        return self._replace(running=self.running + running)


def size(arrays: Any) -> float:
    """Returns the bytes in a pytree of arrays, or of their shapes and types."""
    leaves = (leaf for leaf in jax.tree.leaves(arrays) if hasattr(leaf, "shape"))
    return float(sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves))


def _peak(jaxpr: core.Jaxpr) -> float:
    """Returns the most bytes that a program holds at once, beside its arguments."""
    uses = [*(equation.invars for equation in jaxpr.eqns), jaxpr.outvars]
    last_use = {id(variable): place for place, used in enumerate(uses) for variable in used}
    freed_after = [0.0] * len(uses)
    held = peak = 0.0
    for place, equation in enumerate(jaxpr.eqns):
        made = size([variable.aval for variable in equation.outvars])
        inside = max(map(_peak, core.jaxprs_in_params(equation.params)), default=0.0)
        # A call's results are made inside it. A loop's are filled in while its body runs.
        working = made + inside if equation.primitive.name == "scan" else max(made, inside)
        peak = max(peak, held + working + primitives.scratch_bytes(equation))
        for variable in equation.outvars:
            freed_after[last_use.get(id(variable), place)] += size(variable.aval)
        held += made - freed_after[place]
    return peak


def _equations(jaxpr: core.Jaxpr) -> int:
    return len(jaxpr.eqns) + sum(map(_equations, core.subjaxprs(jaxpr)))


def of(function: Callable[..., Any], *arguments: Any) -> Footprint:
    """Returns about what a call takes, with its results and a copy of its arguments."""
    jitted: Any = function if hasattr(function, "trace") else jax.jit(function)
    jaxpr = jitted.trace(*arguments).jaxpr.jaxpr
    compiling = _COMPILER_BYTES + _BYTES_AN_EQUATION * _equations(jaxpr)
    return Footprint(_MARGIN * _peak(jaxpr) + size(arguments), compiling)


def of_model(config: ModelConfig, params: Params, inputs: Any, kernel: str) -> Footprint:
    """Returns what it takes to run a batch. A call that was met before has been compiled since."""
    key = cache_key.of(config), config, kernel, inputs.shape
    if key[0] is not None and key in _met:
        return Footprint(_met[key])
    found = of(functools.partial(_running.apply_with_state, config, kernel=kernel), params, inputs)
    if key[0] is not None and len(_met) < _MOST_REMEMBERED:
        _met[key] = found.running
    return found


def advice(config: ModelConfig, task: Adapted | None, *others: str) -> str:
    """Says which settings to lower: the model's, the task's, and these others."""
    slots = ["memory_size"] if getattr(config, "memory_size", 0) else []
    flags = ", ".join(f"@{name}" for name in (*slots, *others))
    length = task.length_flag if task else "the sequence's length"
    return f"lower {flags} or {length}" if flags else f"lower {length}"


def require(needed: Footprint, what: str, advice: str, device: jax.Device | None = None) -> None:
    """Refuses work that does not fit on a device: by default, where JAX now puts its arrays."""
    if needed.running < machine.NEGLIGIBLE_BYTES:
        advice = "that is for compiling, so give it more"
    if (free := devices.free_memory(device or devices.default())) is None:
        machine.require_memory(sum(needed), what, advice)
    else:
        machine.require_memory(needed.running, f"{what} on the GPU", advice, free)
        machine.require_memory(needed.compiling, what, "give it more")
