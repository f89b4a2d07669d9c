"""One sequence, and a model's answer to it."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from dnc._util import checks
from dnc._util.checks import UserError
from dnc.plot import _panels
from dnc.tasks import _base

_MAX_ROWS = 256


def _as_chances(labels: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the labels one-hot, and the logits through their softmaxes, as [time, output]."""
    parts = _base.softmaxes(logits, labels[None].shape)
    powers = np.exp(parts - parts.max(-1, keepdims=True))
    chances = powers / powers.sum(-1, keepdims=True)
    one_hot = labels.reshape(len(labels), -1, 1) == np.arange(parts.shape[-1])
    return one_hot.reshape(logits.shape), chances.reshape(logits.shape)


def _classes_that_occur(wanted: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Returns the classes that are some step's target or likeliest output."""
    return np.union1d(np.flatnonzero(wanted.any(0)), chances.argmax(1))


def sequence(
    inputs: ArrayLike,
    targets: ArrayLike,
    outputs: ArrayLike,
    mask: ArrayLike | None = None,
    target_kind: str = "binary",
    *,
    ax: _panels.Place = None,
) -> Figure:
    """Draws one sequence's inputs, targets, outputs and errors. Unscored steps are left tinted.

    Of more than 256 classes, it draws those that are some step's target or likeliest output.

    Args:
        inputs: Shape [time, input], or [time] for tokens.
        targets: Shape [time, output], or for classes, [time] or [time, softmaxes].
        outputs: The model's raw outputs, of shape [time, output].
        mask: Shape [time].
        target_kind: "binary", "class" or "real".
        ax: Where to draw the four panels.
    """
    seen, wanted, given = (
        np.asarray(a, float) for a in (_panels.channels(inputs), targets, outputs)
    )
    if seen.ndim != 2 or given.ndim != 2:
        raise UserError("Draw one sequence at a time: inputs and outputs must be [time, channels].")
    shown = np.zeros(0, int)
    checks.choice("target_kind", target_kind, _base.TARGET_KINDS)
    if target_kind != "class" and wanted.shape != given.shape:
        raise UserError('Targets need the shape of the outputs, unless target_kind is "class".')
    if target_kind == "class":
        wanted, given = _as_chances(wanted, given)
        if given.shape[1] > _MAX_ROWS:
            shown = _classes_that_occur(wanted, given)
            wanted, given = wanted[:, shown], given[:, shown]
        wanted = wanted.astype(float)
    elif target_kind == "binary":
        given = (1 + np.tanh(given / 2)) / 2
    hidden = np.zeros(given.shape, bool) | (
        False if mask is None else np.asarray(mask)[:, None] == 0
    )
    wanted, given = np.ma.array(wanted, mask=hidden), np.ma.array(given, mask=hidden)
    figure, axes = _panels.make(ax, [1.15] * 4)
    scale = _panels.colour_scale(np.ma.concatenate([wanted, given]))
    _panels.image(axes[0], seen, "Inputs", "Channel", **_panels.colour_scale(seen))
    _panels.image(axes[1], wanted, "Targets", "Channel", **scale)
    _panels.image(axes[2], given, "Outputs", "Channel", **scale)
    _panels.image(axes[3], abs(given - wanted), "Error", "Channel", cmap="Reds", vmax=scale["vmax"])
    for panel in axes:
        panel.set_facecolor("#f3eee2")
    for panel in axes[1:] if len(shown) else ():
        panel.yaxis.set_major_formatter(lambda row, _: str(shown[int(row) % len(shown)]))
        panel.set_ylabel("Class")
    axes[-1].set_xlabel("Step")
    return figure
