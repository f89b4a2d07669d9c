"""Several models on several tasks."""

import dataclasses
import itertools
import math
import statistics
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dnc._results.comparison import Comparison, summaries, verdict
from dnc._results.summary import Summary
from dnc._results.uncertainty import Estimate
from dnc._util.checks import UserError
from dnc.plot import _panels

_MAX_COLUMNS = 4
_SHADED = "lengths in training"
_CHANCE: dict[str, Any] = dict(color="0.45", ls=":", marker="_", label="chance", zorder=1)
_Styles = dict[str, dict[str, str]]  # a colour and a marker for each model


def _curve(
    axes: Axes, x: Sequence[float], estimates: Sequence[Estimate], model: str, styles: _Styles
) -> None:
    mean, low, high = np.transpose(estimates)
    (line,) = axes.plot(x, mean, markersize=3.5, **styles[model])  # type: ignore[arg-type]
    _panels.label_line(line, model)
    axes.vlines(x, low, high, color=line.get_color(), alpha=0.5, lw=1)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.1, lw=0)


def _chance(axes: Axes, x: Sequence[float], levels: Sequence[float | None]) -> None:
    if np.isfinite(known := np.array(levels, float)).any():
        axes.plot(x, known, **_CHANCE)


def _by_length(axes: Axes, by_model: dict[str, Summary], styles: _Styles) -> None:
    common = next(iter(by_model.values()))  # all have the same lengths and metric
    if common.last["max_length"] is None:
        for place, (model, each) in enumerate(by_model.items()):
            _curve(axes, [place], [each.estimate(each.trained())], model, styles)
        _chance(axes, [-0.5, len(by_model) - 0.5], [common.chance()] * 2)
        axes.set(xticks=[], xmargin=0.2)
        return
    bands = common.seeds[0]
    middles = [statistics.fmean([row["min_length"], row["max_length"]]) for row in bands]
    for model, each in by_model.items():
        estimates = [each.estimate(each.in_band(band)) for band in range(len(bands))]
        _curve(axes, middles, estimates, model, styles)
    _chance(axes, middles, [row.get("chance") for row in bands])
    axes.axvspan(0, common.first["max_length"], color="0.92", zorder=0, label=_SHADED)
    axes.set(xlim=(0, common.last["max_length"] * 1.02), xlabel="Length")


def _by_value(axes: Axes, at: dict[Any, dict[str, Summary]], name: str, styles: _Styles) -> None:
    """Draws the models at each value of a setting. A model that lacks it is at every value."""
    levels = {}
    for model in dict.fromkeys(itertools.chain(*at.values())):
        found = {x: each[model] for x, each in enumerate(at.values()) if model in each}
        estimates = [each.estimate(each.judged()) for each in found.values()]
        _curve(axes, list(found), estimates, model, styles)
        levels |= {x: each.chance() for x, each in found.items()}
    _chance(axes, list(levels), list(levels.values()))
    _panels.ticks(axes.xaxis, list(map(str, at)))
    _panels.verbatim(axes.set_xlabel(""), name)
    axes.set_xmargin(0.1)


def _findings(by_model: dict[str, Summary], solved_at: float) -> str:
    """Returns each model's share of solved seeds, and which models cannot be told apart."""
    counts = {model: each.solved(solved_at) for model, each in by_model.items()}
    shares = [f"{m} {n}/{len(by_model[m].seeds)}" for m, n in counts.items() if n is not None]
    solved = f"Solved: {'; '.join(shares)}. " if shares else ""
    return solved + (f"Verdict: {verdict(by_model)}." if len(by_model) > 1 else "")


def _caption(axes: Axes, findings: Sequence[str]) -> None:
    """Writes beneath a panel, as much as fits."""
    lines = [line for finding in findings for line in textwrap.wrap(finding, 58)]
    if len(lines) > 8:
        lines[7:] = ["... The table has the rest."]
    place: dict[str, Any] = dict(xycoords="axes fraction", textcoords="offset points", va="top")
    for number, line in enumerate(lines):
        text = axes.annotate("", (0, 0), (0, -38 - 8 * number), fontsize=6.5, **place)
        _panels.verbatim(text, line)


def _grid(count: int) -> tuple[Figure, list[Axes]]:
    """Returns a new figure of so many panels, each with a horizontal axis of its own."""
    columns = min(count, _MAX_COLUMNS)
    rows = math.ceil(count / columns)
    figure = _panels.NotebookFigure(
        figsize=(max(5, 3.4 * columns), 0.8 + 3 * rows), layout="constrained"
    )
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _by_task(compared: Comparison, name: str | None) -> dict[str, dict[Any, dict[str, Summary]]]:
    """Returns summaries by task, by the value of a swept setting if one is named, and by model."""
    if name is None:
        return {task: {None: by_model} for task, by_model in summaries(compared).items()}
    if name not in compared.swept:
        swept = ", ".join(compared.swept) or "nothing"
        raise UserError(f"against={name!r} was not swept; this comparison swept {swept}.")
    column, found = compared.swept[name], {}  # type: ignore[var-annotated]
    for value in dict.fromkeys(row[column] for row in compared.rows if row[column] is not None):
        rows = [row for row in compared.rows if row[column] in (value, None)]
        for task, by_model in summaries(dataclasses.replace(compared, rows=rows), name).items():
            found.setdefault(task, {})[value] = by_model
    return found


def comparison(
    compared: Comparison, *, against: str | None = None, ax: _panels.Place = None
) -> Figure:
    """Draws each model's mean score with its 95% interval, and chance: a panel a task.

    The score is drawn against length, or `against` a swept setting, whose values are evenly spaced.
    A point stands at the middle of the lengths that it was scored on. Beneath each panel are the
    shares of seeds that solved the task, and the models that cannot be told apart.
    """
    if not isinstance(compared, Comparison):
        raise UserError("plot.comparison needs what dnc.compare returns.")
    tasks = _by_task(compared, against)
    figure, panels = _grid(len(tasks)) if ax is None else _panels.make(ax, [2], columns=len(tasks))
    entries: dict[object, Artist] = {}
    for axes, (task, at) in zip(panels, tasks.items(), strict=True):
        models = {model: each for by_model in at.values() for model, each in by_model.items()}
        looks = zip(models, _panels.for_lines(axes), itertools.cycle("os^DvP"), strict=False)
        styles = {model: dict(color=colour, marker=marker) for model, colour, marker in looks}
        common = next(iter(models.values()))
        title = task if common.last["split"] == "test" else f"{task}, on {common.last['split']}"
        if against is None:
            _by_length(axes, models, styles)
        else:
            _by_value(axes, at, against, styles)
            title += ", longer than in training" if common.longer() else ""
        _panels.title(axes, title)
        if not common.is_share:
            _panels.verbatim(axes.set_ylabel(""), common.metric)
        else:
            axes.set_ylim(-0.03, 1.03)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        found = {value: _findings(by_model, compared.solved_at) for value, by_model in at.items()}
        _caption(
            axes, [f"At {x}: {text}" if against else text for x, text in found.items() if text]
        )
        entries |= {handle.get_label(): handle for handle in _panels.legend_entries(axes)}
    if ax is None:
        across = 7 if len(panels) > 2 else 2
        _panels.legend(figure, entries.values(), loc="outside lower center", ncols=across)
    else:
        _panels.legend(panels[0], entries.values(), fontsize=9)
    return figure
