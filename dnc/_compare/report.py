"""The files in which a comparison reports: a table, a spreadsheet and a figure."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from dnc._compare.plan import Pairing
from dnc._evaluation.comparison import Comparison
from dnc._util import checks
from dnc._util.checks import SettingError
from dnc.tasks._capabilities import input_files

_TABLE, _CSV, _FIGURE = "table.md", "results.csv", "lengths.png"
_FIRST_BYTES = {_TABLE: b"| Task ", _CSV: b"task,model,seed,", _FIGURE: b"\x89PNG"}


def contents(comparison: Comparison, with_figure: bool) -> dict[str, bytes]:
    """Returns the bytes of each file, by its name."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(comparison.rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(comparison.rows)
    files = {_TABLE: f"{comparison}\n".encode(), _CSV: text.getvalue().encode()}
    if with_figure:
        from dnc import plot

        figure = io.BytesIO()
        plot.comparison(comparison).savefig(figure, format="png", dpi=150)
        files[_FIGURE] = figure.getvalue()
    return files


def _begins_like_ours(file: Path) -> bool:
    start = _FIRST_BYTES[file.name]
    with file.open("rb") as opened:
        return opened.read(len(start)) == start


def refuse_to_overwrite(root: Path, pairings: Sequence[Pairing]) -> None:
    """Refuses to write over a task's data, or over any file that no comparison wrote."""
    outputs = [root / name for name in _FIRST_BYTES if (root / name).is_file()]
    ours = list(filter(_begins_like_ours, outputs))
    # Every PNG begins alike, so one counts as ours only beside our table or spreadsheet.
    taken = [file for file in outputs if file not in ours or ours == [root / _FIGURE]]
    inputs = [file for each in pairings for file in input_files(each.task.task) if file.is_file()]
    taken += [file for file in outputs if any(map(file.samefile, inputs))]
    for pairing in pairings:
        if pairing.task_name.lower() in _FIRST_BYTES:
            raise SettingError(f"@tasks has the label {pairing.task_name}, which names an output.")
        runs = (root / pairing.task_name / pairing.model_name).resolve()
        taken += [file for file in inputs if runs in file.resolve().parents]
    if taken:
        raise SettingError(
            f"{checks.literal(taken[0])} is an input or a file of your own, and the comparison "
            "writes there. Move it, or choose another @folder."
        )
