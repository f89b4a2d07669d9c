"""The DNC's `follow_links`, as calls that XLA can make inside a variant's step."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dnc._kernel import calls, library


class Operands(NamedTuple):
    """The arguments of `follow_links`, each with a batch axis."""

    link: Any
    precedence: Any
    write_weights: Any
    read_weights: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """The stage, with the methods of `calls.Program`. It needs no tape, and next to no scratch."""

    build: library.Library
    cores: int

    def __repr__(self) -> str:
        return "links"

    def result_types(self, operands: Operands) -> list[jax.ShapeDtypeStruct]:
        """Returns the types of the new link, the forward weights and the backward weights."""
        arrays = operands.link, operands.read_weights, operands.read_weights
        return [calls.float32(array.shape) for array in arrays]

    def floats(self, operands: Operands) -> library.Floats:
        """Returns the memory that a call takes."""
        return library.Floats(0, 0, 0)

    def forward(self, operands: Operands, taped: bool) -> list[Array]:
        """Returns an empty tape, then the results."""
        results = self._call("links_forward", operands, [], self.result_types(operands))
        return [jnp.zeros(0, jnp.uint32), *results]

    def backward(
        self, operands: Operands, tape: Array, cotangents: dict[int, Array], argnums: Sequence[int]
    ) -> list[Array]:
        """Returns the gradient of every operand."""
        dense = calls.with_zeros(cotangents, self.result_types(operands))
        return self._call("links_backward", operands, dense, operands)

    def _call(
        self, handler: str, operands: Operands, cotangents: list[Array], results: Sequence[Any]
    ) -> list[Array]:
        work = operands.link.size * (2 + 2 * operands.read_weights.shape[1])
        aliased = len(operands) if cotangents else 0  # the link or its cotangent, updated in place
        call = jax.ffi.ffi_call(
            self.build.target(handler),
            [calls.float32(each.shape) for each in results],
            input_output_aliases={aliased: 0},
        )
        threads = np.int64(calls.threads(self.cores, work))
        return list(call(*operands, *cotangents, threads=threads))
