"""Finding devices, and saying why a GPU cannot be had."""

import ctypes
import importlib.metadata
import os
import sys

import jax

from dnc._checks import SettingError
from dnc._storage.settings import check_device


def _has_plugin() -> bool:
    return bool(importlib.metadata.entry_points(group="jax_plugins"))


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def gpus() -> list[jax.Device] | str:
    """Returns this process's GPUs, or every reason that can be found for having none."""
    try:
        return jax.local_devices(backend="gpu")
    except RuntimeError as error:
        last_resort = f"JAX could not start one ({str(error).splitlines()[0]})"
    causes = []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        causes.append(f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU")
    platforms = os.environ.get("JAX_PLATFORMS", "")
    if platforms and not {"cuda", "rocm", "gpu"} & set(platforms.split(",")):
        causes.append(f"JAX_PLATFORMS={platforms} hides every GPU")
    if not _has_plugin():
        causes.append("JAX has no CUDA plugin (pip install '.[cuda]')")
    if not _has_driver():
        causes.append("no NVIDIA driver was found")
    return "; ".join(causes) or last_resort


def find(device: str) -> list[jax.Device]:
    """Returns this process's devices that go by a name."""
    check_device(device)
    found = "not wanted" if device == "cpu" else gpus()
    if isinstance(found, str):
        if device.startswith("gpu"):
            raise SettingError(f"@device={device} cannot be used: {found}.")
        return jax.local_devices(backend="cpu")
    if ":" not in device:
        return found
    if (index := int(device.partition(":")[2])) >= len(found):
        raise SettingError(
            f"@device={device} has no such index: the last GPU is gpu:{len(found) - 1}."
        )
    return [found[index]]


def free_memory(device: jax.Device) -> int | None:
    """Returns the bytes that JAX may use on an accelerator. None stands for the host's memory."""
    return None if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit")
