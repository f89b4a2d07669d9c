"""What the trainer itself does with a report: checkpoints, the log, TensorBoard and progress."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from tqdm import tqdm

from dnc._checks import SettingError
from dnc._storage.folder import Folder
from dnc._storage.log import Row
from dnc._storage.run import Snapshot

_SHOWN = {
    "error": "error {:.2%}",
    "sequence_accuracy": "accuracy {:.1%}",
    "bit_accuracy": "bits {:.2%}",
    "excess_bits_per_sequence": "{:.2f} bits above optimal",
    "mse": "mse {:.4g}",
    "stage": "stage {}",
    "staleness": "staleness {:.1f}",
    "sequences_per_second": "{:,.0f} seq/s",
}


class Report(NamedTuple):
    """A run at a pause, its new row of the log if it has one, and whether it is to be saved."""

    snapshot: Snapshot
    row: Row | None
    save: bool


Callback = Callable[[Report], None]


def for_folder(folder: Folder, tensorboard: bool, stack: contextlib.ExitStack) -> list[Callback]:
    """Returns the callbacks that write a run's folder, until `stack` closes."""
    callbacks: list[Callback] = [functools.partial(_write, folder)]
    if tensorboard:
        writer = tensorboard_writer()(str(folder.path / "tensorboard"))
        callbacks.append(functools.partial(_write_events, writer))
        stack.callback(writer.close)
    return callbacks


def _write(folder: Folder, report: Report) -> None:
    if report.save:
        folder.save(report.snapshot)
    if report.row:
        folder.append(report.row)


def _write_events(writer: Any, report: Report) -> None:
    for name, value in (report.row or {}).items():
        if name != "step" and isinstance(value, int | float):
            writer.add_scalar(name, value, report.snapshot.run.step)
    writer.flush()


def tensorboard_writer() -> Any:
    """Returns the class that writes events, or says how to get it."""
    try:
        from tensorboard.summary import Writer
    except ImportError:
        raise SettingError("@tensorboard needs its extra: pip install '.[tensorboard]'.") from None
    return Writer


def summary(row: Row) -> str:
    """Returns a report's main figures."""
    parts = [text.format(row[name]) for name, text in _SHOWN.items() if row.get(name) is not None]
    if "loss" in row:
        parts.insert(0, "loss " + ("nan" if row["loss"] is None else f"{row['loss']:.4g}"))
    if row.get("dropped"):
        parts.append(f"dropped {row['dropped']}")
    return "  ".join(parts)


class Progress:
    """Shows a bar on a terminal, and plain lines anywhere else, unless it is `quiet`."""

    def __init__(self, quiet: bool) -> None:
        self._quiet, self._bar = quiet, tqdm(disable=True)

    def say(self, text: str) -> None:
        """Writes a line."""
        if text and not self._quiet:
            # A closed pipe, as after `| head`, must not end a run.
            with contextlib.suppress(BrokenPipeError):
                tqdm.write(text + "\n", end="")
                sys.stdout.flush()

    def open_bar(self, step: int, total: int) -> tqdm:
        """Returns the bar, for the caller to move and to close."""
        self._bar = tqdm(
            initial=step,
            total=total,
            file=sys.stdout,
            bar_format="{n_fmt}/{total_fmt} |{bar}| {elapsed}  {desc}",
            dynamic_ncols=True,
            disable=self._quiet or None,  # None: unless it is a terminal
        )
        return self._bar

    def show(self, label: str, report: Report) -> None:
        """Shows a report's row."""
        if (row := report.row) and self._bar.disable:
            self.say(f"{label}step {row['step']}  {row['seconds']:.1f} s  {summary(row)}")
        elif row:
            self._bar.set_description_str(label + summary(row), refresh=False)
