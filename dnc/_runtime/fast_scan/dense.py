"""The dense layers of a traced step, whose weights can be differentiated outside the time loop.

For y = x W + b, the tangent is dy = dx W + (x dW + db). The loop holds W fixed, and is given the
bracket as the tangent of b, for each step and sequence. One product makes all of those from the
stored x, and its transpose is the gradient of W.
"""

import collections
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Dense(NamedTuple):
    """An `x @ w + b`: the variable x, and the positions of w and b among the step's constants."""

    x: Any
    w: int
    b: int
    precision: Any

    def bias_tangent(self, xs: Array, tangents: Mapping[int, Array]) -> Array:
        """Returns x dW + db, for `xs` of shape [time, batch, inputs]."""
        product = jnp.matmul(xs, tangents[self.w], precision=self.precision)
        return product + tangents[self.b][None, None] if self.b in tangents else product


def find(jaxpr: Any) -> Iterator[Dense]:
    """Yields each `x @ w + b` of a vector x, if nothing else uses w, b or the product."""
    operands = (variable for equation in jaxpr.eqns for variable in equation.invars)
    uses = collections.Counter(map(id, (*operands, *jaxpr.outvars)))
    constants = {id(variable): position for position, variable in enumerate(jaxpr.constvars)}
    for product, total in itertools.pairwise(jaxpr.eqns):
        if (product.primitive.name, total.primitive.name) != ("dot_general", "add"):
            continue
        (x, w), (y, b) = product.invars, total.invars
        if (
            y is product.outvars[0]
            and product.params["dimension_numbers"] == (((0,), (0,)), ((), ()))
            and (x.aval.ndim, w.aval.ndim, b.aval.shape) == (1, 2, y.aval.shape)
            and x.aval.dtype == w.aval.dtype == b.aval.dtype
            and constants.keys() >= {id(w), id(b)}
            and uses[id(w)] == uses[id(b)] == uses[id(y)] == 1
        ):
            yield Dense(x, constants[id(w)], constants[id(b)], product.params["precision"])
