"""Measures speed and memory on a CPU, and writes docs/results/performance.md.

    python benchmarks/performance.py --torch_python=PATH

It needs Linux, and two cores or more.
"""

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
_VARIANTS = common.sized(list(VARIANTS), tiny=list(VARIANTS)[:1])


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
    names = {name: NAMES[name] for name in ("yardstick", "fused", "jax")}
    names |= {stage: f"Variant of `{stage}`" for stage in _VARIANTS} | {"torch": NAMES["torch"]}
    rows = []
    for label, size in SIZES.items():
        timings = race(size, 7, list(names))
        for name, t in timings.items():
            speeds = f"{t.ms:.2f}", f"{timings['yardstick'].ms / t.ms:.2f}x", f"{t.system:.0%}"
            temporary = f"{t.temporary_mb:.1f}" if t.temporary_mb else ""
            rows.append([label, names[name], *speeds, f"{t.peak_mb:.0f}", temporary])
    return common.table(["Size", "Code", "ms", "Speed", "In the OS", "Peak MB", "XLA's MB"], rows)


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
