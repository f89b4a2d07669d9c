"""The time and the memory of the sparse models' gradients, beside the dense ones' and PyPI's."""

import dataclasses
import sys
from collections.abc import Iterable
from typing import Any

import jax
from matplotlib.figure import Figure
from support import common, contenders, stopwatch, yardstick

import dnc

# The paper's controller, heads and words.
SIZE = yardstick.Size(
    batch=1,
    time=common.sized(200, tiny=4),
    inputs=8,
    outputs=8,
    hidden=100,
    slots=2048,
    word=32,
    reads=4,
)
MILLION = SIZE._replace(slots=common.sized(2**20, tiny=64), time=common.sized(1000, tiny=10))
_SLOTS = common.sized([2**power for power in (6, 7, 8, 9, 10, 12, 14, 16, 18, 20)], tiny=[1024])
_MOST_DENSE_SLOTS = {"dnc": 2**12, "ntm": 2**14}
_LABELS = {
    "ntm": "NTM",
    "sam": "SAM, empty",
    "sam full": "SAM, full",
    "dnc": "DNC",
    "sdnc": "SDNC, empty",
    "sdnc full": "SDNC, full",
}
_DENSE_TWINS = {"sam": "ntm", "sdnc": "dnc"}
Timings = dict[str, dict[str, float]]


def _race(size: yardstick.Size, names: Iterable[str], turns: int, torch: str = "") -> Timings:
    pythons = {name: torch if name.startswith("torch") else sys.executable for name in names}
    print("Timing", *pythons, "at", size, flush=True)
    timings = stopwatch.race(pythons, size._asdict(), common.sized(turns, tiny=0))
    return {name: dataclasses.asdict(timing) for name, timing in timings.items()}


def sweep() -> dict[str, Timings]:
    """Returns the timings for each number of slots."""
    found = {}
    for slots in _SLOTS:
        names = [name for name in _LABELS if slots <= _MOST_DENSE_SLOTS.get(name, slots)]
        found[str(slots)] = _race(SIZE._replace(slots=slots), names, 5 if slots <= 1024 else 2)
    return found


def rivals(torch: str | None) -> Timings:
    """Returns the timings at 2,048 slots, with pytorch-dnc's if there is a Python that has it."""
    if not torch:
        common.skipped("pytorch-dnc, as no --torch_python is given.")
    theirs = ["torch sam", "torch sdnc"] if torch else []
    ours = ["sam", "sdnc", "sam full", "sdnc full", "sam jax", "sdnc jax"]
    return _race(SIZE, ["dnc", *theirs, *common.sized(ours, tiny=["sam jax"])], 3, torch or "")


def million() -> Timings:
    """Returns the timings of 1,000 steps with 2^20 slots, one process at a time."""
    names = ["sam", "sdnc", "sam full", "sdnc full", "sdnc jax", "sdnc full jax"]
    return {name: _race(MILLION, [name], 0)[name] for name in common.sized(names, tiny=["sdnc"])}


def exact_step_ms() -> float:
    """Returns a step of SAM's gradient with 2^20 full slots, without the copying of its state."""
    few, many = (_race(MILLION._replace(time=time), ["sam full"], 3) for time in (10, 110))
    return (many["sam full"]["ms"] - few["sam full"]["ms"]) / 100


def _megabytes(name: str, slots: int, timing: dict[str, float]) -> float:
    """Returns what a call takes, with any state that it is given."""
    kind = getattr(dnc, f"{name.split()[0].upper()}Config")
    config = contenders.config_of(SIZE._replace(slots=slots), kind)
    shapes = jax.eval_shape(lambda: dnc.initial_state(config, dnc.init(config, jax.random.key(0))))
    state = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
    return max(timing["peak_mb"], timing["temporary_mb"]) + ("full" in name) * state / 1e6


def _wins_from(found: dict[str, Timings], name: str) -> int | None:
    """Returns the fewest slots from which a sparse model always beats its dense twin, if any."""
    if not (twin := _DENSE_TWINS.get(name.split()[0])):
        return None
    lost = [int(n) for n, t in found.items() if twin in t and t[twin]["ms"] <= t[name]["ms"]]
    return min((slots for slots in map(int, found) if slots > max(lost, default=0)), default=None)


def sweep_table(found: dict[str, Timings]) -> str:
    """Returns the table of time and memory against slots."""

    def cell(name: str, slots: str) -> str:
        if not (timing := found[slots].get(name)):
            return ""
        return f"{timing['ms']:,.1f} ms, {_megabytes(name, int(slots), timing):,.0f} MB"

    rows = [[f"{int(slots):,}", *(cell(name, slots) for name in _LABELS)] for slots in found]
    wins = (f"{slots:,} slots" if (slots := _wins_from(found, n)) else "" for n in _LABELS)
    return common.table(["Slots", *_LABELS.values()], [*rows, ["Faster than dense from", *wins]])


def figure(found: dict[str, Timings]) -> Figure:
    """Draws time and memory against slots, with a ring where each sparse model starts to win."""
    drawing = Figure(figsize=(8, 3.7), layout="constrained")
    time, memory = drawing.subplots(1, 2)
    for name, label in _LABELS.items():
        timings = {int(slots): each[name] for slots, each in found.items() if name in each}
        is_dense = name in _MOST_DENSE_SLOTS
        style: dict[str, Any] = dict(
            color="#D55E00" if "dnc" in name else "#0072B2",
            linestyle=":" if is_dense else "--" if "full" in name else "-",
            marker="s" if is_dense else ".",
            markersize=4,
        )
        time.plot(list(timings), [t["ms"] for t in timings.values()], label=label, **style)
        memory.plot(list(timings), [_megabytes(name, *each) for each in timings.items()], **style)
        if wins := _wins_from(found, name):
            time.scatter(wins, timings[wins]["ms"], 90, "none", edgecolors=style["color"])
    time.scatter([], [], 90, "none", edgecolors="black", label="faster than dense from here")
    for axes, title in (time, "Milliseconds for a gradient"), (memory, "Megabytes"):
        axes.set_xscale("log", base=2)
        axes.set(yscale="log", xlabel="Slots")
        axes.set_title(title, loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    drawing.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return drawing


def _described(name: str) -> list[str]:
    words = name.split()
    model = next(word for word in words if word in contenders.MODELS).upper()
    code = (
        "pytorch-dnc, forward only"
        if "torch" in words
        else "JAX path"
        if "jax" in words
        else "Kernel"
    )
    return [model, code, "full" if "full" in words else "empty"]


def rivals_table(found: Timings) -> str:
    """Returns the table of the contenders at 2,048 slots."""
    rows = []
    for name, timing in found.items():
        rival, ms = found.get(f"torch {name.split()[0]}"), timing["ms"]
        ratios = f"{found['dnc']['ms'] / ms:,.1f}x", f"{rival['ms'] / ms:,.1f}x" if rival else ""
        rows.append([*_described(name), f"{ms:,.1f}", *ratios])
    header = "Model", "Code", "Memory", "ms", "Speed against the DNC", "Against pytorch-dnc"
    return common.table(header, rows)


def million_table(found: Timings) -> str:
    """Returns the table of the long gradients."""
    rows = (
        [*_described(name), f"{timing['ms'] / 1e3:,.2f}", f"{timing['process_mb']:,.0f}"]
        for name, timing in found.items()
    )
    return common.table(["Model", "Code", "Memory", "Seconds", "Whole process, MB"], rows)
