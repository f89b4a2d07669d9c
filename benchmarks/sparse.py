"""Measures SAM and the SDNC, and writes docs/results/sparse.md and its figures. Linux only.

    python benchmarks/sparse.py --data=tasks_1-20_v1-2.tar.gz --torch_python=PATH

Runs and measurements are kept in --folder, so the command goes on from where it was stopped.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from absl import app, flags
from sections import sparse_index, sparse_learning, sparse_speed
from support import common, made_up

_FOLDER = common.folder_flag("sparse")
_DATA = flags.DEFINE_string("data", None, "The bAbI archive.")
_TORCH = flags.DEFINE_string("torch_python", None, "A Python that has pytorch-dnc and FLANN.")


def _torch() -> str | None:
    return _TORCH.value if common.TINY else common.required(_TORCH)


def _babi(folder: Path) -> str:
    return str(made_up.babi(folder)) if common.TINY else common.required(_DATA)


_MEASUREMENTS: dict[str, Callable[[Path], Any]] = {
    "sweep": lambda _: sparse_speed.sweep(),
    "rivals": lambda _: sparse_speed.rivals(_torch()),
    "million": lambda _: sparse_speed.million(),
    "indexes": lambda _: sparse_index.measure(sparse_speed.MILLION, sparse_speed.exact_step_ms),
    "sam": lambda folder: sparse_learning.seeds("sam", folder, _babi(folder)),
    "sdnc": lambda folder: sparse_learning.seeds("sdnc", folder, _babi(folder)),
    "long": lambda _: sparse_learning.long_recall(),
    "thousand": lambda _: sparse_learning.single_queries(),
}
_ONLY = common.only_flag(_MEASUREMENTS)


def _measured(name: str) -> Any:
    folder = Path(_FOLDER.value)
    return common.cached(folder / f"{name}.json", lambda: _MEASUREMENTS[name](folder))


def main(_: Sequence[str]) -> None:
    """Measures what is missing, and fills in the page's template."""
    found = {name: _measured(name) for name in _ONLY.value or _MEASUREMENTS}
    if _ONLY.value:
        return
    common.write_figure("sparse_slots", sparse_speed.figure(found["sweep"]), dpi=130)
    common.write_figure("sparse_recall", sparse_learning.figure(found["long"]), dpi=130)
    common.write_page(
        "sparse",
        sweep=sparse_speed.sweep_table(found["sweep"]),
        rivals=sparse_speed.rivals_table(found["rivals"]),
        million=sparse_speed.million_table(found["million"]),
        indexes=sparse_index.table(found["indexes"]),
        seeds=sparse_learning.seeds_table(found["sam"] + found["sdnc"]),
        thousand=found["thousand"],
        long=sparse_learning.long_table(found["long"]),
    )


if __name__ == "__main__":
    app.run(main)
