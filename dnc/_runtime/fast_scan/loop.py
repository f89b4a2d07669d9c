"""The scan and its JVP."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from dnc._runtime.fast_scan import dense
from dnc._runtime.fast_scan.packing import Packing
from dnc._util import trees

# Arrays by their positions among a traced step's arguments: its constants, its state, its inputs.
# Among results, the next state has the positions of the old. A tangent that is zero is left out.
Arrays = dict[int, Array]
_OUTPUT = -1
_is_named = jax.checkpoint_policies.save_only_these_names("keep")


def _is_stored(primitive: Any, *types: Any, **params: Any) -> bool:
    is_reduction = primitive.name in ("reduce_sum", "reduce_max", "dot_general")
    return is_reduction or _is_named(primitive, *types, **params)


def checkpoint(step: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a step that the backward pass recomputes, which is faster than storing all of it.

    Only what is small and costly is stored: reductions, products, and the values named "keep".
    """
    return jax.checkpoint(step, prevent_cse=False, policy=_is_stored)


def scan(
    step: Callable[[Any, Any], tuple[Any, Array]], state: Any, inputs: Any, *, packs: bool
) -> tuple[Any, Array]:
    """Returns what `jax.lax.scan(jax.vmap(step), state, inputs)` does.

    Args:
        step: Takes one sequence's state and inputs, and returns its next state and its output.
        state: A pytree of arrays that start with [batch], for one sequence or more.
        inputs: A pytree of arrays that start with [time, batch], for one step or more.
        packs: Whether to join small residuals. A second derivative then gives each of them a
            tangent, if only of zeros, so every operation of the step must have finite slopes.
    """
    example = jax.tree.map(lambda x: x[0], state), jax.tree.map(lambda x: x[0, 0], inputs)
    traced, (new, _) = jax.make_jaxpr(step, return_shape=True)(*example)
    if _types(new) != _types(example[0]):  # JAX promotes a state of Python's 0, or raises an error
        return jax.lax.scan(checkpoint(jax.vmap(step)), state, inputs)
    positions = itertools.count()
    constants, start, inputs = (
        {next(positions): jnp.asarray(leaf) for leaf in jax.tree.leaves(tree)}
        for tree in (traced.consts, state, inputs)
    )
    run = jax.custom_jvp(functools.partial(_run, traced.jaxpr))
    run.defjvp(functools.partial(_jvp, traced.jaxpr, packs), symbolic_zeros=True)
    results = run(constants, start, inputs)
    return jax.tree.unflatten(jax.tree.structure(state), map(results.get, start)), results[_OUTPUT]


def _types(tree: Any) -> tuple[Any, list[Any]]:
    return jax.tree.structure(tree), [(x.shape, x.dtype) for x in jax.tree.leaves(tree)]


def _pick(arrays: Arrays, positions: Iterable[int]) -> Arrays:
    return {position: arrays[position] for position in positions}


def _evaluate(jaxpr: Any, results: Iterable[int], shared: Arrays, batched: Arrays) -> Arrays:
    """Runs a step on a batch, and returns its results under these positions."""

    def one(own: Arrays) -> Arrays:
        values, count = jax.tree.leaves(shared | own), len(jaxpr.constvars)
        made = jax.core.eval_jaxpr(jaxpr, values[:count], *values[count:])
        return dict(zip(results, made, strict=True))

    return jax.vmap(one)(batched)


def _run(jaxpr: Any, constants: Arrays, start: Arrays, inputs: Arrays) -> Arrays:
    """Returns the final state and the outputs, from a plain scan."""

    def advance(state: Arrays, inputs: Arrays) -> tuple[Arrays, Array]:
        results = _evaluate(jaxpr, [*start, _OUTPUT], constants, state | inputs)
        return _pick(results, start), results[_OUTPUT]

    final, ys = jax.lax.scan(advance, start, inputs)
    return final | {_OUTPUT: ys}


def _nonzero(tangents: Arrays) -> Arrays:
    return {
        position: tangent
        for position, tangent in tangents.items()
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }


def _active_results(jaxpr: Any, primals: list[Arrays], tangents: list[Arrays]) -> list[int]:
    """Returns the results of the scan that have a tangent. Nothing is computed.

    The others must not be given one of zeros: that makes NaN at an infinite slope, and an error at
    an operation that has no derivative.
    """
    active: list[int] = []
    probe = jax.custom_jvp(lambda results: results)

    def record(results: Any, d_results: Any) -> Any:
        active.extend(_nonzero(d_results[0]))
        return results[0], d_results[0]

    def run(*parts: Arrays) -> Arrays:
        return probe(_run(jaxpr, *map(operator.or_, primals, parts)))

    probe.defjvp(record, symbolic_zeros=True)
    parts = list(map(_pick, primals, tangents))
    jax.eval_shape(lambda: jax.jvp(run, parts, parts))
    return active


def _jvp(jaxpr: Any, packs: bool, primals: Any, tangents: Any) -> tuple[Arrays, Any]:
    """Runs the steps, and then their linear maps. Reverse mode transposes that second loop."""
    constants, start, inputs = primals
    d_constants, d_start, d_inputs = tangents = list(map(_nonzero, tangents))
    active = _active_results(jaxpr, primals, tangents)
    d_start = {i: d_start.get(i, jnp.zeros_like(start[i])) for i in active if i in start}

    # A dense layer's x becomes a result, under the position of its bias, which gets a batch axis.
    layers = {layer.b: layer for layer in dense.find(jaxpr) if layer.w in d_constants}
    jaxpr = jaxpr.replace(outvars=[*jaxpr.outvars, *(layer.x for layer in layers.values())])
    biases = trees.repeat(_pick(constants, layers), jax.tree.leaves(inputs)[0].shape[1])
    deferred = {i for layer in layers.values() for i in (layer.w, layer.b)}
    d_shared = _pick(d_constants, d_constants.keys() - deferred)
    step = checkpoint(functools.partial(_evaluate, jaxpr, [*start, _OUTPUT, *layers]))
    packings = []  # what there is to store is known only once `forward` has been traced

    def forward(state: Arrays, inputs: Arrays) -> Any:
        batched = biases | state | inputs

        def of_active(shared: Arrays, own: Arrays) -> tuple[Arrays, Arrays]:
            results = step(constants | shared, batched | own)
            return _pick(results, active), results

        parts = _pick(constants, d_shared), _pick(batched, [*biases, *d_start, *d_inputs])
        _, linear, results = jax.linearize(of_active, *parts, has_aux=True)
        # The barrier stops XLA from recomputing the layer inputs, which would copy the carry.
        xs, y = jax.lax.optimization_barrier(_pick(results, layers)), results[_OUTPUT]
        packings.append(Packing((y, xs, linear), y if packs else None, (constants, biases), state))
        return _pick(results, start), packings[-1].pack((y, xs, linear))

    final, stored = jax.lax.scan(forward, start, inputs)
    ys, xs, _ = packings[-1].unpack(*stored)
    d_biases = {b: layer.bias_tangent(xs[b], d_constants) for b, layer in layers.items()}
    bias_packing = Packing(biases, ys[0])

    def tangent_step(d_state: Arrays, given: Any) -> tuple[Arrays, Any]:
        stored, d_inputs, d_biases = given
        _, _, linear = packings[-1].unpack(*stored)
        d_results = linear(d_shared, bias_packing.unpack(*d_biases) | d_state | d_inputs)
        return _pick(d_results, d_start), d_results.get(_OUTPUT)

    packed = jax.vmap(bias_packing.pack, axis_size=ys.shape[0])(d_biases)
    # Without a checkpoint, JAX would unpack in a loop of its own, and store each array after all.
    each = jax.checkpoint(tangent_step, prevent_cse=False) if packs else tangent_step
    d_final, d_ys = jax.lax.scan(each, d_start, (stored, d_inputs, packed))
    results = final | {_OUTPUT: ys}
    zeros = {i: SymbolicZero(jax.typeof(x).to_tangent_aval()) for i, x in results.items()}
    return results, zeros | _pick(d_final | {_OUTPUT: d_ys}, active)
