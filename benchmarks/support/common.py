"""What every benchmark uses: the tiny mode, running the commands, caching, and writing a page.

With TINY_BENCHMARK=FOLDER in the environment, a benchmark runs at a tiny size and writes only
into that folder. It is a variable because sizes are chosen on import, also in child processes.

This module does not import JAX: Linux counts a parent's memory in the peak of a new child.
"""

import contextlib
import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from absl import app, flags

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
TINY = bool(os.environ.get("TINY_BENCHMARK"))
_OUTPUT = Path(os.environ["TINY_BENCHMARK"], "tiny").absolute() if TINY else ROOT / "docs"
_SCRIPT = sys.argv[0]  # --help lists only the flags that belong to the script


def sized(full: T, *, tiny: T) -> T:
    """Returns the first value, or the second in the tiny mode."""
    return tiny if TINY else full


# Settings that the tiny mode lays over a recipe. The first cut any training short. With the second,
# a model of copy or repeat copy is solved by luck, so that the code for solved runs is reached.
SHORT: dict[str, Any] = sized(
    {}, tiny=dict(num_training_iterations=4, report_interval=1, report_sequences=4)
)
EASY: dict[str, Any] = sized(
    {}, tiny=dict(num_bits=1, max_length=1, target_accuracy=0.01, report_sequences=64)
)


def skipped(what: str) -> None:
    """Says that a measurement is left out, or is made on a stand-in."""
    print(f"Skipped: {what}", flush=True)


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """Returns settings as the flags of a command."""
    return [f"--{name}={value}" for name, value in settings.items()]


def folder_flag(name: str) -> flags.FlagHolder[str]:
    """Defines --folder, in which a benchmark keeps its work so that it can resume."""
    default = sized(Path("runs"), tiny=_OUTPUT / "runs") / name
    text = "Where runs and measurements are kept."
    return flags.DEFINE_string("folder", str(default), text, module_name=_SCRIPT)


def only_flag(parts: Collection[str]) -> flags.FlagHolder[list[str]]:
    """Defines --only, which names some of a benchmark's parts."""
    names = ", ".join(parts)
    text = f"Measure only these, and write no page: {names}."
    only = flags.DEFINE_list("only", [], text, module_name=_SCRIPT)
    flags.register_validator(only, set(parts).issuperset, f"choose from {names}.")
    return only


def required(flag: flags.FlagHolder[Any]) -> Any:
    """Returns the value of a flag that this measurement cannot do without."""
    if not flag.value:
        raise app.UsageError(f"--{flag.name} is needed.")
    return flag.value


class Usage(NamedTuple):
    """What a command printed, if that was captured, and the time and the memory that it took."""

    output: str
    seconds: float
    cpu_seconds: float
    peak_mb: float


def command(
    script: str, *arguments: str, before: Sequence[str] = (), capture: bool = False, cache: str = ""
) -> Usage:
    """Runs one of the project's commands, such as train.py, and exits if it fails.

    Args:
        script: The command's file.
        *arguments: Its flags.
        before: A program to run it under, such as taskset.
        capture: Return its output, in place of showing it.
        cache: A folder for its compilation cache, in place of the user's.
    """
    words = [*before, sys.executable, str(ROOT / script), *arguments]
    env = os.environ | ({"XDG_CACHE_HOME": cache} if cache else {})
    start, stdout = time.perf_counter(), subprocess.PIPE if capture else None
    with subprocess.Popen(words, stdout=stdout, text=True, env=env) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{output}This command failed: {' '.join(words)}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Usage(output, time.perf_counter() - start, cpu_seconds, usage.ru_maxrss * 1024e-6)


def command_from_small_parent(script: str, *arguments: str) -> Usage:
    """Returns `command`'s usage, with a peak that leaves out the memory of this process."""
    code = (
        "import common, json, sys; print(json.dumps(common.command(*sys.argv[1:], capture=True)))"
    )
    words = sys.executable, "-c", code, script, *arguments
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
    return Usage(*json.loads(subprocess.check_output(words, env=env)))


def read_log(run: Path) -> list[dict[str, Any]]:
    """Returns the rows of a run's metrics.jsonl."""
    return list(map(json.loads, (run / "metrics.jsonl").read_text("utf-8").splitlines()))


def seconds_per_update(start: Mapping[str, Any], end: Mapping[str, Any]) -> float:
    """Returns the mean time of the updates between two rows of a log."""
    return (end["seconds"] - start["seconds"]) / (end["step"] - start["step"])


def cached(file: Path, measure: Callable[[], Any]) -> Any:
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
        # A virtual machine's name may not tell the generation.
        name, family, model = (
            next(line for line in lines if line.startswith(f"{field}\t")).partition(": ")[2]
            for field in ("model name", "cpu family", "model")
        )
        name += f" (family {family} model {model})"
    versions = f"Python {platform.python_version()}, JAX {metadata.version('jax')}"
    return f"{name}, {os.cpu_count()} cores; {versions}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def percentages(shares: Iterable[float]) -> str:
    """Returns a table's cell with one percentage for each seed."""
    return " ".join(f"{100 * share:.1f}" for share in shares)


def _output_file(folder: str, name: str) -> Path:
    (_OUTPUT / folder).mkdir(parents=True, exist_ok=True)
    return _OUTPUT / folder / name


def write_figure(name: str, figure: Any, dpi: int) -> None:
    """Writes a matplotlib figure as docs/figures/NAME.png."""
    figure.savefig(_output_file("figures", f"{name}.png"), dpi=dpi)


def page(name: str, **fields: Any) -> str:
    """Returns a template, filled in."""
    template = (ROOT / "benchmarks" / "templates" / f"{name}.md.in").read_text("utf-8")
    return template.format(machine=machine(), **fields)


def save_page(name: str, text: str) -> None:
    """Writes docs/results/NAME.md."""
    _output_file("results", f"{name}.md").write_text(text, "utf-8")


def write_page(name: str, **fields: Any) -> None:
    """Fills in a template, and saves and prints the page."""
    save_page(name, text := page(name, **fields))
    print(text)
