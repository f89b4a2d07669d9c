"""What evaluate.py does with a checkpoint. Each action returns a JSON object and a text."""

import dataclasses
import io
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from dnc import _running
from dnc._checks import SettingError, UserError
from dnc._cli import command, display
from dnc._cli.evaluate import Request
from dnc._models import MemoryConfig
from dnc._training import checkpoint, evaluation, recipes
from dnc._training.checkpoint import Run
from dnc.tasks import TASKS, Babi, Task, _base, _sequences, _stories

Result = tuple[dict[str, Any], str]
# The settings that make a task's sequences longer, by the first that the task has.
_LENGTHS = (("min_length", "max_length"), ("min_items", "max_items"), ("length",), ("num_vectors",))


def perform(request: Request, given: command.Settings) -> Result:
    """Opens the checkpoint with its overrides, and does what was asked."""
    stored = checkpoint.read(request.checkpoint_dir)
    name, config = stored.task["name"], stored.config()
    stored.check_equations(config, refuse=True)
    if name not in TASKS:
        raise UserError(
            f"{stored.path} has a task of your own, {name}; score it with dnc.evaluate."
        )
    if request.task not in (None, name):
        raise SettingError(f"@task={request.task} contradicts the checkpoint, which is for {name}.")
    recipes.refuse_others(given, name, stored.model["name"], TASKS[name])
    if request.memory_size is not None:
        if not isinstance(config, MemoryConfig):
            raise SettingError(f"@memory_size does not apply to the model {stored.model['name']}.")
        config = dataclasses.replace(config, memory_size=request.memory_size)
    task = stored.changed_task(given)
    run = stored.logged_run(config, task)
    if request.export:
        return _export(run, task, _new_file(request.export, stored.path))
    if request.predict:
        return _predict(request, run, task, stored.path)
    if request.story is not None:
        return _answer(request, run, task)
    return _score(request, run, task, stored.task["settings"])


def _new_file(name: str, *sources: Path) -> Path:
    path = Path(name).expanduser()
    if any(path.exists() and source.exists() and path.samefile(source) for source in sources):
        raise UserError(f"{path} is an input of this command; write to another file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _export(run: Run, task: Any, path: Path) -> Result:
    task = dataclasses.replace(task, data="") if hasattr(task, "data") else task
    checkpoint.write_atomically(path, checkpoint.encode(dataclasses.replace(run, task=task), []))
    return {"export": str(path)}, f"Wrote {path}"


def _predict(request: Request, run: Run, task: Any, source: Path) -> Result:
    if not (hasattr(task, "encoding") and task.data):
        raise SettingError("@predict needs a model trained with @task=arrays, and inputs in @data.")
    path = _new_file(str(request.predict), source, Path(task.data))
    arrays = _sequences.read_npz(task.data, ("inputs",))
    lengths = {"lengths": arrays["lengths"]} if "lengths" in arrays else {}
    predictions = evaluation.predict(run, arrays["inputs"], **lengths, kernel=request.kernel)
    buffer = io.BytesIO()
    np.savez(buffer, predictions=predictions, **lengths)  # type: ignore[arg-type]
    checkpoint.write_atomically(path, buffer.getvalue())
    shape = list(predictions.shape)
    return {"predict": str(path), "shape": shape}, f"Wrote predictions of shape {shape} to {path}"


def _story_text(story: str) -> str:
    if story == "-":
        if sys.stdin.isatty():
            print("Type a story with questions, then Ctrl-D (Ctrl-Z on Windows).", file=sys.stderr)
        return _stories.decode(sys.stdin.buffer.read(), "The story")
    if os.path.isfile(story):  # noqa: PTH113 (Path.is_file raises for text as long as a story)
        return _stories.read_text(Path(story))
    if "?" not in story:
        raise SettingError(f"@story={story!r} is neither a file nor a story with a question mark.")
    return story


def _answer(request: Request, run: Run, task: Task) -> Result:
    if not isinstance(task, Babi):
        raise SettingError("@story needs a model trained with @task=babi.")
    symbols, inputs = task.encode(_story_text(str(request.story)))
    outputs = _running.apply(run.config, run.params, inputs[None], kernel=request.kernel)[0]
    pairs = task.answers(symbols, np.asarray(outputs))
    lines = [f"{question} {answer}" for question, answer in pairs]
    if request.plots:
        lines.append(_draw(request.plots, {"reading": _reading(run, task, inputs)}))
    return {"answers": [{"question": q, "answer": a} for q, a in pairs]}, "\n".join(lines)


def _length_settings(task: Task) -> tuple[str, ...]:
    for names in _LENGTHS:
        if hasattr(task, names[0]):
            return names
    raise SettingError("@lengths does not apply to a data set.")


def _score(request: Request, run: Run, task: Any, trained: command.Settings) -> Result:
    if request.plots:
        _plotting()  # fail before the work, not after it
    options = {
        n: getattr(request, n) for n in ("num_sequences", "split", "seed", "device", "kernel")
    }
    lengths = sorted({int(n) for n in request.lengths.split(",")}) if request.lengths else []
    swept = {
        n: dataclasses.replace(task, **dict.fromkeys(_length_settings(task), n)) for n in lengths
    }
    result: dict[str, Any] = evaluation.evaluate(run.config, run.params, task, **options)
    lines = [task.describe()] if isinstance(task, Babi) else []
    lines.append(display.scores(result))
    by_length = {
        n: evaluation.evaluate(run.config, run.params, t, **options) for n, t in swept.items()
    }
    if by_length:
        result["lengths"] = by_length
        lines += ["", display.sweep(by_length)]
    if request.plots:
        figures = _figures(request, run, task)
        if by_length and "sequence_accuracy" in result:
            longest = trained[_length_settings(task)[-1]]
            figures["lengths"] = _plotting().accuracy_by_length({"model": by_length}, longest)
        lines.append(_draw(request.plots, figures))
    return result, "\n".join(lines)


def _plotting() -> Any:
    try:
        from dnc import plot
    except ImportError:
        raise SettingError("@plots needs matplotlib: pip install '.[plot]'.") from None
    return plot


def _reading(run: Run, task: Babi, inputs: np.ndarray) -> Any:
    symbols = [task.vocabulary[channel] for channel in inputs.argmax(-1)]
    return _plotting().reading(
        _running.trace(run.config, run.params, inputs), symbols, task.vocabulary
    )


def _figures(request: Request, run: Run, task: Task) -> dict[str, Any]:
    plot = _plotting()
    batch = next(evaluation.held_out(task, request.split, 8, request.seed))
    lengths = _base.lengths_of(batch.mask)
    row = int(lengths.argmax())
    inputs, targets, mask = (
        a[row, : lengths[row]] for a in (batch.inputs, batch.targets, batch.mask)
    )
    history = _running.trace(run.config, run.params, inputs)
    figures = {
        "sequence": plot.sequence(inputs, targets, history.output, mask, _base.target_kind(task))
    }
    if isinstance(run.config, MemoryConfig):
        figures["memory"] = plot.memory(history, inputs)
        if isinstance(task, Babi):
            figures["reading"] = _reading(run, task, inputs)
    if getattr(history.state, "link", None) is not None:
        figures["link"] = plot.link(history)
    if len(run.metrics) > 1:
        figures["learning"] = plot.learning_curves({"training": run})
    return figures


def _draw(location: str, figures: dict[str, Any]) -> str:
    folder = Path(location).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=150)
    return f"Wrote {', '.join(f'{name}.png' for name in figures)} in {folder}"
