"""The pictures of `evaluate.py --plots`."""

import functools
import re
from typing import Any

import jax
import numpy as np

from dnc._checkpoints.run import Run
from dnc._cli import dry_run
from dnc._models import MemoryConfig, SAMConfig
from dnc._objective import footprint, runner
from dnc._runtime import encoding, equations, running
from dnc._util import checks, trees
from dnc._util.checks import SettingError
from dnc.tasks import Babi, Batch, Text, _base
from dnc.tasks._adapter import Adapted
from dnc.tasks.graphs.questions import Answer, Question

# What matplotlib takes: for its canvases, and for each value in an image.
_CANVAS_BYTES = 100e6
_BYTES_A_VALUE = 48
_CHARACTERS_DRAWN = 200


def trace(run: Run, inputs: np.ndarray) -> running.History:
    """Returns every step of a sequence, unless that and its pictures would not fit."""
    config = run.config
    if isinstance(config, SAMConfig) and equations.is_stock(config):  # it uses a slot a step
        config = runner.with_at_most(config, len(inputs))
    function = functools.partial(running.trace, config)
    inputs = np.asarray(encoding.for_model(run.config, inputs[None])[0])
    parts = trees.named_leaves(jax.eval_shape(function, run.params, inputs))
    drawn = sum(part.size for name, part in parts.items() if not re.search("link|memory$", name))
    if isinstance(config, SAMConfig):  # its weights are drawn over all slots
        drawn += len(inputs) * config.memory_size * (1 + config.num_read_heads)
    drawing = _CANVAS_BYTES + _BYTES_A_VALUE * (drawn + inputs.size)
    needed = footprint.of(function, run.params, inputs).plus(drawing)
    advice = footprint.advice(run.config, Adapted(run.task))  # type: ignore[arg-type]
    footprint.require(needed, f"Drawing {len(inputs):,} steps", f"{advice}, or drop @plots")
    return function(run.params, inputs)


class Pictures:
    """Collects figures, and writes them into a folder. Without matplotlib, it refuses at once."""

    def __init__(self, location: str, formats: str) -> None:
        self._formats = dict.fromkeys(name.strip(" .").lower() for name in formats.split(","))
        for name in self._formats:
            checks.choice("plot_format", name, ("png", "pdf", "svg"))
        try:
            from dnc import plot
        except ImportError:
            raise SettingError("@plots needs matplotlib: pip install '.[plot]'.") from None
        self._plot, self._folder = plot, checks.path(location)
        self._figures: dict[str, Any] = {}

    def of_run(self, run: Run, batch: Batch) -> None:
        """Draws the learning curve, and what the model does with a batch's longest sequence."""
        plot, figures, task = self._plot, self._figures, Adapted(run.task)  # type: ignore[arg-type]
        batch = jax.tree.map(np.asarray, dry_run.play(run, task, batch))
        lengths = _base.lengths_of(batch.mask)
        if isinstance(run.task, Text):  # a whole passage could not be made out
            lengths = lengths.clip(max=_CHARACTERS_DRAWN)
        row = int(lengths.argmax())
        inputs, targets, mask = (
            array[row, : lengths[row]] for array in (batch.inputs, batch.targets, batch.mask)
        )
        history = trace(run, inputs)
        if (kind := task.target_kind) != "custom":
            figures["sequence"] = plot.sequence(inputs, targets, history.output, mask, kind)
        if isinstance(run.config, MemoryConfig):
            figures["memory"] = plot.memory(history, inputs)
            figures["contents"] = plot.contents(history)
            if isinstance(run.task, Babi):
                self.of_reading(history, inputs, run.task)
        if any(getattr(history.state, name, None) is not None for name in ("link", "links")):
            figures["link"] = plot.link(history)
        if len(run.metrics) > 1:
            names = task.goal, "mse", "bits_per_character", "excess_bits_per_sequence"
            scores = [name for name in names if name and run.metrics[-1].get(name) is not None]
            figures["learning"] = plot.learning_curves({"training": run}, ["loss", *scores[:1]])

    def of_reading(self, history: running.History, inputs: np.ndarray, task: Babi) -> None:
        """Draws where a bAbI model reads when it answers."""
        symbols = [task.vocabulary[channel] for channel in inputs.argmax(-1)]
        self._figures["reading"] = self._plot.reading(history, symbols, task.vocabulary)
        if "." in symbols:
            self._figures["sentences"] = self._plot.sentences(history, symbols, task.vocabulary)

    def of_question(self, run: Run, question: Question, played: Batch, answer: Answer) -> None:
        """Draws a graph with the model's route, and the edges that it reads on the way."""
        self._figures["route"] = self._plot.route(question, answer)
        if isinstance(run.config, MemoryConfig):
            history = trace(run, played.inputs[0])
            self._figures["edges_read"] = self._plot.edges_read(history, question, played)

    def of_sweep(self, by_length: dict[int, Any], trained_length: int) -> None:
        """Draws accuracy against length."""
        sweeps = {"model": by_length}
        self._figures["lengths"] = self._plot.accuracy_by_length(sweeps, trained_length)

    def write(self) -> str:
        """Writes the figures, and returns a line that names the files."""
        import matplotlib

        self._folder.mkdir(parents=True, exist_ok=True)
        names = {f"{n}.{f}": figure for n, figure in self._figures.items() for f in self._formats}
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # many journals refuse Type 3 fonts
            for name, figure in names.items():
                figure.savefig(self._folder / name, dpi=150 if name.endswith("png") else 300)
        return f"Wrote {', '.join(names)} in {self._folder}"
