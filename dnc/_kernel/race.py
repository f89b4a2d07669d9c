"""What Hogwild's workers share, and a worker's turn at it: in Python, or in one compiled loop.

race.h mirrors the fields and the methods of `Board` and `Turn`, so that the loop needs no Python.
"""

import ctypes
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from dnc._kernel import calls, library

# The most updates that may have landed without being taken from the log.
LOG_SIZE = 2**18
_LANDED = np.dtype([("step", "i8"), ("sequences", "i8"), ("staleness", "i8"), ("loss", "f8")])

# Takes the parameters, a worker's carry and a batch. Returns a change, the next carry and a loss.
Update = Callable[[Array, Any, Array], tuple[Array, Any, Array]]


def _integers(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names.split()]


class Board(ctypes.Structure):
    """The parameters, with the count of updates and their log.

    Attributes:
        claimed: The updates that have been begun.
        finished: Those that have landed.
        limit: The most that may be begun.
        stage: The stage of the curriculum that their batches must be from.
        intervals: A turn ends at a step that is a multiple of one of these, if that is above 0.
    """

    _fields_ = (
        *_integers("claimed finished limit stage"),
        ("intervals", ctypes.c_int64 * 3),
        ("_parameters", ctypes.c_void_p),
        *_integers("_size"),
        ("_log", ctypes.c_void_p),
        *_integers("_log_size"),
    )

    def __init__(self, parameters: np.ndarray, step: int, intervals: Sequence[int]) -> None:
        bounded = tuple(min(interval, 2**62) for interval in intervals)  # ctypes would wrap around
        super().__init__(claimed=step, finished=step, intervals=bounded)
        self.parameters, self.log = np.array(parameters, np.float32), np.zeros(LOG_SIZE, _LANDED)
        self._parameters, self._size = self.parameters.ctypes.data, self.parameters.size
        self._log, self._log_size = self.log.ctypes.data, self.log.size
        self.counting = threading.Lock()  # Python has no atomic integers

    def landed(self, after: int, last: int) -> np.ndarray:
        """Returns the log's entries after one step, up to another that has been reached."""
        steps = np.arange(after + 1, last + 1)
        places = steps % self.log.size
        while (self.log["step"][places] != steps).any():  # a worker is still writing one
            time.sleep(1e-4)
        return self.log[places]


class Turn(ctypes.Structure):
    """A worker's run of updates on batches of one shape.

    It ends with its batches, at an interval, or when the board refuses it another update.

    Attributes:
        done: The updates that it has landed.
        step: The run's step that the last of them made.
    """

    _fields_ = (
        ("_board", ctypes.c_void_p),
        ("_batches", ctypes.c_void_p),
        *_integers("count sequences stage done seen step"),
    )

    def __init__(self, board: Board) -> None:
        super().__init__(ctypes.addressof(board))
        self.board = board

    def begin(self, batches: np.ndarray, stage: int) -> None:
        """Takes batches of shape [updates, sequences, time, channels]."""
        self.batches = np.ascontiguousarray(batches, np.float32)
        self._batches = self.batches.ctypes.data
        self.count, self.sequences = batches.shape[:2]
        self.stage, self.done = stage, 0

    def claim(self) -> bool:
        """Asks for one more update."""
        board = self.board
        with board.counting:
            if self.done == self.count or self.stage != board.stage or board.claimed >= board.limit:
                return False
            board.claimed += 1
        return True

    def read(self) -> np.ndarray:
        """Returns a copy of the parameters, which others may be changing meanwhile."""
        self.seen = self.board.finished
        return self.board.parameters.copy()

    def land(self, change: np.ndarray, loss: float) -> bool:
        """Adds a change to the parameters. Returns whether another update has been claimed."""
        board = self.board
        np.add(board.parameters, change, out=board.parameters)
        with board.counting:
            self.step = board.finished = board.finished + 1
        self.done += 1
        staleness = self.step - 1 - self.seen
        board.log[self.step % board.log.size] = self.step, self.sequences, staleness, loss
        pauses = any(interval > 0 and self.step % interval == 0 for interval in board.intervals)
        return not pauses and self.claim()


def in_python(turn: Turn, compiled: Update, carry: Any) -> Any:
    """Takes a turn with one call for each update, and returns the carry."""
    goes_on = turn.claim()
    while goes_on:
        change, carry, loss = compiled(turn.read(), carry, turn.batches[turn.done])  # type: ignore[arg-type]
        goes_on = turn.land(np.asarray(change), float(loss))
    return carry


def in_one_call(turn: Turn, build: library.Library, compiled: Any, carry: Any) -> Any:
    """Takes a turn with one call of `loop`, compiled, and returns the carry."""
    address = ctypes.addressof(turn)
    if not build.handle.dnc_claim(address):
        return carry
    halves = np.array([address], np.uint64).view(np.uint32)
    return jax.block_until_ready(compiled(halves, carry, turn.batches[0]))


def loop(
    build: library.Library, update: Update, size: int, address: Array, carry: Any, batch: Array
) -> Any:
    """Returns the carry after a turn whose first update is claimed. `batch` gives only a shape."""
    # Each call needs the result of the one before, which fixes their order. To declare their side
    # effects too would send the whole function through JAX's slow dispatch, under the GIL.
    read = jax.ffi.ffi_call(
        build.target("read"), [calls.floats_of((size,)), calls.floats_of(batch.shape)]
    )
    land = jax.ffi.ffi_call(build.target("land"), jax.ShapeDtypeStruct((), np.int32))

    def one(state: tuple[Any, Any]) -> tuple[Any, Any]:
        number, carry = state
        parameters, batch = read(address, number)
        change, carry, loss = update(parameters, carry, batch)
        return land(address, change, loss), carry

    return jax.lax.while_loop(lambda state: state[0] >= 0, one, (np.int32(0), carry))[1]
