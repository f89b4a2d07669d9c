"""One sequence, and a model's answer to it."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy import special

from dnc._util import checks
from dnc._util.checks import UserError
from dnc.plot import _panels
from dnc.tasks import _base

_MAX_ROWS = 256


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
    seen = _panels.channels(inputs)
    wanted, given = np.asarray(targets, float), np.asarray(outputs, float)
    if seen.ndim != 2 or given.ndim != 2:
        raise UserError("Draw one sequence at a time: inputs and outputs must be [time, channels].")
    shown = np.zeros(0, int)
    checks.choice("target_kind", target_kind, _base.TARGET_KINDS)
    if target_kind != "class" and wanted.shape != given.shape:
        raise UserError('Targets need the shape of the outputs, unless target_kind is "class".')
    if target_kind == "class":
        chances = special.softmax(_base.softmaxes(given, wanted[None].shape), -1)
        one_hot = wanted.reshape(len(wanted), -1, 1) == np.arange(chances.shape[-1])
        wanted, given = one_hot.reshape(given.shape).astype(float), chances.reshape(given.shape)
        if given.shape[1] > _MAX_ROWS:
            shown = np.union1d(np.flatnonzero(wanted.any(0)), given.argmax(1))
            wanted, given = wanted[:, shown], given[:, shown]
    elif target_kind == "binary":
        given = special.expit(given)
    hidden = np.broadcast_to(mask is not None and np.asarray(mask)[:, None] == 0, given.shape)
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
