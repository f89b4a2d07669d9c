"""`jax.lax.scan` over a batch, with a derivative that starts fewer operations on each step.

A step is small, so its time goes in starting operations, above all on a GPU. JAX's own derivative
stores each array with an operation of its own, and adds to each weight's gradient on every step.
This one stores small arrays side by side, and defers the dense layers, as `deferring.py` explains.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dnc._runtime.fast_scan import deferring
from dnc._runtime.fast_scan import tangents as moving
from dnc._util import trees

# An array with more values for each sequence is stored alone, which spares it a second copy.
_MOST_PACKED = 2048
_is_named = jax.checkpoint_policies.save_only_these_names("keep")


def _is_kept(primitive: Any, *types: Any, **settings: Any) -> bool:
    """Sums are small, and each takes an operation of its own. The rest is computed again."""
    is_sum = primitive.name in ("reduce_sum", "reduce_max", "dot_general")
    return is_sum or _is_named(primitive, *types, **settings)


class _Packing:
    """How one step's arrays are stored.

    Args:
        example: A pytree of the arrays.
        outputs: That step's outputs. Small arrays with their rows and their type are joined. With
            None, none are.
        fixed: Arrays that are the same on every step, and so are not stored.
        apart: Arrays to join among themselves. The old state is, so that it can be stored before
            the new one overwrites it.
    """

    def __init__(self, example: Any, outputs: Any, fixed: Any = (), apart: Any = ()) -> None:
        leaves, self._tree = jax.tree.flatten(example)
        fixed, apart = (set(map(id, jax.tree.leaves(each))) for each in (fixed, apart))
        self._fixed = {place: leaf for place, leaf in enumerate(leaves) if id(leaf) in fixed}
        self._groups: dict[bool, dict[int, tuple[int, ...]]] = {}
        for place, leaf in enumerate(leaves if outputs is not None else ()):
            is_alike = leaf.shape[:1] == outputs.shape[:1] and leaf.dtype == outputs.dtype
            if is_alike and place not in self._fixed and math.prod(leaf.shape[1:]) <= _MOST_PACKED:
                self._groups.setdefault(id(leaf) in apart, {})[place] = leaf.shape[1:]

    def pack(self, arrays: Any) -> tuple[list[Array], dict[int, Array]]:
        """Returns the joined arrays, and the others."""
        leaves = enumerate(jax.tree.leaves(arrays))
        others = {place: leaf for place, leaf in leaves if place not in self._fixed}
        joined = []
        for group in self._groups.values():
            small = [others.pop(place) for place in group]
            rows = [x.reshape(x.shape[0], math.prod(x.shape[1:])) for x in small]
            joined.append(jnp.concatenate(rows, 1))
        return joined, others

    def unpack(self, joined: Sequence[Array], others: dict[int, Array]) -> Any:
        """Undoes `pack`, for one step or for a stack of them."""
        leaves = self._fixed | others
        for array, group in zip(joined, self._groups.values(), strict=True):
            parts = jax.lax.split(array, list(map(math.prod, group.values())), array.ndim - 1)
            for (place, shape), part in zip(group.items(), parts, strict=True):
                leaves[place] = part.reshape(*array.shape[:-1], *shape)
        return jax.tree.unflatten(self._tree, [leaves[place] for place in sorted(leaves)])


def _zero_taps(params: Any, steps: Any) -> dict[str, Array]:
    size, layers = jax.tree.leaves(steps)[0].shape[1], deferring.dense_layers(params)
    return {name: trees.repeat(jnp.zeros_like(layer["b"]), size) for name, layer in layers.items()}


def _changes_type(old: Array, new: Any) -> bool:
    return jax.typeof(old).weak_type and old.dtype != new.dtype


def scan(
    step: Callable[..., Any], params: Any, state: Any, steps: Any, *, is_smooth: bool
) -> tuple[Any, Array]:
    """Returns the final state, and the outputs of shape [time, batch, output].

    Args:
        step: Takes the parameters, and one sequence's state and part of `steps`. It returns the
            next state and an output.
        params: The parameters.
        state: A pytree of arrays that start with [batch].
        steps: A pytree of arrays that start with [time, batch], for one step or more.
        is_smooth: Whether every operation is known to have finite derivatives. Only then are arrays
            joined: a second derivative gives all parts of a joined array a tangent, if only of 0.
    """

    def tapped(held: Any, params: Any, state: Any, inputs: Any, taps: Any) -> Any:
        with deferring.tapping(params, held, taps) as seen:
            return step(params, state, inputs), seen

    params, state = jax.tree.map(jnp.asarray, (params, state))
    # Tracing brings out the arrays that the step closes over, which may have gradients too.
    arguments = params, state, jax.tree.map(lambda x: x[0], steps), _zero_taps(params, steps)
    trace = jax.make_jaxpr(jax.vmap(tapped, (None, None, 0, 0, 0)), return_shape=True)
    traced, shapes = trace(params, *arguments)

    # As in `jax.lax.scan`, a state that starts as Python's 0 takes the type that it becomes.
    (new, _), _ = shapes
    is_alike = trees.same_shapes(new, state)
    if is_alike and any(jax.tree.leaves(jax.tree.map(_changes_type, state, new))):
        typed = jax.tree.map(
            lambda x, y: x.astype(y.dtype) if _changes_type(x, y) else x, state, new
        )
        return scan(step, params, typed, steps, is_smooth=is_smooth)

    def advance(held: Any, closed: Any, *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(traced.jaxpr, closed, *jax.tree.leaves((held, arguments)))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    @jax.custom_jvp
    def run(closed: Any, params: Any, state: Any, steps: Any) -> tuple[Any, Array]:
        taps = _zero_taps(params, steps)
        once = functools.partial(advance, params, closed, params)
        return jax.lax.scan(lambda old, inputs: once(old, inputs, taps)[0], state, steps)

    precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    run.defjvp(
        functools.partial(_differentiate, advance, precision, is_smooth), symbolic_zeros=True
    )
    return run(traced.consts, params, state, steps)


def _what_moves(advance: Any, arguments: Any, tangents: Any) -> tuple[Any, bool]:
    """Returns the flags of a step's arguments, and whether its output moves.

    A part of the state moves if it does at the start, or after any step.
    """
    closed, params, state, inputs = jax.tree.map(moving.moves, tangents)
    d_layers = deferring.dense_layers(tangents[1])
    taps = {name: any(map(moving.moves, d_layers.get(name, {}).values())) for name in arguments[-1]}
    while True:
        flags = closed, params, state, inputs, taps
        (after, output), _ = moving.results_that_move(advance, arguments, flags)
        state = jax.tree.map(operator.or_, state, after)
        flags, before = (closed, params, state, inputs, taps), flags
        if flags == before or (output and all(jax.tree.leaves(state))):
            return flags, output


def _differentiate(
    advance: Any, precision: str | None, joins: bool, primals: Any, tangents: Any
) -> Any:
    """Runs the steps, and then their linear maps. Reverse mode turns that second loop around."""
    closed, params, state, steps = primals
    advance, taps = functools.partial(advance, params), _zero_taps(params, steps)
    first = jax.tree.map(lambda x: x[0], steps)
    flags, output_moves = _what_moves(advance, (closed, params, state, first, taps), tangents)
    *given_flags, tap_flags = flags
    d_closed, d_params, d_state, d_steps = moving.as_arrays(tuple(given_flags), primals, tangents)
    result_flags = flags[2], output_moves
    packings = []  # what there is to store is known only once `forward` has been traced

    def forward(old: Any, inputs: Any) -> Any:
        arguments = closed, params, old, inputs, taps

        def of_moving(part: Any) -> Any:
            once = jax.checkpoint(advance, prevent_cse=False, policy=_is_kept)
            results, seen = once(*moving.filled(arguments, part))
            return moving.only(result_flags, results), (results, seen)

        part = moving.only(flags, arguments)
        _, linear, ((new, y), seen) = jax.linearize(of_moving, part, has_aux=True)
        # Or XLA would make these again as it stores them, and copy the old state for that.
        seen = jax.lax.optimization_barrier({name: seen[name] for name in seen if tap_flags[name]})
        made = y, seen, linear
        packings.append(
            _Packing(made, y if joins else None, fixed=(closed, params, taps), apart=old)
        )
        return new, packings[-1].pack(made)

    final, stored = jax.lax.scan(forward, state, steps)
    ys, seen, _ = packings[-1].unpack(*stored)
    d_taps = deferring.tap_tangents(seen, tangents[1], precision)
    tap_packing = _Packing({name: taps[name] for name in d_taps}, ys[0])

    def follow(d_old: Any, inputs: Any) -> Any:
        stored, d_inputs, packed_taps = inputs
        _, _, linear = packings[-1].unpack(*stored)
        d_taps = moving.only(tap_flags, taps) | tap_packing.unpack(*packed_taps)
        return linear((d_closed, d_params, d_old, d_inputs, d_taps))

    packed_taps = jax.vmap(tap_packing.pack)(d_taps) if d_taps else tap_packing.pack({})
    # Without a checkpoint, JAX would unpack in a loop of its own, and store each array after all.
    each = jax.checkpoint(follow, prevent_cse=False) if joins else follow
    d_results = jax.lax.scan(each, d_state, (stored, d_steps, packed_taps))
    return (final, ys), moving.as_tangents((final, ys), d_results)
