"""Pictures of training, and of the inside of a memory.

Each function returns a matplotlib Figure, which a notebook shows and `figure.savefig` writes.
None touches pyplot's global state. Time runs along the horizontal axis.
"""

import io
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from dnc._checks import UserError
from dnc._running import History
from dnc._storage import files
from dnc._storage.run import Run

__all__ = ["accuracy_by_length", "learning_curves", "link", "memory", "reading", "sequence"]

_RunOrFolder = Run | str | os.PathLike[str]
# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_UNIT_SCALE: dict[str, Any] = {"cmap": "Blues", "vmin": 0, "vmax": 1}
_WIDTH = 7.0
_NEGLIGIBLE = 0.05


class _Figure(matplotlib.figure.Figure):
    def _repr_png_(self) -> bytes:
        """Lets a notebook show the figure though pyplot was never imported."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


def _panels(heights: Sequence[float], width: float = _WIDTH) -> tuple[_Figure, list[Axes]]:
    figure = _Figure(figsize=(width, sum(heights) + 0.5), layout="constrained")
    axes = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)
    figure.align_ylabels()
    return figure, list(axes[:, 0])


def _title(axes: Axes, title: str, rows: str = "") -> None:
    axes.set_title(title, loc="left", fontsize=10, pad=3)
    axes.set_ylabel(rows)


def _image(axes: Axes, values: ArrayLike, title: str, rows: str, **style: Any) -> None:
    """Draws [time, rows] with a colour bar. The scale is 0 to 1 unless `style` says otherwise."""
    style = _UNIT_SCALE | style
    image = axes.imshow(np.ma.transpose(values), aspect="auto", interpolation="nearest", **style)
    axes.figure.colorbar(image, cax=axes.inset_axes((1.015, 0, 0.015, 1)), ticks=MaxNLocator(2))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    _title(axes, title, rows)


def _scale(values: np.ndarray) -> dict[str, Any]:
    if values.min() >= 0:
        return {"cmap": "Greys", "vmax": max(1, values.max())}
    return {"cmap": "RdBu_r", "vmin": -abs(values).max(), "vmax": abs(values).max()}


def _lines(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_prop_cycle(color=_COLOURS)


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def learning_curves(
    runs: Mapping[str, _RunOrFolder | Sequence[_RunOrFolder]], y: str = "loss", x: str = "sequences"
) -> matplotlib.figure.Figure:
    """Draws one column of the runs' metrics against another.

    Args:
        runs: For each label, a run or its folder, or a list of them, which share a colour.
        y: A column of metrics.jsonl. Losses get a logarithmic axis.
        x: "sequences", "seconds" or "step".
    """
    figure, (axes,) = _panels([2.9], 5.5)
    _lines(axes)
    for index, (label, group) in enumerate(runs.items()):
        members: Any = group if isinstance(group, list | tuple) else [group]
        for place, run in enumerate(members):
            rows = (run if isinstance(run, Run) else files.load(run)).metrics
            points = [(row[x], row[y]) for row in rows if None not in (row.get(x), row.get(y))]
            if not points:
                raise UserError(
                    f"{label} has no {y} against {x}; it has {', '.join(rows[-1] if rows else [])}."
                )
            style: dict[str, Any] = {
                "color": _COLOURS[index % len(_COLOURS)],
                "alpha": 1 if len(members) == 1 else 0.7,
            }
            axes.plot(*np.transpose(points), label=None if place else label, linewidth=1.2, **style)
    axes.set(xlabel=x.capitalize(), ylabel=y.replace("_", " ").capitalize(), xlim=(0, None))
    axes.set_yscale("log" if "loss" in y or y == "mse" else "linear")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if len(runs) > 1:
        axes.legend(frameon=False)
    return figure


def accuracy_by_length(
    sweeps: Mapping[str, Mapping[int, Mapping[str, float]]], trained_length: int | None = None
) -> matplotlib.figure.Figure:
    """Draws accuracy against length, from `dnc.evaluate`'s scores by length for each label."""
    figure = _Figure(figsize=(_WIDTH, 2.9), layout="constrained")
    titles = {"bit_accuracy": "Bits right", "sequence_accuracy": "Whole sequences right"}
    for axes, (name, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        _lines(axes)
        for (label, sweep), marker in zip(sweeps.items(), itertools.cycle("os^Dv"), strict=False):
            values = [scores[name] for scores in sweep.values()]
            axes.plot(list(sweep), values, marker=marker, markersize=4, label=label, linewidth=1.2)
        if trained_length:
            axes.axvspan(0, trained_length, color="0.92", label="lengths trained on", zorder=0)
        axes.set(
            xlabel="Length", xlim=(0, None), ylim=(0.48 if name == "bit_accuracy" else -0.04, 1.03)
        )
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        _title(axes, title)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    return figure


def sequence(
    inputs: ArrayLike,
    targets: ArrayLike,
    outputs: ArrayLike,
    mask: ArrayLike | None = None,
    target_kind: str = "binary",
) -> matplotlib.figure.Figure:
    """Draws one sequence's inputs, targets, outputs and errors. Unscored steps are left tinted.

    Args:
        inputs: Shape [time, input].
        targets: Shape [time, output], or [time] for classes.
        outputs: The model's raw outputs, of shape [time, output].
        mask: Shape [time].
        target_kind: "binary", "class" or "real".
    """
    seen, wanted, given = (np.asarray(a, float) for a in (inputs, targets, outputs))
    if seen.ndim != 2 or given.ndim != 2:
        raise UserError("Draw one sequence at a time: inputs and outputs must be [time, channels].")
    if target_kind == "class":
        wanted, given = np.eye(given.shape[1])[wanted.astype(int)], _softmax(given)
    elif target_kind == "binary":
        given = (1 + np.tanh(given / 2)) / 2
    hidden = np.zeros(given.shape, bool) | (
        False if mask is None else np.asarray(mask)[:, None] == 0
    )
    wanted, given = np.ma.array(wanted, mask=hidden), np.ma.array(given, mask=hidden)
    figure, axes = _panels([1.15] * 4)
    scale = _scale(np.ma.concatenate([wanted, given]))
    _image(axes[0], seen, "Inputs", "Channel", **_scale(seen))
    _image(axes[1], wanted, "Targets", "Channel", **scale)
    _image(axes[2], given, "Outputs", "Channel", **scale)
    _image(axes[3], abs(given - wanted), "Error", "Channel", cmap="Reds", vmax=scale["vmax"])
    for panel in axes:
        panel.set_facecolor("#f3eee2")
    axes[-1].set_xlabel("Step")
    return figure


def _weights(history: History) -> tuple[np.ndarray, np.ndarray]:
    if not hasattr(history.state, "read_weights"):
        raise UserError("This model has no memory to draw.")
    return np.asarray(history.state.write_weights), np.asarray(history.state.read_weights)


def _slots(writes: np.ndarray, reads: np.ndarray, by_first_write: bool) -> np.ndarray:
    """Returns the slots that any head touches, by number or in the order first written."""
    touched = np.concatenate([writes, reads], 1).max((0, 1)) > _NEGLIGIBLE
    slots = np.flatnonzero(touched) if touched.any() else np.arange(len(touched))
    if not by_first_write:
        # Start after the widest unused stretch, since heads wrap around the ends.
        return np.roll(slots, -np.diff(slots, prepend=slots[-1] - len(touched)).argmax())
    strong = writes.max(1) >= np.maximum(writes.max((0, 1)) / 2, _NEGLIGIBLE)
    first = np.where(strong.any(0), strong.argmax(0), len(writes))
    return slots[np.argsort(first[slots], stable=True)]


def _gates(history: History) -> dict[str, dict[str, np.ndarray]]:
    """Returns the curves to draw for writing and for reading, averaged over heads."""
    gates = {name: np.asarray(value).mean(1) for name, value in history.gates.items()}
    if "write_gate" not in gates:
        return {
            f"{kind.capitalize()} gates": {
                "by content": gates[f"{kind}_interpolation"],
                "shift forward": (shifts := gates[f"{kind}_shifts"])[
                    :, shifts.shape[1] // 2 + 1 :
                ].sum(1),
                "shift back": shifts[:, : shifts.shape[1] // 2].sum(1),
            }
            for kind in ("write", "read")
        }
    curves = {"Gates": {name: gates[f"{name}_gate"] for name in ("write", "allocation", "free")}}
    if "read_mode" in gates:
        backward, forward = np.split(gates["read_mode"][:, :-1], 2, 1)
        modes = {"forward": forward.sum(1), "backward": backward.sum(1)}
        curves["Read mode"] = modes | {"content": gates["read_mode"][:, -1]}
    return curves


def memory(history: History, inputs: ArrayLike | None = None) -> matplotlib.figure.Figure:
    """Draws the write and read weights, the usage and the gates over time, from `dnc.trace`.

    Only slots that a head touches are shown. A DNC's slots have no order of their own, so they
    are sorted by when they were first written. Gates are averaged over heads.
    """
    writes, reads = _weights(history)
    is_dnc = hasattr(history.state, "usage")
    slots = _slots(writes, reads, is_dnc)
    images = {}
    for kind, weights, colours in ("Write", writes, "Oranges"), ("Read", reads, "Blues"):
        for head in range(weights.shape[1]):
            images[f"{kind} weights" + f", head {head}" * (weights.shape[1] > 1)] = (
                weights[:, head],
                colours,
            )
    if is_dnc:
        images["Usage"] = np.asarray(history.state.usage), "Greens"
    curves = _gates(history)
    figure, axes = _panels(
        [0.95] * (inputs is not None) + [1.35] * len(images) + [0.95] * len(curves)
    )
    axes[-1].set_xlabel("Step")
    if inputs is not None:
        _image(axes.pop(0), inputs, "Inputs", "Channel", **_scale(np.asarray(inputs)))
    for panel, (title, (values, colours)) in zip(axes, images.items(), strict=False):
        _image(panel, values[:, slots], title, "Slot, sorted" if is_dnc else "Slot", cmap=colours)
        if not is_dnc:
            panel.yaxis.set_major_formatter(lambda at, _: str(slots[int(at) % len(slots)]))
    for panel, (title, named) in zip(axes[len(images) :], curves.items(), strict=True):
        _lines(panel)
        for (name, curve), dashes in zip(named.items(), ("-", "--", ":"), strict=True):
            panel.plot(curve, dashes, label=name, linewidth=1.4)
        panel.set(ylim=(-0.08, 1.08), yticks=(0, 1))
        panel.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=3,
            frameon=False,
            fontsize=9,
            borderaxespad=0,
            borderpad=0.1,
        )
        _title(panel, title)
    return figure


def link(history: History, step: int | None = None, head: int = 0) -> matplotlib.figure.Figure:
    """Draws a DNC's link matrix after a step: by default, the one at which it is strongest."""
    if getattr(history.state, "link", None) is None:
        raise UserError("This model has no link matrix to draw.")
    links = np.asarray(history.state.link)[:, head]
    step = int((links**2).sum((1, 2)).argmax()) if step is None else step
    slots = _slots(*_weights(history), by_first_write=True)
    figure, (axes,) = _panels([3.5], 4.6)
    _image(
        axes, links[step][np.ix_(slots, slots)].T, f"Links after step {step}", "Slot written next"
    )
    axes.set(xlabel="Slot written before (sorted by first write)", aspect="equal")
    return figure


def reading(
    history: History, symbols: Sequence[str], vocabulary: Sequence[str]
) -> matplotlib.figure.Figure:
    """Draws, for each answer to a bAbI story, when the memory that the heads read was written.

    A word's share is the read weight on each slot, times the part of that slot's contents that was
    written at the word and not erased since. It is averaged over heads, at the answer's step.
    """
    writes, reads = _weights(history)
    erased = np.asarray(history.gates["erase_vectors"]).mean(2, keepdims=True)
    origins = np.zeros((len(symbols), writes.shape[2]))
    rows, labels = [], []
    for t, symbol in enumerate(symbols):
        origins *= (1 - writes[t] * erased[t]).prod(0)
        origins[t] = writes[t].sum(0)
        if symbol == "-":
            rows.append((origins / np.maximum(origins.sum(0), 1e-6)) @ reads[t].mean(0))
            question = re.split(r"[.-] ", " ".join(symbols[:t]).rstrip("- "))[-1]
            labels.append(
                f"{question.replace(' ?', '?')} {vocabulary[int(history.output[t].argmax())]}"
            )
    figure, (axes,) = _panels([1.1 + 0.28 * len(rows)], min(2.8 + 0.14 * len(symbols), 40))
    _image(axes, np.transpose(rows), "When the memory that is read was written", "", vmax=None)
    axes.set_xticks(range(len(symbols)), symbols, rotation=90, fontsize=8)
    axes.set_yticks(range(len(rows)), labels, fontsize=9)
    return figure
