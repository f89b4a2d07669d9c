"""Several models on several tasks."""

import itertools
import math
import statistics

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dnc._evaluation.comparison import LOWER_IS_BETTER, Comparison, Summary, summaries
from dnc._util.checks import UserError
from dnc.plot import _panels

_MAX_COLUMNS = 4
_SHADED = "lengths in training"


def _draw(axes: Axes, by_model: dict[str, Summary]) -> None:
    common = next(iter(by_model.values()))  # all have the same lengths and metric
    styles = zip(_panels.for_lines(axes), itertools.cycle("os^DvP"), strict=False)
    for place, (model, summary) in enumerate(by_model.items()):
        colour, marker = next(styles)
        values = np.array(summary.values)
        if summary.last["max_length"] is None:
            (points,) = axes.plot([place] * len(values), values, marker, color=colour)
            _panels.label_line(points, model)
            axes.set(xticks=[], xmargin=0.2)
            continue
        middles = list(map(statistics.fmean, summary.lengths))
        medians = np.median(values, 0)
        (line,) = axes.plot(middles, medians, color=colour, marker=marker, markersize=3.5)
        _panels.label_line(line, model)
        axes.fill_between(middles, values.min(0), values.max(0), color=colour, alpha=0.12, lw=0)
    if common.last["max_length"] is not None:
        axes.axvspan(0, common.first["max_length"], color="0.92", zorder=0, label=_SHADED)
        axes.set(xlim=(0, common.last["max_length"] * 1.02))
    if common.metric not in LOWER_IS_BETTER:
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        _panels.verbatim(axes.set_ylabel(""), common.metric)


def _grid(count: int) -> tuple[Figure, list[Axes]]:
    """Returns a new figure of so many panels, each with a horizontal axis of its own."""
    columns = min(count, _MAX_COLUMNS)
    rows = math.ceil(count / columns)
    figure = _panels.NotebookFigure(
        figsize=(max(5, 2.8 * columns), 1 + 2 * rows), layout="constrained"
    )
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def comparison(compared: Comparison, *, ax: _panels.Place = None) -> Figure:
    """Draws each model's median score against length, with a band over its seeds: a panel a task.

    A point stands at the middle of the lengths that it was scored on. A task without lengths gets
    a point for each seed.
    """
    if not isinstance(compared, Comparison):
        raise UserError("plot.comparison needs what dnc.compare returns.")
    tasks = summaries(compared.rows)
    figure, panels = _grid(len(tasks)) if ax is None else _panels.make(ax, [2], columns=len(tasks))
    entries: dict[object, Artist] = {}
    for axes, (task, by_model) in zip(panels, tasks.items(), strict=True):
        split = next(iter(by_model.values())).last["split"]
        _panels.title(axes, task if split == "test" else f"{task}, on {split}")
        _draw(axes, by_model)
        labels = {handle.get_label(): handle for handle in _panels.legend_entries(axes)}
        entries |= labels
        if _SHADED in labels and axes in panels[-_MAX_COLUMNS:]:
            axes.set_xlabel("Length")
    if ax is None:
        across = 7 if len(panels) > 2 else 3
        _panels.legend(figure, entries.values(), loc="outside lower center", ncols=across)
    else:
        _panels.legend(panels[0], entries.values(), fontsize=9)
    return figure
