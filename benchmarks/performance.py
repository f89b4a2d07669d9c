"""Measures speed and memory on a CPU, and writes docs/results/performance.md.

python benchmarks/performance.py --torch_python=PATH
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import common
import stopwatch
import yardstick
from absl import app, flags
from contenders import NAMES, VARIANTS
from own_loop import own_loop, two_cores
from whole_training import cold_start, gil, training

from dnc._kernel import library

_TORCH = flags.DEFINE_string(
    "torch_python", None, "A Python that has pytorch-dnc. None: leave it out."
)
_OUTPUT = flags.DEFINE_string(
    "output", str(common.ROOT / "docs" / "results/performance.md"), "The page."
)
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
    builds = {build: f"Kernel, {build}" for build in library.runnable()}
    names = {"yardstick": NAMES["yardstick"], **builds, "jax": NAMES["jax"]}
    names |= {stage: f"Variant of `{stage}`" for stage in VARIANTS} | {"torch": NAMES["torch"]}
    rows = []
    for label, size in yardstick.SIZES.items():
        timings = race(size, 7, list(names))
        for name, t in timings.items():
            ratio, share = timings["yardstick"].ms / t.ms, operations(size) / (t.ms / 1e3) / peak
            speeds = f"{t.ms:.2f}", f"{ratio:.2f}x", f"{share:.0%}", f"{t.system:.0%}"
            temporary = f"{t.temporary_mb:.1f}" if t.temporary_mb else ""
            rows.append([label, names[name], *speeds, f"{t.peak_mb:.0f}", temporary])
    header = "Size", "Code", "ms", "Speed", "Share of peak", "In the OS", "Peak MB", "XLA's MB"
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
    template = (Path(__file__).parent / "templates/performance.md.in").read_text("utf-8")
    page = template.format(machine=common.machine(), build=build.name, sizes=sizes, **parts)
    Path(_OUTPUT.value).write_text(page, "utf-8")
    print(page)


if __name__ == "__main__":
    app.run(main)
