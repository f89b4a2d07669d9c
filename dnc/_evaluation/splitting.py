"""Running a batch through a model in as many parts as it takes to fit in memory."""

import contextlib
import math
import threading
from typing import Any

import jax
import numpy as np

from dnc._models.base import Params
from dnc._objective import footprint
from dnc._util import machine


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    if len(array) == rows:
        return array
    return np.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))


class Splitter:
    """Calls a jitted function of parameters and a batch, on as many sequences at a time as fit.

    The results are joined again, so the caller cannot tell how much memory was free.

    Args:
        jitted: Its batch and its results are pytrees of arrays with a row for each sequence.
        check: Refuses a batch if not even one of its sequences fits.
        reserved: In training, the bytes to leave to the workers. A run that has begun is never
            refused: at worst, it is scored one sequence at a time.
    """

    def __init__(self, jitted: Any, check: footprint.Check, reserved: float | None = None) -> None:
        self._jitted, self._check, self._reserved = jitted, check, reserved
        self._rows_by_shape: dict[tuple[int, ...], int] = {}
        self._compiling = threading.Lock()  # seeds are scored from several threads

    def _require_room(self, params: Params, batch: Any, rows: int, count: int) -> None:
        """Refuses a call on so many rows, unless it fits beside the results for `count` rows."""
        part = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), batch)
        program = self._jitted.trace(params, part)  # a sparse model may refuse even this
        results = machine.DATA_COPIES * footprint.size(program.out_info) * count / rows
        beside = results + (self._reserved or 0)
        self._check.require(beside)  # or the program would be compiled in vain
        self._check.require(beside + self._check.measure(program))

    def _rows_that_fit(self, params: Params, batch: Any, rows: int, count: int) -> int:
        while rows > 1:
            with contextlib.suppress(machine.NoRoomError):
                self._require_room(params, batch, rows, count)
                return rows
            rows = math.ceil(rows / 2)
        if self._reserved is None:
            self._require_room(params, batch, 1, count)
        return 1

    def __call__(self, params: Params, batch: Any, least_rows: int = 0) -> Any:
        """Returns the function's results for the whole batch, as NumPy's arrays.

        A batch of fewer than `least_rows` is padded, to share the program of the larger ones.
        """
        count, *steps = jax.tree.leaves(batch)[0].shape
        wanted = max(count, least_rows)
        with self._compiling:
            if (key := (wanted, count, *steps)) not in self._rows_by_shape:
                self._rows_by_shape[key] = self._rows_that_fit(params, batch, wanted, count)
        rows = self._rows_by_shape[key]

        def run_from(start: int) -> Any:
            part = jax.tree.map(lambda x: _padded(x[start : start + rows], rows), batch)
            results = self._jitted(params, part)
            return jax.tree.map(lambda x: np.asarray(x)[: count - start], results)

        return jax.tree.map(lambda *x: np.concatenate(x), *map(run_from, range(0, count, rows)))
