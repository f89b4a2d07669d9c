"""Starting JAX for a command. Nothing else in the package sets a JAX option."""

import contextlib
import dataclasses
import hashlib
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import jax

from dnc import _checks, _machine
from dnc._cli import command
from dnc._models import DNCConfig
from dnc._scoring import devices
from dnc._scoring.runner import Runner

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
        missing = [name for name, value in vars(self).items() if value is None]
        if 0 < len(missing) < len(vars(self)) and not _slurm_tasks():
            raise _checks.SettingError(f"Several hosts need @{missing[0]} too.")
        if self.num_processes is not None:
            _checks.integers(self, "num_processes")
        if self.process_id is not None:
            _checks.integers(self, "process_id", least=0, most=self.size - 1)
        host, _, port = (self.coordinator_address or "host:1").rpartition(":")
        if not (host and port.isdigit() and 0 < int(port) < 2**16):
            raise _checks.SettingError(
                f"@coordinator_address={self.coordinator_address} must be HOST:PORT."
            )

    @property
    def size(self) -> int:
        """The number of processes."""
        return self.num_processes or _slurm_tasks() or 1


def _slurm_tasks() -> int:
    """Returns the tasks of an srun step. A batch script alone has SLURM_NTASKS, but is no step."""
    return int(os.environ.get("SLURM_NTASKS", 0)) if "SLURM_STEP_NODELIST" in os.environ else 0


def _cache_folder() -> Path:
    """Returns a folder of this user's for this kind of processor: compiled code is not portable."""
    features = platform.machine() + platform.processor()
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        features += next((line for line in lines if line.startswith(("flags", "Features"))), "")
    root = (
        os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    )
    return Path(root, "dnc-jax", hashlib.sha256(features.encode()).hexdigest()[:12])


def start(device: str, cpu_devices: int = 1, hosts: int = 1) -> None:
    """Sets JAX's options, which must be done before its first computation."""
    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if cpu_devices > 1:
        jax.config.update("jax_num_cpu_devices", cpu_devices)
    elif hosts == 1:
        # Each worker then computes on its own thread, and hands nothing to another.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if hosts == 1 and not jax.config.values["jax_compilation_cache_dir"]:
        with contextlib.suppress(OSError, RuntimeError):  # no home, or none that can be written
            folder = _cache_folder()
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(folder))


@contextlib.contextmanager
def joined(cluster: Cluster) -> Iterator[None]:
    """Joins the other processes, and leaves at once with a message if one of them is lost."""
    if cluster.size == 1:
        yield
        return
    command.say(f"Waiting up to {_JOIN_SECONDS} s for {cluster.size} processes to join.")
    # JAX would take SIGTERM for itself, and the trainer needs it to save.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        **vars(cluster),
        coordinator_bind_address=cluster.coordinator_address,
        initialization_timeout=_JOIN_SECONDS,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        shutdown_timeout_seconds=_HEARTBEAT_SECONDS,
    )
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if not any(sign in str(error).lower() for sign in ("gloo", "nccl", "coordinat")):
            raise
        command.complain(
            "Lost contact with another process. Start them all again to resume from the last "
            f"checkpoint. ({str(error).splitlines()[0]})"
        )
        sys.stdout.flush()
        os._exit(1)  # a normal exit would wait for the lost process


def list_devices() -> None:
    """Prints what this machine offers, and why anything is missing."""
    command.say(f"JAX {jax.__version__}, Python {platform.python_version()}")
    memory = _machine.usable_memory() / 1e9
    command.say(
        f"cpu: {_machine.usable_cores()} usable cores of {os.cpu_count()}, {memory:.1f} GB free"
    )
    if isinstance(found := devices.gpus(), str):
        command.say(f"gpu: none, because {found}")
    else:
        for index, gpu in enumerate(found):
            command.say(f"gpu:{index}: {gpu.device_kind}")
    command.say(f"kernel: {Runner(DNCConfig(), 'auto', 'cpu', (1, 1)).backend}")
