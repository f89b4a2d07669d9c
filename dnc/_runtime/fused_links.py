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
from dnc._models import DNCConfig
from dnc._runtime.guard import reference, stock

_STAGES = {"follow_links", "update_link", "directional_weights"}


def can_fuse_links(config: Any) -> bool:
    """Tells whether a variant has the stock DNC's links, unchanged."""
    if stock.base_of(config) is not DNCConfig or not config.temporal_links:
        return False
    return _STAGES.isdisjoint(stock.overridden(config)) and not reference.change_to(DNCConfig)


def with_fused_links(config: Any, build: library.Library) -> Any:
    """Returns a copy of a model, whose `follow_links` is the kernel's."""
    program, fused = links.Program(build, calls.cores()), copy.copy(config)
    stage = functools.partial(_follow_links, program, config.follow_links)
    object.__setattr__(fused, "follow_links", stage)
    return fused


def _follow_links(program: links.Program, plain: Any, *arrays: Array, **named: Array) -> Any:
    # A variant's own `step_memory` may pass whatever the plain stage takes.
    if named or not _kernel_takes(*arrays):
        return plain(*arrays, **named)
    batch = links.Operands(*(array[None] for array in arrays))
    link, forward, backward = primitives.run(program, _definition, False, batch)
    return link[0], checkpoint_name(forward[0], "keep"), checkpoint_name(backward[0], "keep")


def _kernel_takes(
    link: Array, precedence: Array, write_weights: Array, read_weights: Array
) -> bool:
    arrays, slots = (link, precedence, write_weights, read_weights), link.shape[:1]
    shapes = link.shape[1:], precedence.shape, write_weights.shape, read_weights.shape[1:]
    is_float32 = all(array.dtype == jnp.float32 for array in arrays)
    return is_float32 and all(shape == slots for shape in shapes) and read_weights.size > 0


def _definition(batch: links.Operands) -> list[Array]:
    link = jax.vmap(addressing.update_link)(batch.link, batch.precedence, batch.write_weights)
    return [link, *jax.vmap(addressing.directional_weights)(link, batch.read_weights)]
