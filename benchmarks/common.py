"""What the benchmarks share: running the commands, keeping results, and writing a page."""

import contextlib
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


def train(*flags: object, **environment: str) -> None:
    """Runs train.py, with its output left on the screen."""
    command = sys.executable, str(ROOT / "train.py"), *map(str, flags)
    subprocess.run(command, check=True, env=os.environ | environment)


def cpu_seconds_to_train(folder: str, *flags: object) -> float:
    """Trains into `folder`/run with nothing compiled yet, and returns the CPU time that it took."""
    before = os.times()
    train(*flags, "--device=cpu", f"--checkpoint_dir={folder}/run", XDG_CACHE_HOME=folder)
    after = os.times()
    user = after.children_user - before.children_user
    return user + after.children_system - before.children_system


def kept(file: Path, measure: Callable[[], Any]) -> Any:
    """Returns a measurement from its JSON file, and makes it first if there is no such file."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(measure()))
    return json.loads(file.read_text())


def machine() -> str:
    """Returns the processor and the versions that a page was measured with."""
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line for line in lines if line.startswith("model name")).partition(": ")[2]
    versions = f"Python {platform.python_version()}, JAX {metadata.version('jax')}"
    return f"{name}, {os.cpu_count()} cores; {versions}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
