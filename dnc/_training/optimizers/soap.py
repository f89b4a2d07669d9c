"""SOAP: Adam in the eigenbases of each matrix's gradients (Vyas et al. 2024, arXiv 2409.11321).

For a matrix with the gradient G, and with Q_L and Q_R near the eigenvectors of L and R:

    M = b1 M + (1 - b1) G
    V = b2 V + (1 - b2) (Q_L^T G Q_R)^2
    direction = Q_L (Q_L^T M Q_R / (sqrt(V) + eps)) Q_R^T, with Adam's corrections for bias
    L = b2 L + (1 - b2) G G^T, and R = b2 R + (1 - b2) G^T G
    every so often, Q_L = QR(L Q_L) and Q_R = QR(R Q_R): one step of the power method
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

# A basis for an axis of length n costs n^2 memory and n^3 time, so a longer axis is not rotated.
LONGEST_SIDE = 2048
_matmul = functools.partial(jnp.matmul, precision="highest")


class _Side(NamedTuple):
    """L and Q_L, or R and Q_R."""

    covariance: Array
    basis: Array


class _Moments(NamedTuple):
    """One parameter's state. With no sides, as for a vector, this is plain Adam."""

    mean: Array
    square: Array
    left: _Side | None
    right: _Side | None


class _State(NamedTuple):
    updates: Array
    moments: list[_Moments]


def _init_leaf(parameter: Array) -> _Moments:
    zeros = jnp.zeros_like(parameter)
    sides: list[_Side | None] = [None, None]
    for axis, size in enumerate(parameter.shape if parameter.ndim == 2 else ()):
        if size <= LONGEST_SIDE:
            identity = jnp.eye(size, dtype=parameter.dtype)
            sides[axis] = _Side(jnp.zeros_like(identity), identity)
    return _Moments(zeros, zeros, *sides)


def _rotate(x: Array, at: _Moments) -> Array:
    x = _matmul(at.left.basis.T, x) if at.left else x
    return _matmul(x, at.right.basis) if at.right else x


def _rotate_back(x: Array, at: _Moments) -> Array:
    x = _matmul(at.left.basis, x) if at.left else x
    return _matmul(x, at.right.basis.T) if at.right else x


def _accumulate(side: _Side | None, rows: Array, b2: float) -> _Side | None:
    """Adds a gradient to a side's covariance. `rows` is G for the left, and G^T for the right."""
    if side is None:
        return None
    return side._replace(covariance=b2 * side.covariance + (1 - b2) * _matmul(rows, rows.T))


def _first_basis(side: _Side) -> _Side:
    # Largest eigenvalue first, as the power method orders them, so V's entries keep their vectors.
    return side._replace(basis=jnp.linalg.eigh(side.covariance)[1][:, ::-1])


def _next_basis(side: _Side) -> _Side:
    return side._replace(basis=jnp.linalg.qr(_matmul(side.covariance, side.basis))[0])


def _renew_if(is_due: Array, renew: Callable[[_Side], _Side], sides: Any) -> Any:
    """Returns a pytree of sides, all renewed or all as they were."""

    def once(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        return False, jax.tree.map(renew, carry[1], is_leaf=lambda node: isinstance(node, _Side))

    # For vmapped seeds, `cond` would do the work on every update. A loop does it if any is due.
    return jax.lax.while_loop(lambda carry: carry[0], once, (is_due, sides))[1]


def scale_by_soap(
    b1: float = 0.95, b2: float = 0.99, eps: float = 1e-8, interval: int = 20
) -> optax.GradientTransformation:
    """Returns SOAP's direction, without the rate. The bases are renewed every `interval` updates.

    The first gradient only finds the bases, and moves nothing. In its own bases it is diagonal,
    and Adam would magnify the rounding errors around that.
    """

    def init(params: optax.Params) -> _State:
        return _State(jnp.zeros((), jnp.int32), list(map(_init_leaf, jax.tree.leaves(params))))

    def update_leaf(gradient: Array, old: _Moments, count: Array) -> tuple[Array, _Moments]:
        counted, seen = jnp.where(count > 0, gradient, 0), jnp.maximum(count, 1)
        mean = b1 * old.mean + (1 - b1) * counted
        square = b2 * old.square + (1 - b2) * _rotate(counted, old) ** 2
        denominator = jnp.sqrt(optax.tree.bias_correction(square, b2, seen)) + eps
        direction = _rotate(optax.tree.bias_correction(mean, b1, seen), old) / denominator
        left, right = _accumulate(old.left, gradient, b2), _accumulate(old.right, gradient.T, b2)
        return _rotate_back(direction, old), _Moments(mean, square, left, right)

    def update(gradients: optax.Updates, state: _State, params: Any = None) -> tuple[Any, _State]:
        leaves, structure = jax.tree.flatten(gradients)
        count = state.updates
        results = [update_leaf(*pair, count) for pair in zip(leaves, state.moments, strict=True)]
        directions, moments = zip(*results, strict=True)
        sides = _renew_if(count == 0, _first_basis, [(each.left, each.right) for each in moments])
        sides = _renew_if((count > 0) & (count % interval == 0), _next_basis, sides)
        renewed = [
            each._replace(left=left, right=right)
            for each, (left, right) in zip(moments, sides, strict=True)
        ]
        return jax.tree.unflatten(structure, directions), _State(count + 1, renewed)

    return optax.GradientTransformation(init, update)
