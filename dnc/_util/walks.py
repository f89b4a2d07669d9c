"""Walks over nested things that are not pytrees."""

from collections.abc import Iterator
from typing import Any

from jax.extend import core


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Yields every operation of a jaxpr, with those inside its loops and calls."""
    yield from jaxpr.eqns
    for inner in core.subjaxprs(jaxpr):
        yield from equations(inner)


def subclasses(kind: Any) -> Iterator[Any]:
    """Yields every class that this process has derived from a class, at any depth."""
    for child in kind.__subclasses__():
        yield child
        yield from subclasses(child)
