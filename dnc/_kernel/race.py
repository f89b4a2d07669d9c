"""The state that Hogwild's workers share, and a worker's loop of updates: in Python, or compiled.

race.h mirrors `SharedState` and `Turn`, field for field, so that the compiled loop needs no Python.
"""

import ctypes
import functools
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from dnc._kernel import calls, library
from dnc._util.stacks import Stacks

# The log is a ring buffer. Workers wait rather than overwrite an entry that has not been read.
LOG_SIZE = 2**18
_LOG_ENTRY = np.dtype([("step", "i8"), ("sequences", "i8"), ("staleness", "i8"), ("loss", "f8")])

Shape = tuple[int, ...]
# Takes the parameters, a worker's carry and a batch, or else what `Gradient` made of that batch.
# Returns a change, the next carry and a loss.
Update = Callable[[Array, Any, Any], tuple[Array, Any, Array]]
Gradient = Callable[[Array, Any, Array], Any]


def _integers(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names.split()]


class SharedState(ctypes.Structure):
    """The parameters, with the counts of their updates and a log of them.

    Attributes:
        claimed: The updates that workers have started.
        finished: The updates that have been added to the parameters.
        limit: The most updates that may be started.
        stage: The stage of the curriculum that new updates must take their batches from.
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
        self.parameters, self.log = np.array(parameters, np.float32), np.zeros(LOG_SIZE, _LOG_ENTRY)
        self._parameters, self._size = self.parameters.ctypes.data, self.parameters.size
        self._log, self._log_size = self.log.ctypes.data, self.log.size
        self.lock = threading.Lock()  # Python has no atomic integers

    def log_entries(self, after: int, last: int) -> np.ndarray:
        """Returns the log's entries for the steps in (after, last], which have all finished."""
        steps = np.arange(after + 1, last + 1)
        indices = steps % self.log.size
        while (self.log["step"][indices] != steps).any():  # a worker is still writing one
            time.sleep(1e-4)
        return self.log[indices]


class Turn(ctypes.Structure):
    """A series of updates that one worker makes in one call.

    It ends when its batches run out, at a multiple of an interval, or when `claim` fails.

    Attributes:
        done: The updates that it has applied.
        step: The run's step after the last of them.
        read_step: The run's step when the worker last read the parameters.
    """

    _fields_ = (
        ("_shared", ctypes.c_void_p),
        ("_batches", ctypes.c_void_p),
        *_integers("count stage done read_step step"),
    )

    def __init__(self, shared: SharedState) -> None:
        super().__init__(ctypes.addressof(shared))
        self.shared = shared

    def begin(self, batches: Stacks, stage: int, shapes: Sequence[Shape]) -> None:
        """Takes batches of [sequences, time, channels], for as long as they have these shapes."""
        self._stacks = [np.ascontiguousarray(stack, np.float32) for stack in batches.stacks]
        numbers = {shape: number for number, shape in enumerate(shapes)}
        firsts = []
        for stack in self._stacks:  # as `Turn::Batch`, in race.h
            shape = stack.shape[1:]
            size = stack.itemsize * math.prod(shape)
            firsts.append((stack.ctypes.data, size, shape[0], numbers.get(shape, -1)))
        self._table = np.array(firsts, np.int64)[batches.which]
        self._table[:, 0] += batches.rows * self._table[:, 1]
        self.batches, self._batches = batches, self._table.ctypes.data
        self.count = [*self._table[:, 3].tolist(), -1].index(-1)
        self.stage, self.done = stage, 0

    def claim(self) -> bool:
        """Reserves one more update, unless the batches, their stage or the limit rule it out."""
        shared = self.shared
        if self.done == self.count or self.stage != shared.stage:
            return False
        with shared.lock:
            if shared.claimed >= shared.limit:
                return False
            shared.claimed += 1
        return True

    def read(self) -> np.ndarray:
        """Returns a copy of the parameters, which others may be changing meanwhile."""
        self.read_step = self.shared.finished
        return self.shared.parameters.copy()

    def apply_update(self, change: np.ndarray, loss: float) -> bool:
        """Adds a change to the parameters. Returns whether another update has been claimed."""
        shared = self.shared
        np.add(shared.parameters, change, out=shared.parameters)
        with shared.lock:
            self.step = shared.finished = shared.finished + 1
        sequences, self.done = len(self.batches[self.done]), self.done + 1
        staleness = self.step - 1 - self.read_step
        shared.log[self.step % shared.log.size] = self.step, sequences, staleness, loss
        pauses = any(interval > 0 and self.step % interval == 0 for interval in shared.intervals)
        return not pauses and self.claim()


def run_in_python(turn: Turn, compiled: Update, carry: Any) -> Any:
    """Runs a turn with one call of the compiled update for each batch, and returns the carry."""
    continues = turn.claim()
    while continues:
        change, carry, loss = compiled(turn.read(), carry, turn.batches[turn.done])  # type: ignore[arg-type]
        continues = turn.apply_update(np.asarray(change), float(loss))
    return carry


def run_compiled(turn: Turn, build: library.Library, compiled: Any, carry: Any) -> Any:
    """Runs a turn with one call of the compiled `loop`, and returns the carry."""
    address = ctypes.addressof(turn)
    if not build.handle.dnc_claim(address):
        return carry
    halves = np.array([address], np.uint64).view(np.uint32)  # JAX may have no 64-bit integers
    return jax.block_until_ready(compiled(carry, halves))


def loop(
    build: library.Library,
    gradient: Gradient,
    update: Update,
    size: int,
    shapes: Sequence[Shape],
    carry: Any,
    address: Array,
) -> Any:
    """Returns the carry after a turn, whose first update is claimed, on batches of these shapes."""
    # Each call needs the result of the one before, which fixes their order. Declaring their side
    # effects too would send the whole function through JAX's slow dispatch, under the GIL.
    integer = jax.ShapeDtypeStruct((), np.int32)
    read = jax.ffi.ffi_call(build.target("read"), [calls.float32((size,)), integer])
    apply = jax.ffi.ffi_call(build.target("apply"), integer)

    def on_batch(shape: Shape, number: Array, parameters: Array, carry: Any) -> Any:
        batch = jax.ffi.ffi_call(build.target("read_batch"), calls.float32(shape))(address, number)
        return gradient(parameters, carry, batch)

    def one(state: tuple[Any, Any]) -> tuple[Any, Any]:
        number, carry = state
        parameters, shape = read(address, number)
        branches = [functools.partial(on_batch, each) for each in shapes]
        found = jax.lax.switch(shape, branches, number, parameters, carry)
        change, carry, loss = update(parameters, carry, found)
        return apply(address, change, loss), carry

    return jax.lax.while_loop(lambda state: state[0] >= 0, one, (np.int32(0), carry))[1]
