"""Measures SAM and the SDNC, and writes docs/results/sparse.md and its figures. Linux only.

    python benchmarks/sparse.py --data=tasks_1-20_v1-2.tar.gz --torch_python=PATH

Runs and measurements are kept in --folder, so the command goes on from where it was stopped.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import common
import sparse_index
import sparse_learning
import sparse_speed
from absl import app, flags

_FOLDER = flags.DEFINE_string("folder", "runs/sparse", "Where runs and measurements are kept.")
_DATA = flags.DEFINE_string("data", None, "The bAbI archive.")
_TORCH = flags.DEFINE_string("torch_python", None, "A Python that has pytorch-dnc and FLANN.")
_ONLY = flags.DEFINE_list("only", [], "Take just these measurements, and write no page.")
_DOCS = common.ROOT / "docs"


def _needed(flag: flags.FlagHolder[Any]) -> Any:
    if not flag.value:
        raise app.UsageError(f"--{flag.name} is needed.")
    return flag.value


_MEASUREMENTS: dict[str, Callable[[Path], Any]] = {
    "sweep": lambda _: sparse_speed.sweep(),
    "rivals": lambda _: sparse_speed.rivals(_needed(_TORCH)),
    "million": lambda _: sparse_speed.million(),
    "indexes": lambda _: sparse_index.measure(sparse_speed.MILLION, sparse_speed.exact_step_ms),
    "sam": lambda folder: sparse_learning.seeds("sam", folder, _needed(_DATA)),
    "sdnc": lambda folder: sparse_learning.seeds("sdnc", folder, _needed(_DATA)),
    "long": sparse_learning.long_recall,
    "thousand": sparse_learning.single_queries,
}


def _measured(name: str) -> Any:
    folder = Path(_FOLDER.value)
    folder.mkdir(parents=True, exist_ok=True)
    return common.kept(folder / f"{name}.json", lambda: _MEASUREMENTS[name](folder))


def main(_: Sequence[str]) -> None:
    """Measures what is missing, and fills in the page's template."""
    if unknown := set(_ONLY.value) - _MEASUREMENTS.keys():
        raise app.UsageError(f"--only has {min(unknown)}; choose from {', '.join(_MEASUREMENTS)}.")
    found = {name: _measured(name) for name in _ONLY.value or _MEASUREMENTS}
    if _ONLY.value:
        return
    sparse_speed.figure(found["sweep"]).savefig(_DOCS / "figures" / "sparse_slots.png", dpi=130)
    sparse_learning.figure(found["long"]).savefig(_DOCS / "figures" / "sparse_recall.png", dpi=130)
    template = (Path(__file__).parent / "templates/sparse.md.in").read_text("utf-8")
    page = template.format(
        machine=common.machine(),
        sweep=sparse_speed.sweep_table(found["sweep"]),
        rivals=sparse_speed.rivals_table(found["rivals"]),
        million=sparse_speed.million_table(found["million"]),
        indexes=sparse_index.table(found["indexes"]),
        seeds=sparse_learning.seeds_table(found["sam"] + found["sdnc"]),
        thousand=found["thousand"],
        long=sparse_learning.long_table(found["long"]),
    )
    (_DOCS / "results/sparse.md").write_text(page, "utf-8")
    print(page)


if __name__ == "__main__":
    app.run(main)
