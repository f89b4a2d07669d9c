"""Measures speed and memory on a CPU, and writes docs/results/performance.md.

    python benchmarks/performance.py --torch_python=PATH

It needs Linux, and two cores or more.
"""

import os
import subprocess
import sys
from collections.abc import Sequence

from absl import app, flags
from sections.own_loop import own_loop, two_cores
from sections.whole_training import cold_start, gil, training
from support import common, stopwatch, yardstick
from support.contenders import NAMES, VARIANTS
from support.sizes import COPY, SIZES

from dnc._kernel import library

_TORCH = flags.DEFINE_string(
    "torch_python", None, "A Python that has pytorch-dnc. None: leave it out."
)
# Slots and steps at which every contender is timed, and those at which only the kernel is.
_GROWTH = common.sized([(32, 42), (128, 42), (512, 42), (128, 420)], tiny=[(8, 4)])
_KERNEL_GROWTH = common.sized([(512, 1000), (512, 10_000)], tiny=[(8, 10)])
_BUILDS = common.sized(list(library.runnable()), tiny=list(library.runnable())[:1])
_VARIANTS = common.sized(list(VARIANTS), tiny=list(VARIANTS)[:1])
_PEAK = """
import time, numpy
a = numpy.ones((1536, 1536), "f")
def once(): start = time.perf_counter(); a @ a; return time.perf_counter() - start
print(2 * 1536**3 / min(once() for _ in range(12)))
"""


def operations(size: yardstick.Size) -> int:
    """Returns the floating-point operations of a gradient: three times the forward pass's."""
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
        {name: path for name, path in pythons.items() if path},
        size._asdict(),
        common.sized(turns, tiny=1),
    )


def gradients() -> str:
    """Returns the table of the three standard sizes."""
    single = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    peak = float(subprocess.check_output([sys.executable, "-c", _PEAK], env=single))
    builds = {build: f"Kernel, {build}" for build in _BUILDS}
    names = {"yardstick": NAMES["yardstick"], **builds, "jax": NAMES["jax"]}
    names |= {stage: f"Variant of `{stage}`" for stage in _VARIANTS} | {"torch": NAMES["torch"]}
    rows = []
    for label, size in SIZES.items():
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
    rows, base = [], COPY._replace(batch=1)
    for slots, steps in _GROWTH:
        timings = race(base._replace(slots=slots, time=steps), 3)
        rows.append(
            [slots, steps, *(f"{t.ms:,.1f} ms, {t.peak_mb:,.0f} MB" for t in timings.values())]
        )
    header = ["Slots", "Steps", *(NAMES[name] for name in timings)]
    for slots, steps in _KERNEL_GROWTH:
        t = race(base._replace(slots=slots, time=steps), 1, ["fused"])["fused"]
        cell = f"{t.ms:,.0f} ms, {t.peak_mb:,.0f} MB"
        rows.append([slots, f"{steps:,}", *(cell if n == "fused" else "not run" for n in timings)])
    return common.table(header, rows)


# The cold start is first, as a child's peak memory includes its parent's at the time.
_SECTIONS = {
    measure.__name__: measure
    for measure in (cold_start, gradients, growth, training, gil, two_cores, own_loop)
}
_ONLY = common.only_flag(_SECTIONS)


def main(_: Sequence[str]) -> None:
    """Measures each section, and fills in the page's template."""
    build = library.load()
    if isinstance(build, str):
        sys.exit(f"The kernel is needed, but {build}.")
    if not _TORCH.value:
        common.skipped("pytorch-dnc, as no --torch_python is given.")
    sections = {name: _SECTIONS[name]() for name in _ONLY.value or _SECTIONS}
    if _ONLY.value:
        print(*sections.values(), sep="\n\n")
        return
    sizes = common.table(["Size", *yardstick.Size._fields], ([n, *s] for n, s in SIZES.items()))
    common.write_page("performance", build=build.name, sizes=sizes, **sections)


if __name__ == "__main__":
    app.run(main)
