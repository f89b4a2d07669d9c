"""JAX's cache of compiled programs, with a checksum on each entry.

JAX writes an entry in place and never writes it again, so one that a kill or a full disk cut short
would stay for good. It also runs whatever still decompresses, and zstd checks nothing by default.
"""

import contextlib
import functools
import hashlib
import os
import platform
from pathlib import Path
from typing import Any

import jax

# It keeps these entries apart from those of other programs that use the same folder.
_SUFFIX = "-checked"


def _own_folder() -> Path:
    """Returns a folder of this user's for this kind of processor: compiled code is not portable."""
    features = platform.machine() + platform.processor()
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        features += next((line for line in lines if line.startswith(("flags", "Features"))), "")
    root = (
        os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    )
    return Path(root, "dnc-jax", hashlib.sha256(features.encode()).hexdigest()[:12])


def _digest(key: str, value: bytes) -> bytes:
    return hashlib.sha256(key.encode() + value).digest()


def checked(cache: Any) -> Any:
    """Returns a subclass of JAX's file cache that deletes a damaged entry, to be written again."""

    class Checked(cache):
        def get(self, key: str) -> bytes | None:
            with contextlib.suppress(OSError):
                if (entry := super().get(key + _SUFFIX)) is None:
                    return None
                if entry[:32] == _digest(key, entry[32:]):
                    return entry[32:]
            with contextlib.suppress(OSError):
                (self.path / f"{key}{_SUFFIX}-cache").unlink()
            return None

        def put(self, key: str, value: bytes) -> None:
            super().put(key + _SUFFIX, _digest(key, value) + value)

    return Checked


@functools.cache
def start(default_folder: bool) -> None:
    """Turns on the checksums and, with `default_folder`, sets a folder unless the user has."""
    # JAX has no public way to set the class. If this private one goes, no folder is set.
    internals: Any = getattr(jax._src, "compilation_cache", None)  # type: ignore[attr-defined]
    if not hasattr(internals, "LRUCache"):
        return
    internals.LRUCache = checked(internals.LRUCache)
    if default_folder and not jax.config.values["jax_compilation_cache_dir"]:
        with contextlib.suppress(OSError, RuntimeError):  # no home, or none that can be written
            folder = _own_folder()
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(folder))
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
