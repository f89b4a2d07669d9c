"""The results of `dnc.compare`, summarised over seeds for its table and for `dnc.plot`."""

import collections
import dataclasses
import math
import re
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from dnc._checkpoints.log import Row
from dnc._util import checks

LOWER_IS_BETTER = "mse", "loss"
_HEADER = (
    *("Task", "Model", "Score", "Trained to"),
    *("Task's lengths", "Longer: median", "Longer: best seed"),
    *("Rate", "Parameters", "Slots", "State", "State at the longest", "CPU seconds"),
)
_NO_SCORE = "no score"  # of a task on which every run diverged
# What Markdown reads as markup, which an underscore within a word is not.
_MARKUP = re.compile(r"[\\`*~\[\]<>|&$]|(?<![^\W_])_|_(?![^\W_])")


class Summary(NamedTuple):
    """One model on one task, over its seeds.

    Attributes:
        lengths: The shortest and the longest length of each band, from the task's own.
        values: For each seed, its score in each band. A run that diverged has the worst possible.
        trained_lengths: The longest length that each seed reached in training, if that is known.
        first, last: The first seed's rows for the first band and for the last.
    """

    metric: str
    lengths: list[tuple[int, int]]
    values: list[list[float]]
    diverged: int
    trained_lengths: list[int]
    cpu_seconds: float
    first: Row
    last: Row

    def trained(self) -> list[float]:
        """Returns each seed's score on the task's own lengths."""
        return [values[0] for values in self.values]

    def longer(self) -> list[float]:
        """Returns each seed's mean score over all longer lengths, if there are any."""
        widths = [longest - shortest + 1 for shortest, longest in self.lengths[1:]]
        return [statistics.fmean(values[1:], widths) for values in self.values if widths]

    def best(self, values: Iterable[float]) -> float:
        """Returns the best of some scores."""
        return min(values) if self.metric in LOWER_IS_BETTER else max(values)

    def shown(self, value: float) -> str:
        """Formats a score for the table: an accuracy as a percentage."""
        if self.metric == _NO_SCORE:
            return "-"
        return f"{value:.4g}" if self.metric in LOWER_IS_BETTER else f"{100 * value:.1f}"


def _grouped(rows: Iterable[Row], name: str) -> dict[Any, list[Row]]:
    groups = collections.defaultdict(list)
    for row in rows:
        groups[row[name]].append(row)
    return groups


def _summary(rows: Sequence[Row], metric: str) -> Summary:
    seeds = list(_grouped(rows, "seed").values())
    worst = math.inf if metric in LOWER_IS_BETTER else math.nan if metric == _NO_SCORE else 0.0
    return Summary(
        metric=metric,
        lengths=[(row["min_length"], row["max_length"]) for row in seeds[0]],
        values=[[worst if math.isnan(r["value"]) else r["value"] for r in seed] for seed in seeds],
        diverged=sum(seed[0]["metric"] is None for seed in seeds),
        trained_lengths=[seed[0]["trained_length"] for seed in seeds if seed[0]["trained_length"]],
        cpu_seconds=statistics.median(seed[0]["cpu_seconds"] for seed in seeds),
        first=seeds[0][0],
        last=seeds[0][-1],
    )


def summaries(rows: Iterable[Row]) -> dict[str, dict[str, Summary]]:
    """Returns a summary for each task and model."""
    found = {}
    for task, of_task in _grouped(rows, "task").items():
        metric = next((row["metric"] for row in of_task if row["metric"]), _NO_SCORE)
        by_model = _grouped(of_task, "model").items()
        found[task] = {model: _summary(of_model, metric) for model, of_model in by_model}
    return found


def _escaped(name: str) -> str:
    """Returns a user's name as Markdown that shows it as it is, within one cell."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(checks.printable(str(name)).split()))


def _cells(task: str, model: str, summary: Summary) -> list[str]:
    trained, longer, shown = summary.trained(), summary.longer(), summary.shown
    task, model = _escaped(task), _escaped(model)
    return [
        task,
        f"{model} ({summary.diverged} diverged)" if summary.diverged else model,
        f"{summary.metric}, on {summary.first['split']}",
        " ".join(map(str, summary.trained_lengths)),
        f"{shown(statistics.median(trained))} (best {shown(summary.best(trained))})",
        shown(statistics.median(longer)) if longer else "",
        shown(summary.best(longer)) if longer else "",
        f"{summary.first['learning_rate']:g}",
        f"{summary.first['parameters']:,}",
        str(summary.first["slots"] or ""),
        f"{summary.first['state_size']:,}",
        f"{summary.last['state_size']:,}",
        f"{summary.cpu_seconds:.0f}",
    ]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `dnc.compare` found. Printed, it is a Markdown table.

    Attributes:
        rows: The rows of results.csv: one for each task, model, seed and band of lengths.
    """

    rows: list[Row] = dataclasses.field(repr=False)

    def __str__(self) -> str:
        lines: list[Sequence[str]] = [_HEADER]
        for task, by_model in summaries(self.rows).items():
            lines += [_cells(task, model, summary) for model, summary in by_model.items()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        table = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
        return f"{table}\n\nEach score is of a run's last checkpoint."

    def _repr_markdown_(self) -> str:
        return str(self)
