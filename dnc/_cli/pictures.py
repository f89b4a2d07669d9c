"""The pictures of `evaluate.py --plots`."""

from typing import Any

from dnc._evaluation.trained import Trained
from dnc._util import checks
from dnc._util.checks import SettingError
from dnc.tasks import Batch, _base
from dnc.tasks._adapter import Adapted


class Pictures:
    """Collects figures, and writes them into a folder. Without matplotlib, it refuses at once.

    Attributes:
        plot: The module `dnc.plot`.
        figures: Those to write, by the names of their files.
    """

    def __init__(self, location: str, formats: str) -> None:
        self._formats = dict.fromkeys(name.strip(" .").lower() for name in formats.split(","))
        for name in self._formats:
            checks.choice("plot_format", name, ("png", "pdf", "svg"))
        try:
            from dnc import plot
        except ImportError:
            raise SettingError("@plots needs matplotlib: pip install '.[plot]'.") from None
        self.plot, self._folder = plot, checks.path(location)
        self.figures: dict[str, Any] = {}

    def of_run(self, model: Trained, task: Adapted, batch: Batch) -> None:
        """Draws the learning curve, and what the model does with a batch's longest sequence."""
        plot, figures, run = self.plot, self.figures, model.run
        batch = model.play(task, batch)
        lengths = _base.lengths_of(batch.mask).clip(0, task.drawing.steps_drawn)
        row = int(lengths.argmax())
        inputs, targets, mask = (
            array[row, : lengths[row]] for array in (batch.inputs, batch.targets, batch.mask)
        )
        history = model.trace(inputs)
        if (kind := task.target_kind) != "custom":
            figures["sequence"] = plot.sequence(inputs, targets, history.output, mask, kind)

        def has(name: str) -> bool:  # a user's memory gets the figures that its state allows
            return getattr(history.state, name, None) is not None

        if has("read_weights") and has("write_weights"):
            figures["memory"] = plot.memory(history, inputs)
            if has("memory"):
                figures["contents"] = plot.contents(history)
            if has("memory") and "write_vectors" in history.gates:
                figures |= task.drawing.figures(plot, history, inputs)
        if "memory" in figures and (has("link") or has("links")):
            figures["link"] = plot.link(history)
        if len(run.metrics) > 1:
            names = task.goal, "mse", "bits_per_character", "excess_bits_per_sequence"
            scores = [name for name in names if name and run.metrics[-1].get(name) is not None]
            figures["learning"] = plot.learning_curves({"training": run}, ["loss", *scores[:1]])

    def write(self) -> str:
        """Writes the figures, and returns a line that names the files."""
        import matplotlib

        self._folder.mkdir(parents=True, exist_ok=True)
        names = {f"{n}.{f}": figure for n, figure in self.figures.items() for f in self._formats}
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # many journals refuse Type 3 fonts
            for name, figure in names.items():
                figure.savefig(self._folder / name, dpi=150 if name.endswith("png") else 300)
        return f"Wrote {', '.join(names)} in {self._folder}"
