"""The kernel's link stage, for a variant of the DNC that has not changed its links."""

import copy
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from dnc import addressing
from dnc._kernel import calls, library, links, primitives
from dnc._runtime import equations

_STAGES = {"follow_links", "update_link", "directional_weights"}


def serve(config: Any, build: library.Library) -> bool:
    """Tells whether a model has links, and they are those that this build has."""
    stock = equations.stock_of(config)
    if not (stock and stock.methods >= _STAGES and config.temporal_links):
        return False
    changed = _STAGES.intersection(stock.overridden(config))
    return not (changed or stock.replaced() or stock.edited(build.equations))


def put_into(config: Any, build: library.Library) -> Any:
    """Returns a copy of a model, whose `follow_links` is the kernel's."""
    program, fused = links.Program(build, calls.cores()), copy.copy(config)
    stage = functools.partial(_follow_links, program, config.follow_links)
    object.__setattr__(fused, "follow_links", stage)
    return fused


def _follow_links(program: links.Program, plain: Any, *arrays: Array, **named: Array) -> Any:
    # A variant's own `step_memory` may pass whatever the plain stage takes.
    if named or not _fit(*arrays):
        return plain(*arrays, **named)
    batch = links.Operands(*(array[None] for array in arrays))
    link, forward, backward = primitives.run(program, _definition, False, batch)
    return link[0], checkpoint_name(forward[0], "keep"), checkpoint_name(backward[0], "keep")


def _fit(link: Array, precedence: Array, write_weights: Array, read_weights: Array) -> bool:
    arrays, slots = (link, precedence, write_weights, read_weights), link.shape[:1]
    shapes = link.shape[1:], precedence.shape, write_weights.shape, read_weights.shape[1:]
    is_float32 = all(array.dtype == jnp.float32 for array in arrays)
    return is_float32 and all(shape == slots for shape in shapes) and read_weights.size > 0


def _definition(batch: links.Operands) -> list[Array]:
    link = jax.vmap(addressing.update_link)(batch.link, batch.precedence, batch.write_weights)
    return [link, *jax.vmap(addressing.directional_weights)(link, batch.read_weights)]
