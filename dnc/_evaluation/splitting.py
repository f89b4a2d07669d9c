"""Running a batch through a model in as many parts as it takes to fit in memory."""

import contextlib
import math
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax import ShapeDtypeStruct

from dnc._objective import footprint
from dnc._util import machine


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    if len(array) == rows:
        return array
    return np.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))


def _with_rows(array: np.ndarray, rows: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct((rows, *array.shape[1:]), jax.dtypes.canonicalize_dtype(array.dtype))


class Splitter:
    """Calls a jitted function of a batch, on as many sequences at a time as fit.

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

    def __call__(self, *arguments: Any, least_rows: int = 0, **static: Hashable) -> Any:
        """Returns the results for the whole batch, which is the last argument, as NumPy's arrays.

        A batch of fewer than `least_rows` is padded, to share the program of the larger ones.
        """
        *others, batch = arguments
        count, *steps = jax.tree.leaves(batch)[0].shape
        wanted = max(count, least_rows)

        def require_room(rows: int) -> None:
            part = jax.tree.map(lambda x: _with_rows(x, rows), batch)
            program = self._jitted.trace(*others, part, **static)  # a sparse model may refuse this
            joined = machine.DATA_COPIES * footprint.size(program.out_info) * count / rows
            beside = joined + (self._reserved or 0)
            self._check.require(beside)  # or the program would be compiled in vain
            self._check.require(beside + self._check.measure(program))

        with self._compiling:
            if (key := (wanted, count, *steps)) not in self._rows_by_shape:
                self._rows_by_shape[key] = self._rows_that_fit(require_room, wanted)
        rows = self._rows_by_shape[key]

        def run_from(start: int) -> Any:
            part = jax.tree.map(lambda x: _padded(x[start : start + rows], rows), batch)
            results = self._jitted(*others, part, **static)
            return jax.tree.map(lambda x: np.asarray(x)[: count - start], results)

        return jax.tree.map(lambda *x: np.concatenate(x), *map(run_from, range(0, count, rows)))

    def _rows_that_fit(self, require_room: Callable[[int], None], rows: int) -> int:
        while rows > 1:
            with contextlib.suppress(machine.NoRoomError):
                require_room(rows)
                return rows
            rows = math.ceil(rows / 2)
        if self._reserved is None:
            require_room(1)
        return 1
