"""Joining the other processes that train one model."""

import contextlib
import ctypes
import dataclasses
import os
import signal
from collections.abc import Iterator
from typing import Any, NoReturn

import jax

from dnc._cli import command, slurm, terminal
from dnc._util import checks

_HEARTBEAT_SECONDS = 20
_JOIN_SECONDS = 120


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cluster:
    """The processes that train one model together.

    Attributes:
        coordinator_address: HOST:PORT of process 0. It has no authentication, so use a trusted
            network. Under SLURM's srun, these three flags come from the environment.
        num_processes: Processes on all hosts.
        process_id: This process's number, from 0.
    """

    coordinator_address: str | None = None
    num_processes: int | None = None
    process_id: int | None = None

    def __post_init__(self) -> None:
        if self.num_processes is not None:
            checks.integers(self, "num_processes")
        missing = [name for name, value in vars(self).items() if value is None]
        needs_all = not (self.is_from_slurm or self.num_processes == 1)
        if needs_all and 0 < len(missing) < len(vars(self)):
            raise checks.SettingError(f"Several hosts need @{missing[0]} too.")
        if self.process_id is not None:
            checks.integers(self, "process_id", least=0, most=self.size - 1)
        host, _, port = (self.coordinator_address or "host:1").rpartition(":")
        if not (host and port.isdecimal() and len(port) < 6 and 0 < int(port) < 2**16):
            raise checks.SettingError(
                f"@coordinator_address={self.coordinator_address} must be HOST:PORT."
            )

    @property
    def is_from_slurm(self) -> bool:
        """Whether srun started the processes. In an interactive shell, the user must say so."""
        if not slurm.in_a_step():
            return False
        if self.num_processes is None:
            return not slurm.is_interactive()
        started_by_hand = slurm.is_interactive() and self.process_id is not None
        return self.num_processes == slurm.tasks() and not started_by_hand

    @property
    def size(self) -> int:
        """The number of processes."""
        return self.num_processes or (slurm.tasks() if self.is_from_slurm else 1)

    def arguments(self, gpus: int) -> dict[str, Any]:
        """Returns what to tell `jax.distributed`, for a process that wants so many GPUs."""
        given = vars(self) | {"num_processes": self.size}
        if slurm.in_a_step() and not self.is_from_slurm:
            return given | {"cluster_detection_method": "deactivate"}
        if self.is_from_slurm and gpus and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
            return given | {"local_device_ids": slurm.own_gpus(gpus)}
        return given


def _exit_on_lost_contact(cause: str) -> NoReturn:
    command.complain(
        "Lost contact with another process. Start them all again to resume from the last "
        f"checkpoint. ({cause})"
    )
    os._exit(1)  # a normal exit would wait for the lost process


@contextlib.contextmanager
def _explaining_aborts() -> Iterator[None]:
    """Explains the abort with which JAX's own thread ends a process that has lost another.

    JAX raises no exception for that, and a handler from `signal.signal` would run too late.
    """
    handler_type = ctypes.CFUNCTYPE(None, ctypes.c_int)
    install = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
        ("PyOS_setsig", ctypes.pythonapi)
    )
    cause = "That is the usual cause of JAX's abort. Its own message is above."
    handler = handler_type(lambda _: _exit_on_lost_contact(cause))
    previous = install(signal.SIGABRT, handler)
    try:
        yield
    finally:
        install(signal.SIGABRT, previous)


@contextlib.contextmanager
def joined(cluster: Cluster, gpus: int) -> Iterator[None]:
    """Joins the other processes, and leaves at once with a message if one of them is lost."""
    if cluster.size == 1:
        if cluster.num_processes is None and slurm.in_a_step() and (tasks := slurm.tasks()) > 1:
            terminal.say(
                "Training alone, as this is an interactive SLURM shell. If srun did start this "
                f"command {tasks} times, pass --num_processes={tasks}."
            )
        yield
        return
    arguments = cluster.arguments(gpus)
    terminal.say(f"Waiting up to {_JOIN_SECONDS} s for {cluster.size} processes to join.")
    # JAX would take SIGTERM for itself, and the trainer needs it to save.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        **arguments,
        coordinator_bind_address=cluster.coordinator_address,
        initialization_timeout=_JOIN_SECONDS,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        shutdown_timeout_seconds=_HEARTBEAT_SECONDS,
    )
    try:
        with _explaining_aborts():
            yield
    except (RuntimeError, ValueError) as error:
        if not any(sign in str(error).lower() for sign in ("gloo", "nccl", "coordinat")):
            raise
        _exit_on_lost_contact(str(error).splitlines()[0])
