"""Lets a time loop take the gradient of a dense layer's weights once, after its last step.

A layer gives y = x W + b, so dy = dx W + (x dW + db). In the loop, W and b are held fixed, and the
bracket comes in from outside as the tangent of a "tap". All that is needed for it is each step's x.

They are held by a second copy, which is not linearised. `stop_gradient` would hold them for higher
derivatives too, and make those wrong.
"""

import contextlib
import contextvars
import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.extend.core
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from dnc._runtime.fast_scan import tangents as moving
from dnc._util import trees

Layer = dict[str, Array]


class _Open(NamedTuple):
    layers: Mapping[str, Layer]
    held: Mapping[str, Layer]
    taps: Mapping[str, Array]
    seen: dict[str, Array]
    trace: Any


_open: contextvars.ContextVar[_Open | None] = contextvars.ContextVar("open", default=None)


def _is_dense(node: Any) -> bool:
    if not (isinstance(node, dict) and node.keys() == {"w", "b"}):
        return False
    w, b = node["w"], node["b"]
    if not (all(isinstance(each, Array | SymbolicZero) for each in (w, b)) and w.dtype == b.dtype):
        return False
    return w.ndim == 2 and w.shape[1:] == b.shape and jnp.issubdtype(w.dtype, jnp.floating)


def dense_layers(params: Any) -> dict[str, Layer]:
    """Returns what looks like a dense layer among the parameters, by its path."""
    nodes = jax.tree.leaves_with_path(params, is_leaf=_is_dense)
    return {jax.tree_util.keystr(path): node for path, node in nodes if _is_dense(node)}


@contextlib.contextmanager
def tapping(params: Any, held: Any, taps: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """Taps the layers while a step is traced. Yields a dict that gets the x of each that runs."""
    trace = jax.extend.core.get_opaque_trace_state()
    opened = _Open(dense_layers(params), dense_layers(held), taps, {}, trace)
    token = _open.set(opened)
    try:
        yield opened.seen
    finally:
        _open.reset(token)


@jax.custom_jvp
def _tapped(y: Array, tap: Array) -> Array:
    return y


_tapped.defjvp(lambda primals, tangents: (_tapped(*primals), tangents[0] + tangents[1]))


def affine(layer: Layer, x: Array) -> Array:
    """Returns x W + b.

    Only a layer's first use in the step itself is tapped. Any other, as inside a `jax.jit` or with
    weights that the step has changed, is differentiated where it stands.
    """
    w, b, opened = layer["w"], layer["b"], _open.get()
    if opened and x.dtype == w.dtype and opened.trace == jax.extend.core.get_opaque_trace_state():
        for name, known in opened.layers.items():
            if known["w"] is w and known["b"] is b and name not in opened.seen:
                opened.seen[name], held = x, opened.held[name]
                return _tapped(x @ held["w"] + held["b"], opened.taps[name])
    return x @ w + b


def tap_tangents(seen: Mapping[str, Array], d_params: Any, precision: Any) -> dict[str, Array]:
    """Returns x dW + db for each tapped layer, from its x of shape [time, batch, inputs]."""
    d_layers, tangents = dense_layers(d_params), {}
    for name, x in seen.items():
        d_w, d_b = d_layers[name]["w"], d_layers[name]["b"]
        terms = [jnp.matmul(x, d_w, precision=precision)] if moving.moves(d_w) else []
        terms += [trees.repeat(d_b, *x.shape[:2])] if moving.moves(d_b) else []
        tangents[name] = functools.reduce(operator.add, terms)
    return tangents
