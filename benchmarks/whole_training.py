"""Times train.py itself: on one core and on two, under the GIL, and from a cold start. Linux only.

python benchmarks/whole_training.py
"""

import concurrent.futures
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import common
import yardstick

_COPY = yardstick.SIZES["copy"]
# Flags, and the updates that one core makes in a few seconds. The second is at the copy size, to
# within a step and an input channel.
_RUNS = {
    "The default task": ("", 4000),
    "The copy size": (
        f"--task=copy --min_length=20 --max_length=20 --hidden_size={_COPY.hidden} "
        f"--memory_size={_COPY.slots} --batch_size={_COPY.batch}",
        400,
    ),
}
_SAMPLES_A_SECOND = 500


def _train(
    cores: int, *arguments: str, before: Sequence[str] = (), first: int = 0
) -> tuple[list[dict], float, float]:
    """Runs train.py from a cold cache. Returns its log, its wall time and its peak MB."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[first : first + cores]))
    with tempfile.TemporaryDirectory() as folder:
        script = [sys.executable, str(common.ROOT / "train.py"), "--device=cpu", *arguments]
        start = time.perf_counter()
        process = subprocess.Popen(
            ["taskset", "-c", allowed, *before, *script, f"--checkpoint_dir={folder}/run"],
            stdout=subprocess.DEVNULL,
            env=os.environ | {"XDG_CACHE_HOME": folder},
        )
        peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024e-6
        seconds = time.perf_counter() - start
        lines = Path(folder, "run", "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines], seconds, peak


def _flags(label: str, workers: int, length: int = 1) -> list[str]:
    flags, updates = _RUNS[label]
    steps = f"--num_training_iterations={updates * workers * length}"
    return f"{flags} {steps} --workers={workers} --noearly_stop --strategy=hogwild".split()


def _seconds_an_update(log: list[dict]) -> float:
    start, end = log[len(log) // 4], log[-1]  # by then, everything is compiled
    return (end["seconds"] - start["seconds"]) / (end["step"] - start["step"])


def _rate(label: str, cores: int, first: int = 0) -> float:
    """Returns the updates a second of Hogwild with a worker on each of these cores."""
    return 1 / _seconds_an_update(_train(cores, *_flags(label, cores), first=first)[0])


def training() -> str:
    """Returns the table of whole training on one and two cores."""
    rows = []
    for label in _RUNS:
        turns = []
        for _ in range(3):
            one, two = _rate(label, 1), _rate(label, 2)
            with concurrent.futures.ThreadPoolExecutor(2) as pool:
                apart = sum(pool.map(_rate, [label, label], [1, 1], [0, 1]))
            turns.append([1e3 / one, two / one, apart / one])
        ms, two, apart = map(statistics.median, zip(*turns, strict=True))
        rows.append([label, f"{ms:.2f}", f"{two:.2f}x", f"{apart:.2f}x"])
    return common.table(["", "ms an update, one core", "`--workers 2`", "Control"], rows)


def _is_training(stack: str) -> bool:
    """Tells whether a sample is of a worker, the scoring or the clock, and not of compiling."""
    is_ours = any(f"{name} (" in stack for name in ("_work", "_watch", "tick"))
    return is_ours and not any(f"{name} (" in stack for name in ("cache_miss", "require_room"))


def gil() -> str:
    """Returns the table of time under the GIL, sampled by py-spy."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if not (spy := shutil.which("py-spy", path=folders)):
        return "Not measured: py-spy is not installed."
    rows = []
    for label, length in zip(_RUNS, (10, 3), strict=True):
        with tempfile.NamedTemporaryFile("r") as stacks:
            options = f"record --gil --nonblocking -r{_SAMPLES_A_SECOND} -fraw -o".split()
            record = [spy, *options, stacks.name, "--"]
            log = _train(2, *_flags(label, 1, length), before=record)[0]
            samples = sum(int(line.rpartition(" ")[2]) for line in stacks if _is_training(line))
        held = samples / _SAMPLES_A_SECOND / log[-1]["step"]
        rows.append(
            [label, samples, f"{held * 1e6:.0f}", f"1/{_seconds_an_update(log) / held:.0f}"]
        )
    return common.table(["", "Samples", "µs an update under the GIL", "Share of the time"], rows)


def cold_start() -> str:
    """Returns how the README's command fares on ten seeds."""
    runs = [_train(2, "--task=repeat_copy", "--workers=32", f"--seed={seed}") for seed in range(10)]
    solved = sum(log[-1]["sequence_accuracy"] >= 0.999 for log, _, _ in runs)
    seconds = [wall for _, wall, _ in runs]
    peak = max(megabytes for *_, megabytes in runs)
    return (
        f"It solved {solved} of 10 seeds, in {min(seconds):.1f} to {max(seconds):.1f} s "
        f"(median {statistics.median(seconds):.1f} s), with at most {peak:.0f} MB."
    )


if __name__ == "__main__":
    print(training(), gil(), cold_start(), sep="\n\n")
