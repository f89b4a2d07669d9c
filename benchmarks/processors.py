"""Times the kernel against this core's peak, and puts its rows in docs/results/processors.md.

    python benchmarks/processors.py

It needs Linux. The page keeps its rows for other processors.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence

from absl import app
from support import common, stopwatch, yardstick
from support.sizes import SIZES

from dnc._kernel import library

_TURNS = common.sized(5, tiny=1)
_PEAK = """
import time, numpy
a = numpy.ones((1536, 1536), "f")
def once(): start = time.perf_counter(); a @ a; return time.perf_counter() - start
print(2 * 1536**3 / min(once() for _ in range(8)))
"""


def operations(size: yardstick.Size, model: str) -> int:
    """Returns the floating-point operations of a gradient: three times the forward pass's."""
    batch, steps, inputs, outputs, hidden, slots, word, reads = size
    words = reads * word
    interface = (reads + 3) * word + (5 * reads + 3 if model == "dnc" else 6 * (reads + 1))
    dense = (inputs + words + hidden) * 4 * hidden + hidden * interface + (hidden + words) * outputs
    links = (4 + 4 * reads) * slots**2 if model == "dnc" else 0
    return 3 * batch * steps * (2 * dense + (10 + 4 * reads) * slots * word + links)


def peak(is_held_to_avx2: bool) -> float:
    """Returns the operations a second of NumPy's best matrix product on one core."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS")}
    env |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    env |= {"OPENBLAS_CORETYPE": "Haswell"} if is_held_to_avx2 else {}
    return float(subprocess.check_output([sys.executable, "-c", _PEAK], env=env))


def rows(builds: Sequence[str]) -> Iterator[list[str]]:
    """Yields a row for each build. Its peak is the best of those taken between the races."""
    peaks = dict.fromkeys(builds, 0.0)
    results: dict[tuple[str, str], dict[str, stopwatch.Timing]] = {}
    for label, size in SIZES.items():
        print("Timing", size, flush=True)
        models = ["dnc", "ntm"] if label == "copy" else ["dnc"]
        names = ["yardstick", *(f"{model} {build}" for model in models for build in builds)]
        timings = stopwatch.race(dict.fromkeys(names, sys.executable), size._asdict(), _TURNS)
        results |= {(model, label): timings for model in models}
        for build in builds:
            peaks[build] = max(peaks[build], peak(is_held_to_avx2=build != builds[0]))
    for build in builds:
        for model in "dnc", "ntm":
            cells = dict.fromkeys(SIZES, "")
            for label in (label for label in SIZES if (model, label) in results):
                timings = results[model, label]
                ms = timings[f"{model} {build}"].ms
                share = operations(SIZES[label], model) / (ms / 1e3) / peaks[build]
                speed = f", {timings['yardstick'].ms / ms:.1f}x" if model == "dnc" else ""
                cells[label] = f"{ms:.2f} ms, {share:.0%}{speed}"
            described = build, f"{peaks[build] / 1e9:.0f}", model.upper()
            yield [common.machine(), *described, *cells.values()]


def main(_: Sequence[str]) -> None:
    """Measures the builds with wide vectors, or else the portable one."""
    if isinstance(build := library.load(), str):
        sys.exit(f"The kernel is needed, but {build}.")
    builds = list(library.runnable())[: common.sized(-1, tiny=1)] or ["portable"]
    header = "Processor", "Build", "Peak GFLOP/s", "Model", *SIZES
    page = (common.ROOT / "docs/results/processors.md").read_text("utf-8").splitlines()
    published = [line[2:-2].split(" | ") for line in page if line.startswith("| ")][2:]
    processor = common.machine().partition(",")[0]
    others = [row for row in published if row[0].partition(",")[0] != processor]
    common.write_page("processors", table=common.table(header, [*others, *rows(builds)]))


if __name__ == "__main__":
    app.run(main)
