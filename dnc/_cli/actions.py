"""What evaluate.py does with a run. Each action returns a JSON object and a text."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

from dnc._checkpoints import checkpoint, files
from dnc._checkpoints.run import Run, Snapshot
from dnc._cli import display, terminal
from dnc._cli.pictures import Pictures
from dnc._evaluation import evaluation, generation
from dnc._evaluation.trained import Trained
from dnc._util.checks import SettingError, literal
from dnc.tasks._adapter import Adapted, adapt, offered
from dnc.tasks._capabilities import Predicts, Reply, file_declaration
from dnc.tasks.data import text_files


def export(run: Run, stored: checkpoint.Stored, path: Path) -> Reply:
    """Writes the model without the optimizer's state and the path of its data."""
    task: Any = run.task
    if reader := file_declaration(type(task)):
        no_file = {reader.path_setting: ""}
        if adapt(task).dataset:  # its record is still of that data, so the settings about it stay
            task = dataclasses.replace(task, **no_file)
        elif getattr(task, reader.path_setting):
            task = stored.changed_task(no_file)
    files.write_atomically(path, checkpoint.encode(Snapshot(dataclasses.replace(run, task=task))))
    return Reply({"export": str(path)}, f"Wrote {path}")


def predict(model: Trained, location: str, inputs: list[Path], **options: Any) -> Reply:
    """Writes predictions for the inputs in the task's file. It replaces none of `inputs`."""
    task = offered(model.run.task, Predicts, "predict")
    path = files.writable(location, task.prediction_names, *inputs)
    data, reply = task.predict_file(model, path, **options)
    files.write_atomically(path, data)
    return reply


def generate(run: Run, prompt: str, **options: Any) -> Reply:
    """Has a model of a text continue a prompt."""
    text = generation.generate(run, prompt, **options)
    return Reply({"prompt": prompt, "text": text}, prompt + text)


def story_text(story: str) -> str:
    """Returns the text that `--story` stands for: a file's, standard input, or itself."""
    if story == "-":
        if sys.stdin.isatty():
            terminal.note("Type a story with questions, then Ctrl-D (Ctrl-Z on Windows).")
        return text_files.decode(sys.stdin.buffer.read(), "The story")
    if os.path.isfile(story):  # noqa: PTH113 (Path.is_file raises for text as long as a story)
        return text_files.read(Path(story))
    if "?" not in story:
        said = literal(repr(story))
        raise SettingError(f"@story={said} is neither a file nor a story with a question mark.")
    return story


def _note_too_few_slots(model: Trained, scored: list[tuple[Adapted, dict[str, Any]]]) -> None:
    """Suggests `--memory_size` if a generator's sequences outgrow the memory, and some fail."""
    most = 0
    for task, scores in scored if model.slots else ():
        if task.length_fields and not task.dataset and scores.get("sequence_accuracy", 1) < 1:
            batch = next(task.scored("test", 64))
            most = max(most, int((batch.mask != 0).argmax(1).max()))
    if most > model.slots:
        terminal.note(
            f"Some sequences have {most} steps before their first answer, and the memory has "
            f"{model.slots} slots; try --memory_size={most}."
        )


def _at_length(task: Adapted, length: int) -> Adapted:
    """Returns the task with all its sequences of one length."""
    if not task.length_fields:
        raise SettingError("@lengths does not apply to a data set.")
    try:
        return adapt(dataclasses.replace(task.task, **dict.fromkeys(task.length_fields, length)))
    except SettingError as error:
        raise SettingError(f"@lengths has one that the task refuses: {error.for_flags}") from None


def score(
    model: Trained,
    lengths: list[int],
    stored: checkpoint.Stored,
    pictures: Pictures | None,
    **options: Any,
) -> Reply:
    """Scores a run from a checkpoint, and again at each of the lengths."""
    run = model.run
    task = adapt(run.task)  # type: ignore[arg-type]
    options["split"] = options["split"] or task.default_split()
    swept = {length: _at_length(task, length) for length in lengths}
    if pictures:  # before scoring, since it may be refused
        pictures.of_run(model, task, next(task.scored(options["split"], 8, options["seed"])))

    def scores(each: Adapted) -> dict[str, Any]:
        return evaluation.evaluate(run.config, run.params, each.task, **options)

    by_length = {length: scores(each) for length, each in swept.items()}
    result = scores(task) | {"checkpoint": str(stored.path), "step": run.step}
    _note_too_few_slots(
        model, [(task, result), *zip(swept.values(), by_length.values(), strict=True)]
    )
    lines = [display.scores(result)]
    if (reader := file_declaration(type(task.task))) and (description := task.describe()):
        lines.insert(0, description)
        if reader.description_key:
            result[reader.description_key] = description
    if by_length:
        result["lengths"] = by_length
        lines += ["", display.sweep(by_length)]
        if pictures and task.goal:
            pictures.of_sweep(by_length, stored.task["settings"][task.length_fields[-1]])
    return Reply(result, "\n".join(lines))
