"""What gpu.py has found so far, as its page."""

import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from support import common
from support.sizes import COPY, SIZES

BATCHES = common.sized([1, 16, 256, 2048], tiny=[2])
_TITLES = {
    "kernel": "CUDA kernel",
    "jax": "JAX path",
    "graphs": "JAX path, loops in graphs",
    "yardstick": "Yardstick",
    "cpu": "CPU kernel, one core",
}
# Models on both sides of where the kernel stops paying. Their other sizes are the copy size's.
OTHERS = common.sized(
    {
        f"{model.upper()}, {value:,} {what}": (model, COPY._replace(**{field: value}))
        for model, field, what, values in [
            ("lstm", "hidden", "units", (128, 256, 512)),
            ("ntm", "hidden", "units", (128, 256, 512)),
            ("dnc", "hidden", "units", (256, 512, 1024)),
            ("dnc", "slots", "slots", (512, 1024)),
        ]
        for value in values
    },
    tiny={"LSTM": ("lstm", COPY)},
)
_OTHER_BATCHES = common.sized([16, 256], tiny=[2])


class Cell(NamedTuple):
    """A gradient to time."""

    size: str
    batch: int
    contender: str


CELLS = [
    *itertools.starmap(Cell, itertools.product(SIZES, BATCHES, _TITLES)),
    *itertools.starmap(Cell, itertools.product(OTHERS, _OTHER_BATCHES, ["kernel", "jax"])),
]
# Each is a value of `kernel`, and a number of seeds.
TRAININGS = common.sized([("fused", 2), ("fused", 32), ("jax", 32)], tiny=[("fused", 2)])


class Parity(NamedTuple):
    """The largest differences from the CPU, and whether a second call gave the same bits."""

    outputs: float
    gradients: float
    repeats: bool
    passes: bool


class Training(NamedTuple):
    """The seeds that were solved, and the seconds without and with the start and compiling."""

    solved: int
    seconds: float
    seconds_in_all: float
    passes: bool


def _is_out_of_memory(reason: str) -> bool:
    return "RESOURCE_EXHAUSTED" in reason or " is free" in reason


def _cells(found: Any, count: int, show: Callable[[Any], list[str]]) -> list[str]:
    """Shows a measurement, which may be missing, or may be the reason for having none."""
    if found is None:
        return [""] * count
    if isinstance(found, str):
        return ["out of memory" if _is_out_of_memory(found) else "did not run"] * count
    return show(found)


def _table(header: list[str], rows: Iterable[list[str]], labels: int) -> str:
    measured = [row for row in rows if any(row[labels:])]
    return common.table(header, measured) if measured else "Not measured."


@dataclasses.dataclass
class Findings:
    """The measurements, by what was measured.

    Attributes:
        device: The machine.
        models: The names of those whose parity is to be checked.
        writes: Whether each new measurement rewrites the page.
    """

    device: str
    models: list[str]
    writes: bool
    parity: dict[str, Parity | str] = dataclasses.field(default_factory=dict)
    seconds: dict[Cell, float | str] = dataclasses.field(default_factory=dict)
    trainings: dict[tuple[str, int], Training | str] = dataclasses.field(default_factory=dict)
    lock: Any = dataclasses.field(default_factory=threading.Lock)

    def add(self, measurements: dict[Any, Any], key: Any, value: Any) -> None:
        """Records a measurement in one of the dictionaries."""
        with self.lock:
            measurements[key] = value
            if self.writes:
                common.save_page("gpu", self.page())

    def failures(self) -> list[str]:
        """Returns the names of the checks that failed."""
        checks: dict[str, Any] = {f"parity of {name}": each for name, each in self.parity.items()}
        checks |= {f"{n} seeds with kernel={k}": each for (k, n), each in self.trainings.items()}
        for (size, batch, name), each in self.seconds.items():
            if name == "kernel" and isinstance(each, str) and not _is_out_of_memory(each):
                checks[f"{size} at batch {batch} ({name})"] = each
        return [name for name, each in checks.items() if isinstance(each, str) or not each.passes]

    def page(self) -> str:
        """Returns the page as it now stands."""
        failed = f" **These checks failed: {'; '.join(self.failures())}.**" * bool(self.failures())
        return common.page(
            "gpu",
            device=f"{self.device}.{failed}",
            parity=self._parity(),
            speed=self._speed(),
            others=self._times(OTHERS, ["kernel", "jax"], {"Over the JAX path": ["jax"]}),
            seeds=self._trainings(),
        )

    def _parity(self) -> str:
        def show(found: Parity) -> list[str]:
            return [
                f"{found.outputs:.0e}",
                f"{found.gradients:.0e}",
                "yes" if found.repeats else "no",
            ]

        rows = ([name, *_cells(self.parity.get(name), 3, show)] for name in self.models)
        return _table(["Model", "Outputs", "Gradients", "Same bits twice"], rows, 1)

    def _times(self, sizes: Iterable[str], names: list[str], rivals: dict[str, list[str]]) -> str:
        """Each of the rivals adds a column, for the fastest of its contenders."""
        rows = []
        for size, batch in itertools.product(sizes, BATCHES):
            found = {name: self.seconds.get(Cell(size, batch, name)) for name in names}
            times = {name: each for name, each in found.items() if isinstance(each, float)}
            row = [size, f"{batch:,}"]
            for each in found.values():
                row += _cells(each, 1, lambda seconds: [f"{1000 * seconds:,.2f}"])
            for rival in rivals.values():
                best = min((times[name] for name in rival if name in times), default=0)
                row.append(f"{best / times['kernel']:.1f}x" if best and "kernel" in times else "")
            rows.append(row)
        return _table(["Size", "Batch", *map(_TITLES.__getitem__, names), *rivals], rows, 2)

    def _speed(self) -> str:
        rivals = {"Over the JAX path": ["jax", "graphs"], "Over the yardstick": ["yardstick"]}
        return self._times(SIZES, list(_TITLES), rivals | {"Over a core": ["cpu"]})

    def _trainings(self) -> str:
        def show(found: Training) -> list[str]:
            return [str(found.solved), f"{found.seconds:.1f}", f"{found.seconds_in_all:.1f}"]

        rows = (
            [f"`{kernel}`", str(seeds), *_cells(self.trainings.get((kernel, seeds)), 3, show)]
            for kernel, seeds in TRAININGS
        )
        return _table(["`kernel`", "Seeds", "Solved", "Seconds of training", "In all"], rows, 2)
