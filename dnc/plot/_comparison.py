"""Several models on several tasks."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import ScaledTranslation

from dnc._results.comparison import Comparison, summaries
from dnc._results.summary import Summary, labelled
from dnc._results.uncertainty import Estimate
from dnc._util.checks import UserError
from dnc.plot import _panels

_MAX_COLUMNS, _MAX_LINES = 4, 28
_CHANCE: dict[str, Any] = dict(color="0.45", ls=":", marker="_", label="chance", zorder=1)
_KEY = "Solved seeds, and groups that cannot be told apart"
# A panel's lines. Each has a summary for each value of the swept setting, or one under None.
_Lines = dict[str, dict[Any, Summary]]
_Point = tuple[float, Estimate]


def _by_task(compared: Comparison, against: str | None) -> dict[str, _Lines]:
    """Returns each panel's lines. A model that lacks the setting has one summary, under None."""
    if against is not None and against not in compared.swept:
        swept = ", ".join(compared.swept) or "nothing"
        raise UserError(f"against={against!r} was not swept; this comparison swept {swept}.")
    found: dict[str, _Lines] = {}
    for each in (each for by_model in summaries(compared).values() for each in by_model.values()):
        of_model = {name: each.first[column] for name, column in compared.swept.items()}
        value = of_model.pop(against) if against else None
        of_task = {name: of_model.pop(name) for name in compared.of_tasks if name != against}
        lines = found.setdefault(labelled(each.first["task"], of_task), {})
        lines.setdefault(labelled(each.first["model"], of_model), {})[value] = each
    return found


def _in_order(at: dict[Any, Summary]) -> dict[Any, Summary]:
    return at if isinstance(next(iter(at)), str) else {value: at[value] for value in sorted(at)}


def _label(model: str, at: dict[Any, Summary], solved_at: float) -> str:
    """Returns a line's name, with the solved seeds and the group of each of its points."""

    def findings(each: Summary) -> str:
        solved = each.solved(solved_at)
        share = "" if solved is None else f"{solved}/{len(each.seeds)}"
        return f"{share} {''.join(each.group)}{each.mishaps}".strip()

    found = list(map(findings, _in_order(at).values()))
    return f"{model}:  {',  '.join(found)}" if any(found) else model


def _chance(axes: Axes, x: Sequence[float], levels: Sequence[float | None]) -> None:
    if np.isfinite(known := np.array(levels, float)).any():
        axes.plot(x, known, **_CHANCE)


def _by_length(axes: Axes, models: list[Summary]) -> list[list[_Point]]:
    """Sets up a panel, and returns the points of each line."""
    common = models[0]  # all have the same lengths and metric
    if common.last["max_length"] is None:
        _chance(axes, [-0.5, len(models) - 0.5], [common.chance()] * 2)
        axes.set(xticks=[], xmargin=0.2)
        return [[(x, each.estimate(each.trained()))] for x, each in enumerate(models)]
    bands = common.seeds[0]
    middles = [statistics.fmean([row["min_length"], row["max_length"]]) for row in bands]
    _chance(axes, middles, [row.get("chance") for row in bands])
    axes.axvspan(0, common.first["max_length"], color="0.92", zorder=0, label="lengths in training")
    axes.set(xlim=(0, common.last["max_length"] * 1.02), xlabel="Length")
    return [[(x, m.estimate(m.in_band(band))) for band, x in enumerate(middles)] for m in models]


def _by_value(axes: Axes, lines: _Lines, name: str) -> list[list[_Point]]:
    """The same, against a setting. A model that lacks it is drawn at every value."""
    every = {value: each for at in lines.values() for value, each in at.items()}
    ticks = _in_order({value: each for value, each in every.items() if value is not None} or every)
    _chance(axes, range(len(ticks)), [each.chance() for each in ticks.values()])
    scored = [
        f"{each.seeds[0][:2][-1]['min_length']} to {each.last['max_length']}"
        for each in ticks.values()
    ]
    values = ["any" if value is None else str(value) for value in ticks]
    if len(set(scored)) > 1:
        values = [f"{value} ({lengths})" for value, lengths in zip(values, scored, strict=True)]
        name += " (and the lengths scored)"
    elif next(iter(ticks.values())).last["max_length"]:
        name += f", scored on lengths {scored[0]}"
    _panels.ticks(axes.xaxis, values)
    _panels.verbatim(axes.set_xlabel(""), name)
    axes.set_xmargin(0.1)
    found = ([at.get(value) or at[None] for value in ticks] for at in lines.values())
    return [[(x, each.estimate(each.judged())) for x, each in enumerate(line)] for line in found]


def _draw(axes: Axes, task: str, lines: _Lines, labels: list[str], against: str | None) -> None:
    models = [next(iter(at.values())) for at in lines.values()]
    styles = zip(_panels.for_lines(axes), itertools.cycle("os^D"), strict=False)
    points = _by_value(axes, lines, against) if against else _by_length(axes, models)
    for label, line, (colour, marker) in zip(labels, points, styles, strict=False):
        x, (mean, low, high) = [x for x, _ in line], np.transpose([each for _, each in line])
        _panels.label_line(axes.plot(x, mean, color=colour, marker=marker, ms=3.5)[0], label)
        axes.vlines(x, low, high, color=colour, alpha=0.5, lw=1)
        axes.fill_between(x, low, high, color=colour, alpha=0.1, lw=0)
    split = models[0].last["split"]
    _panels.title(axes, task if split == "test" else f"{task}, on {split}")
    if models[0].is_share:
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        _panels.verbatim(axes.set_ylabel(""), models[0].metric)


def _grid(labels: dict[str, list[str]]) -> tuple[Figure, list[Axes]]:
    """Returns a new figure with a panel for each task, and room beneath it for these labels."""
    columns = min(len(labels), _MAX_COLUMNS)
    rows = math.ceil(len(labels) / columns)
    longest = max(len(text) for task, texts in labels.items() for text in (task, *texts))
    width, height = max(3.8, 1 + 0.065 * longest), 3.2 + 0.15 * max(map(len, labels.values()))
    figure = _panels.NotebookFigure(figsize=(width * columns, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(len(labels))]


def comparison(
    compared: Comparison, *, against: str | None = None, ax: _panels.Place = None
) -> Figure:
    """Draws each model's mean score with its 95% interval, and chance: a panel a task.

    The score is drawn against length, or `against` a swept setting, whose values are evenly spaced.
    A point stands at the middle of the lengths that it was scored on. The legend has the table's
    solved seeds and groups. A panel shows at most its first 28 lines, and says so.
    """
    if not isinstance(compared, Comparison):
        raise UserError("plot.comparison needs what dnc.compare returns.")
    tasks = {}
    for task, lines in _by_task(compared, against).items():
        cut = f" (the first {_MAX_LINES} of {len(lines)})" if len(lines) > _MAX_LINES else ""
        tasks[task + cut] = dict(itertools.islice(lines.items(), _MAX_LINES))
    labels = {
        task: [_label(model, at, compared.solved_at) for model, at in lines.items()]
        for task, lines in tasks.items()
    }
    figure, panels = _grid(labels) if ax is None else _panels.make(ax, [2], columns=len(tasks))
    below: dict[str, Any] = dict(loc="upper left", bbox_to_anchor=(0, 0), borderaxespad=0)
    for axes, (task, lines) in zip(panels, tasks.items(), strict=True):
        _draw(axes, task, lines, labels[task], against)
        below["bbox_transform"] = axes.transAxes + ScaledTranslation(
            0, -0.6, figure.dpi_scale_trans
        )
        style = dict(fontsize=7, title=_KEY, title_fontsize=7, alignment="left")
        _panels.legend(
            axes, _panels.legend_entries(axes), **style, **({} if ax is not None else below)
        )
    return figure
