"""Scores against the cost of training, and against length."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from dnc._checkpoints import checkpoint, files
from dnc._checkpoints.log import Row
from dnc._checkpoints.run import Run
from dnc._util import checks
from dnc._util.checks import UserError
from dnc.plot import _panels

_RunOrFolder = Run | str | os.PathLike[str]
_LOG_AXIS_RATIO = 200  # of the longest length to the shortest


def _logs(group: _RunOrFolder | Sequence[_RunOrFolder]) -> list[list[Row]]:
    """Returns each run's rows. No model is built, so a user's class need not be defined."""
    if isinstance(group, Run):
        return [group.metrics]
    if not isinstance(group, str | os.PathLike):
        return [rows for member in group for rows in _logs(member)]
    folder = checks.path(group)
    found = [*folder.glob(checkpoint.FILE)] or sorted(folder.glob(f"seed_*/{checkpoint.FILE}"))
    return [files.read(each).metrics() for each in found or [folder]]


def _curve(label: str, rows: list[Row], x: str, y: str) -> np.ndarray:
    """Returns the x and y values of the rows that have both, as [2, points]."""
    points = [(row[x], row[y]) for row in rows if None not in (row.get(x), row.get(y))]
    if not points:
        columns = ", ".join(rows[-1]) if rows else "no reports"
        raise UserError(f"{label} has no {y} against {x}; it has {columns}.")
    return np.transpose(points)


def _spread(curves: list[np.ndarray]) -> np.ndarray:
    """Returns four rows: a common axis, and the curves' median, least and most along it.

    A run that has ended keeps its last value. Dropping it would leave only the slow seeds.
    """
    xs = np.unique(np.concatenate([curve[0] for curve in curves]))
    values = [np.interp(xs, x, y, left=np.nan) for x, y in curves]
    return np.vstack([xs, np.nanquantile(values, [0.5, 0, 1], axis=0)])


def _draw_seeds(axes: Axes, curves: list[np.ndarray], median: bool, colour: str) -> Line2D:
    """Draws the runs of one label, and returns the first line for the legend."""
    if len(curves) > 1:
        xs, middle, least, most = _spread(curves)
        axes.fill_between(xs, least, most, color=colour, alpha=0.15, linewidth=0)
        curves = [np.stack([xs, middle])] if median else curves
    width, alpha = (1.2, None) if len(curves) == 1 else (0.8, 0.7)
    lines = [axes.plot(*curve, color=colour, linewidth=width, alpha=alpha) for curve in curves]
    return lines[0][0]


def _heading(column: str) -> str:
    """Returns "Bit accuracy" for bit_accuracy, and any name of another form as it is."""
    is_plain = re.fullmatch("[a-z]+(_[a-z]+)*", column)
    return column.replace("_", " ").capitalize() if is_plain else column


def learning_curves(
    runs: Mapping[str, _RunOrFolder | Sequence[_RunOrFolder]],
    y: str | Sequence[str] = "loss",
    x: str = "sequences",
    *,
    median: bool = False,
    held_out: bool = True,
    ax: _panels.Place = None,
) -> Figure:
    """Draws columns of the runs' metrics against another, with a band over each label's seeds.

    Args:
        runs: For each label, a run or its folder, or a list of them, or a folder of seeds. The band
            spans their least and greatest values. A run that has ended keeps its last one.
        y: A column of metrics.jsonl, or several, for a panel each. Losses get a logarithmic axis.
        x: "sequences", "seconds" or "step".
        median: Draw the median of each label's runs, in place of a line for each run.
        held_out: Beside the training "loss", draw the held-out loss as dots.
        ax: Where to draw.
    """
    if not isinstance(runs, Mapping) or not runs or not y:
        raise UserError('learning_curves needs a column and labelled runs, as in {"DNC": run}.')
    logs = {label: _logs(group) or [[]] for label, group in runs.items()}
    columns = [y] if isinstance(y, str) else list(y)
    curves = {
        (column, label): [_curve(label, rows, x, column) for rows in group]
        for column in columns
        for label, group in logs.items()
    }
    figure, panels = _panels.make(ax, [2.9 if len(columns) == 1 else 2] * len(columns), 5.5)
    for axes, column in zip(panels, columns, strict=True):
        dotted = False
        for label, colour in zip(logs, _panels.for_lines(axes), strict=False):
            _panels.label_line(_draw_seeds(axes, curves[column, label], median, colour), label)
            scored = [rows for rows in logs[label] if any(r.get("held_out_loss") for r in rows)]
            if held_out and column == "loss" and scored:
                dots = [_curve(label, rows, x, "held_out_loss") for rows in scored]
                xs, ys = _spread(dots)[:2] if median else np.concatenate(dots, 1)
                axes.scatter(xs, ys, s=7, color=colour, linewidths=0, zorder=3)
                dotted = True
        values = np.concatenate([curve[1] for label in logs for curve in curves[column, label]])
        logarithmic = ("loss" in column or column == "mse") and values.min() >= 0 < values.max()
        _panels.verbatim(axes.set_ylabel(""), _heading(column))
        axes.set_yscale("log" if logarithmic else "linear")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        handles = _panels.legend_entries(axes)
        if len(handles) == 1 or axes is not panels[0]:
            handles = []
        if dotted:
            handles.append(Line2D([], [], color="0.3", label="training", linewidth=1.2))
            handles.append(Line2D([], [], color="0.3", label="held out", marker=".", linestyle=""))
        if handles:
            _panels.legend(axes, handles, fontsize=9)
    for axes in panels:
        axes.autoscale(axis="x")
        axes.set_xlim(left=0)
    _panels.verbatim(panels[-1].set_xlabel(""), _heading(x))
    return figure


def accuracy_by_length(
    sweeps: Mapping[str, Mapping[int, Mapping[str, float]]],
    trained_length: int | None = None,
    *,
    ax: _panels.Place = None,
) -> Figure:
    """Draws accuracy against length, from `dnc.evaluate`'s scores by length for each label.

    It has two panels: bits or labels right, and whole sequences right. Lengths that differ by
    more than 200 times get a logarithmic axis.
    """
    scores = [each for sweep in sweeps.values() for each in sweep.values()]
    part = "bit_accuracy" if all("bit_accuracy" in each for each in scores) else "accuracy"
    if not scores or not all({part, "sequence_accuracy"} <= each.keys() for each in scores):
        raise UserError("accuracy_by_length needs the scores of a task of bits or of classes.")
    lengths = [length for sweep in sweeps.values() for length in sweep]
    figure, panels = _panels.make(ax, [2.4], columns=2)
    titles = {
        part: "Bits right" if part == "bit_accuracy" else "Labels right",
        "sequence_accuracy": "Whole sequences right",
    }
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        _panels.for_lines(axes)
        for (label, sweep), marker in zip(sweeps.items(), itertools.cycle("os^Dv"), strict=False):
            values = [each[name] for each in sweep.values()]
            (line,) = axes.plot(list(sweep), values, marker=marker, markersize=4, linewidth=1.2)
            _panels.label_line(line, label)
        if trained_length:
            axes.axvspan(0, trained_length, color="0.92", label="lengths trained on", zorder=0)
        chance = 0.5 if name == "bit_accuracy" else 0
        lowest = min(chance, *(each[name] for each in scores))
        axes.set(xlabel="Length", ylim=(lowest - 0.03, 1.03))
        if 0 < _LOG_AXIS_RATIO * min(lengths) < max(lengths):
            axes.set(xscale="log", xlim=(min(lengths) / 1.5, max(lengths) * 1.5))
        else:
            axes.set_xlim(0, None)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        _panels.title(axes, title)
    if ax is None:
        _panels.legend(figure, _panels.legend_entries(axes), loc="outside lower center", ncols=5)
    else:
        _panels.legend(axes, _panels.legend_entries(axes), fontsize=9)
    return figure
