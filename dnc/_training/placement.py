"""Choosing the strategy, the devices and the workers."""

import dataclasses

import jax

from dnc._recipes.train_config import TrainConfig
from dnc._runtime.devices import broken_gpu, find
from dnc._util import machine
from dnc._util.checks import SettingError, UserError


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where and how a run is carried out.

    Attributes:
        strategy: "hogwild" or "sync".
        devices: Those that share each batch, on all hosts.
        threads: Hogwild workers, or seeds that run at once on a CPU.
        note: How it differs from what was asked for, and why.
        by_tokens: Whether batches are sized by tokens, and so differ in their rows.
        cores_each: The cores on which a worker's calls of the kernel may run.
    """

    strategy: str
    devices: tuple[jax.Device, ...]
    threads: int = 1
    note: str = ""
    by_tokens: bool = False
    cores_each: int = 1

    @property
    def local(self) -> jax.Device:
        """This process's first device."""
        return next(d for d in self.devices if d.process_index == jax.process_index())

    @property
    def accelerated(self) -> bool:
        """Whether the devices are not CPUs."""
        return self.local.platform != "cpu"

    @property
    def vmapped(self) -> bool:
        """Whether several seeds and several updates share one call."""
        return self.accelerated and not self.by_tokens

    @property
    def racing(self) -> int:
        """The workers that update one set of parameters without waiting for each other."""
        return self.threads if self.strategy == "hogwild" else 1

    def describe(self, seeds: int) -> str:
        """Says how the work is shared."""
        if seeds > 1:
            how = "vmapped" if self.vmapped else f"{self.threads} at a time"
            return f"{seeds} seeds, {how}"
        if self.strategy == "hogwild":
            return f"hogwild with {self.threads} {'worker' if self.threads == 1 else 'workers'}"
        return f"sync over {len(self.devices)} devices" if len(self.devices) > 1 else "sync"


def place(train: TrainConfig, seeds: int) -> Placement:
    """Returns the placement for a run of so many seeds."""
    hosts, cores = jax.process_count(), machine.usable_cores()
    if train.strategy == "hogwild" and (seeds > 1 or hosts > 1):
        raise SettingError("@strategy=hogwild is for one seed on one host; use sync.")
    if seeds > 1 and hosts > 1:
        raise SettingError(
            "@seeds runs on one host; give each host its own @seed and @checkpoint_dir."
        )
    local = find("cpu" if train.strategy == "hogwild" else train.device)
    wanted = train.workers or (min(cores, seeds) if local[0].platform == "cpu" else 1)
    if train.device == "auto" and not train.strategy and hosts == 1 and wanted > len(local):
        local = find("cpu")  # more workers than GPUs can only mean cores
    on_cpu = local[0].platform == "cpu"
    if not on_cpu and seeds > 1 and wanted > 1:
        raise SettingError("@seeds shares one GPU; drop @workers, and pick it with @device=gpu:N.")

    reason = broken_gpu() if on_cpu and train.device == "auto" else ""
    notes = [f"Training on the CPU, with no GPU: {reason}."] if reason else []
    by_tokens, fits = bool(train.batch_tokens), wanted <= cores or train.oversubscribe
    is_hogwild = train.strategy == "hogwild" or (not train.strategy and wanted > 1 and hosts == 1)
    if on_cpu and (seeds > 1 or is_hogwild):
        threads, cores_each = wanted if fits else cores, 1
        most = train.most_workers if seeds == 1 and not train.oversubscribe else None
        if most and threads > most:
            notes.append(
                f"Running {most} of the {wanted} workers, on {threads} cores: with more, this "
                "preset may not learn. --most_workers=0 lifts the limit."
            )
            threads, cores_each = most, threads // most
        elif not fits:
            notes.append(
                f"Running {cores} of the {wanted} workers, one for each usable core; "
                "--oversubscribe runs them all."
            )
        strategy, threads = ("sync", min(threads, seeds)) if seeds > 1 else ("hogwild", threads)
        return Placement(strategy, (local[0],), threads, " ".join(notes), by_tokens, cores_each)

    # The number of shards must not follow the cores: results depend on it, and hosts may differ.
    if wanted > len(local):
        notes.append(
            f"Sharding over {len(local)} of the {wanted} devices asked for: JAX has no more."
        )
        if on_cpu:
            notes.append(f"Set jax_num_cpu_devices to {wanted} before JAX starts.")
    elif on_cpu and not fits:
        notes.append(
            f"The {wanted} shards have {cores} usable cores between them, so "
            f"--workers={cores} would be faster."
        )
    devices = tuple(device for own in _on_each_host(local) for device in own[:wanted])
    return Placement("sync", devices, 1, " ".join(notes), by_tokens)


def _on_each_host(local: list[jax.Device]) -> list[list[jax.Device]]:
    """Returns each process's devices of the kind that this one has."""
    if jax.process_count() == 1:
        return [local]
    found = [jax.local_devices(host, local[0].platform) for host in range(jax.process_count())]
    if len(set(map(len, found))) > 1:
        raise UserError(
            f"The processes have {', '.join(str(len(own)) for own in found)} devices; "
            "give each the same --workers, and as many GPUs."
        )
    return found
