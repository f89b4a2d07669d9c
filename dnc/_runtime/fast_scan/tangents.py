"""Differentiating a function in those of its arguments that move, and in no others.

A tangent of zeros is not the same as none: it makes NaN at an infinite slope, and an error at an
operation that has no derivative. `flags` is a pytree with True for each array that moves.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero


def moves(tangent: Any) -> bool:
    """Tells whether a tangent that JAX gave to a rule can be anything but zero."""
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


def only(flags: Any, tree: Any) -> Any:
    """Returns a pytree with None for each array that does not move."""
    return jax.tree.map(lambda flag, leaf: leaf if flag else None, flags, tree)


def filled(tree: Any, part: Any) -> Any:
    """Returns `part`, with each None taken from `tree`."""
    return jax.tree.map(lambda leaf, given: leaf if given is None else given, tree, part)


def as_tangents(primals: Any, part: Any) -> Any:
    """Returns tangents for a rule to give back, with JAX's own zero for each None."""
    zeros = jax.tree.map(lambda leaf: SymbolicZero(jax.typeof(leaf).to_tangent_aval()), primals)
    return filled(zeros, part)


def as_arrays(flags: Any, primals: Any, tangents: Any) -> Any:
    """Returns an array for each flagged tangent, even one that is zero, and None for the others."""
    whole = jax.tree.map(lambda x, d: d if moves(d) else jnp.zeros_like(x), primals, tangents)
    return only(flags, whole)


def results_that_move(function: Callable[..., Any], arguments: Any, flags: Any) -> Any:
    """Returns the flags of a function's results, as JAX finds them. Nothing is computed."""
    found = []
    probe = jax.custom_jvp(lambda results: results)

    def record(primals: Any, tangents: Any) -> Any:
        found.append(jax.tree.map(moves, tangents[0]))
        return primals[0], tangents[0]

    def differentiate(arguments: Any) -> Any:
        part = (only(flags, arguments),)
        return jax.jvp(lambda part: probe(function(*filled(arguments, part))), part, part)[0]

    probe.defjvp(record, symbolic_zeros=True)
    results = jax.eval_shape(differentiate, arguments)
    return found[0] if found else jax.tree.map(lambda _: False, results)
