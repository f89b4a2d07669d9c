"""Times train.py itself: on one core and on two, under the GIL, and from a cold start."""

import concurrent.futures
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from support import common
from support.sizes import COPY

from dnc._training.hogwild import _Workers

# Flags, and the updates that one core makes in a few seconds. The second is at the copy size, to
# within a step and an input channel.
_RUNS = {
    "The default task": ("", 4000),
    "The copy size": (
        f"--task=copy --min_length=20 --max_length=20 --hidden_size={COPY.hidden} "
        f"--memory_size={COPY.slots} --batch_size={COPY.batch}",
        400,
    ),
}
_LABELS = common.sized(list(_RUNS), tiny=["The copy size"])
_TURNS, _SEEDS = common.sized((3, 10), tiny=(1, 1))
_SAMPLES_A_SECOND = 500
# The functions of a worker, of the scoring and of the clock, and those in which JAX compiles.
_TRAINING = _Workers._work.__name__, _Workers._watch.__name__, "tick"
_COMPILING = "cache_miss", "trace", "lower", "compile"


def _train(
    cores: int, *arguments: str, before: Sequence[str] = (), first: int = 0
) -> tuple[list[dict], common.Usage]:
    """Runs train.py with an empty compilation cache, and returns its log and its cost."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[first : first + cores]))
    with tempfile.TemporaryDirectory() as folder:
        flags = *arguments, "--device=cpu", f"--checkpoint_dir={folder}/run"
        pinned = "taskset", "-c", allowed, *before
        usage = common.command("train.py", *flags, before=pinned, capture=True, cache=folder)
        return common.read_log(Path(folder, "run")), usage


def _flags(label: str, workers: int, length: int = 1) -> list[str]:
    flags, updates = _RUNS[label]
    steps = f"--num_training_iterations={updates * workers * length}"
    return f"{flags} {steps} --workers={workers} --noearly_stop --strategy=hogwild".split()


def _seconds_per_update(log: list[dict]) -> float:
    return common.seconds_per_update(log[len(log) // 4], log[-1])  # compiling is over by then


def _rate(label: str, cores: int, first: int = 0) -> float:
    """Returns the updates a second of Hogwild with a worker on each of these cores."""
    return 1 / _seconds_per_update(_train(cores, *_flags(label, cores), first=first)[0])


def training() -> str:
    """Returns the table of whole training on one and two cores."""
    rows = []
    for label in _LABELS:
        turns = []
        for _ in range(_TURNS):
            one, two = _rate(label, 1), _rate(label, 2)
            with concurrent.futures.ThreadPoolExecutor(2) as pool:
                apart = sum(pool.map(_rate, [label, label], [1, 1], [0, 1]))
            turns.append([1e3 / one, two / one, apart / one])
        ms, two, apart = map(statistics.median, zip(*turns, strict=True))
        rows.append([label, f"{ms:.2f}", f"{two:.2f}x", f"{apart:.2f}x"])
    return common.table(["", "ms an update, one core", "`--workers 2`", "Control"], rows)


def _is_training(stack: str) -> bool:
    """Tells whether a sampled stack is of training, and not of compiling."""
    functions = {frame.partition(" (")[0].rpartition(".")[2] for frame in stack.split(";")}
    return functions.isdisjoint(_COMPILING) and not functions.isdisjoint(_TRAINING)


def gil() -> str:
    """Returns the table of time under the GIL, sampled by py-spy."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if not (spy := shutil.which("py-spy", path=folders)):
        common.skipped("the time under the GIL, as py-spy is not installed.")
        return "Not measured: py-spy is not installed."
    rows = []
    for label, length in zip(_LABELS, (10, 3), strict=False):
        with tempfile.NamedTemporaryFile("r") as stacks:
            options = f"record --gil --nonblocking -r{_SAMPLES_A_SECOND} -fraw -o".split()
            record = [spy, *options, stacks.name, "--"]
            log = _train(2, *_flags(label, 1, length), before=record)[0]
            samples = sum(int(line.rpartition(" ")[2]) for line in stacks if _is_training(line))
        held = samples / _SAMPLES_A_SECOND / log[-1]["step"]
        rows.append(
            [label, samples, f"{held * 1e6:.0f}", f"1/{_seconds_per_update(log) / held:.0f}"]
        )
    return common.table(["", "Samples", "µs an update under the GIL", "Share of the time"], rows)


def cold_start() -> str:
    """Returns the success, the time and the memory of the README's command on ten seeds."""
    runs = [
        _train(2, "--task=repeat_copy", "--workers=32", f"--seed={seed}") for seed in range(_SEEDS)
    ]
    solved = sum(log[-1]["sequence_accuracy"] >= 0.999 for log, _ in runs)
    seconds = [usage.seconds for _, usage in runs]
    peak = max(usage.peak_mb for _, usage in runs)
    return (
        f"It solved {solved} of {_SEEDS} seeds, in {min(seconds):.1f} to {max(seconds):.1f} s "
        f"(median {statistics.median(seconds):.1f} s), with at most {peak:.0f} MB."
    )
