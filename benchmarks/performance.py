"""Measures speed and memory on a CPU, and writes docs/performance.md. Linux, two or more cores.

python benchmarks/performance.py --torch_python=PATH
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
import stopwatch
import yardstick
from absl import app, flags
from contenders import NAMES
from own_loop import own_loop, two_cores

from dnc._kernel import library

_TORCH = flags.DEFINE_string(
    "torch_python", None, "A Python that has pytorch-dnc. None: leave it out."
)
_OUTPUT = flags.DEFINE_string("output", str(common.ROOT / "docs" / "performance.md"), "The page.")
_COPY = yardstick.SIZES["copy"]
_PEAK = """
import time, numpy
a = numpy.ones((1536, 1536), "f")
def once(): start = time.perf_counter(); a @ a; return time.perf_counter() - start
print(2 * 1536**3 / min(once() for _ in range(12)))
"""


def operations(size: yardstick.Size) -> int:
    """Returns the floating-point operations of a gradient, at three times those of the outputs."""
    batch, steps, inputs, outputs, hidden, slots, word, reads = size
    words, interface = reads * word, (reads + 3) * word + 5 * reads + 3
    dense = (inputs + words + hidden) * 4 * hidden + hidden * interface + (hidden + words) * outputs
    return (
        3
        * batch
        * steps
        * (2 * dense + (10 + 4 * reads) * slots * word + (4 + 4 * reads) * slots**2)
    )


def race(
    size: yardstick.Size, turns: int, names: Sequence[str] = tuple(NAMES)
) -> dict[str, stopwatch.Timing]:
    """Times the contenders that are available."""
    pythons = {name: _TORCH.value if name == "torch" else sys.executable for name in names}
    print("Timing", size, flush=True)
    return stopwatch.race(
        {name: path for name, path in pythons.items() if path}, size._asdict(), turns
    )


def gradients() -> str:
    """Returns the table of the three standard sizes."""
    single = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    peak = float(subprocess.check_output([sys.executable, "-c", _PEAK], env=single))
    rows = []
    for label, size in yardstick.SIZES.items():
        timings = race(size, 7)
        for name, t in timings.items():
            ratio, share = timings["yardstick"].ms / t.ms, operations(size) / (t.ms / 1e3) / peak
            temporary = f"{t.temporary_mb:.1f}" if t.temporary_mb else ""
            rows.append(
                [
                    label,
                    NAMES[name],
                    f"{t.ms:.2f}",
                    f"{ratio:.2f}x",
                    f"{share:.0%}",
                    f"{t.peak_mb:.0f}",
                    temporary,
                ]
            )
    header = "Size", "Code", "ms", "Speed", "Share of peak", "Peak MB", "XLA's temporary MB"
    note = f"The core's peak is taken as NumPy's best matrix product, {peak / 1e9:.0f} GFLOP/s."
    return f"{common.table(header, rows)}\n\n{note}"


def growth() -> str:
    """Returns the tables of time and memory against slots and length."""
    rows, base = [], _COPY._replace(batch=1)
    for slots, steps in (32, 42), (128, 42), (512, 42), (128, 420):
        timings = race(base._replace(slots=slots, time=steps), 3)
        rows.append(
            [slots, steps, *(f"{t.ms:,.1f} ms, {t.peak_mb:,.0f} MB" for t in timings.values())]
        )
    header = ["Slots", "Steps", *(NAMES[name] for name in timings)]
    for steps in 1000, 10_000:
        t = race(base._replace(slots=512, time=steps), 1, ["fused"])["fused"]
        rows.append(
            [
                512,
                f"{steps:,}",
                *(
                    f"{t.ms:,.0f} ms, {t.peak_mb:,.0f} MB" if n == "fused" else "not run"
                    for n in timings
                ),
            ]
        )
    return common.table(header, rows)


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


def _flags(workers: int, steps: int) -> list[str]:
    """Returns flags that train at the copy size, to within a step and an input channel."""
    task = "--task=copy --min_length=20 --max_length=20 --noearly_stop --strategy=hogwild"
    sizes = f"--hidden_size={_COPY.hidden} --memory_size={_COPY.slots} --batch_size={_COPY.batch}"
    return f"{task} {sizes} --workers={workers} --num_training_iterations={steps}".split()


def _rate(cores: int, first: int = 0) -> float:
    """Returns the sequences a second of Hogwild with a worker on each of these cores."""
    log = _train(cores, *_flags(cores, 400 * cores), first=first)[0]
    start, end = log[cores - 1], log[-1]  # by then, everything is compiled
    return (end["sequences"] - start["sequences"]) / (end["seconds"] - start["seconds"])


def training() -> str:
    """Returns the table of whole training on one and two cores, beside the bare kernel."""
    size, turns = _COPY._replace(time=41, inputs=9), []
    for _ in range(3):
        rates = [1e3 * size.batch / race(size, 5, ["fused"])["fused"].ms, _rate(1), _rate(2)]
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            turns.append([*rates, sum(pool.map(_rate, [1, 1], [0, 1]))])
    kernel, one, two, apart = map(statistics.median, zip(*turns, strict=True))
    gain = f"{two / one:.2f}x one core; {two / kernel / 2:.0%} of twice the kernel's"
    rows = [
        ["The kernel's gradient alone, one core", f"{kernel:,.0f}", ""],
        ["Training, one core", f"{one:,.0f}", f"{one / kernel:.0%} of the kernel's"],
        ["Training, `--workers 2`", f"{two:,.0f}", gain],
        ["Two separate trainings, as a control", f"{apart:,.0f}", f"{apart / one:.2f}x one core"],
    ]
    return common.table(["", "Sequences a second", "Ratio"], rows)


def gil() -> str:
    """Returns the table of time under the GIL, sampled by py-spy."""
    spy = shutil.which(
        "py-spy", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    )
    if not spy:
        return "Not measured: py-spy is not installed."
    rate, rows = 500, []
    small = ["--noearly_stop", "--strategy=hogwild", "--num_training_iterations=6000"]
    for label, arguments in ("small", small), ("copy", _flags(1, 600)):
        with tempfile.NamedTemporaryFile("r") as stacks:
            record = [
                spy,
                "record",
                "--gil",
                "--nonblocking",
                f"-r{rate}",
                "-fraw",
                "-o",
                stacks.name,
                "--",
            ]
            log = _train(2, *arguments, before=record)[0]
            samples = sum(
                int(line.rpartition(" ")[2])
                for line in stacks
                if ("work (" in line or "watch (" in line) and "cache_miss" not in line
            )
        held = samples / rate / log[-1]["step"]
        update = (log[-1]["seconds"] - log[1]["seconds"]) / (log[-1]["step"] - log[1]["step"])
        rows.append(
            [
                label,
                f"{update * 1e6:,.0f}",
                f"{held * 1e6:.0f}",
                f"{held / update:.1%}",
                f"{update / held:.0f}",
            ]
        )
    return common.table(
        ["Size", "µs an update", "µs under the GIL", "Share", "Cores at the limit"], rows
    )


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


def main(_: Sequence[str]) -> None:
    """Fills in the page's template."""
    build = library.load()
    if isinstance(build, str):
        sys.exit(f"The kernel is needed, but {build}.")
    sizes = common.table(
        ["Size", *yardstick.Size._fields], ([n, *s] for n, s in yardstick.SIZES.items())
    )
    measurements = cold_start, gradients, growth, training, gil, two_cores, own_loop
    parts = {part.__name__: part() for part in measurements}
    template = (Path(__file__).parent / "performance.md.in").read_text("utf-8")
    page = template.format(machine=common.machine(), build=build.name, sizes=sizes, **parts)
    Path(_OUTPUT.value).write_text(page, "utf-8")
    print(page)


if __name__ == "__main__":
    app.run(main)
