"""What evaluate.py does with a run. Each action returns a JSON object and a text."""

import csv
import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from dnc._checkpoints import checkpoint, files
from dnc._checkpoints.run import Run, Snapshot
from dnc._cli import display, dry_run, terminal
from dnc._cli.pictures import Pictures, trace
from dnc._evaluation import evaluation, generation, prediction
from dnc._models import MemoryConfig
from dnc._recipes import recipes
from dnc._util.checks import SettingError, literal
from dnc.tasks import ArrayFile, Babi, Table, Text
from dnc.tasks._adapter import Adapted
from dnc.tasks.babi import stories as _stories
from dnc.tasks.data import text_files
from dnc.tasks.data.dataset import DataSet
from dnc.tasks.graphs.base import GraphTask

Result = tuple[dict[str, Any], str]
_MOST_SLOTS_UNASKED = 1024  # with temporal links, a question's time grows as the cube of its steps


def export(run: Run, stored: checkpoint.Stored, path: Path) -> Result:
    """Writes the model without the optimizer's state and the data's path."""
    task: Any = run.task
    if getattr(task, "graph", None):
        task = stored.changed_task({"graph": None})
    task = dataclasses.replace(task, **recipes.among(type(task), {"data": ""}))
    files.write_atomically(path, checkpoint.encode(Snapshot(dataclasses.replace(run, task=task))))
    return {"export": str(path)}, f"Wrote {path}"


def predict(run: Run, path: Path, kernel: str, options: dict[str, Any]) -> Result:
    """Writes predictions for the inputs in the task's file."""
    task = run.task
    if not (isinstance(task, ArrayFile | Table) and task.data):
        raise SettingError(
            "@predict needs a model trained with @task=arrays or table, and inputs in @data."
        )
    if isinstance(task, ArrayFile):
        data, shape = prediction.of_file(run, task, kernel=kernel, **options)
        files.write_atomically(path, data)
        text = f"Wrote predictions of shape {shape} to {path}"
        return {"predict": str(path), "shape": shape}, text
    if "probabilities" in options:
        raise SettingError("@probabilities does not apply to a table.")
    if path.suffix.lower() in (".npz", ".parquet", ".xlsx"):
        raise SettingError("For a table, @predict writes CSV; name a file such as forecasts.csv.")
    forecasts = prediction.forecasts(run, task.data, kernel)
    files.write_atomically(path, forecasts.as_csv())
    rows = len(next(iter(forecasts.columns.values())))
    return {"predict": str(path), "rows": rows}, f"Wrote {rows:,} forecasts to {path}"


def generate(run: Run, prompt: str, **options: Any) -> Result:
    """Has a model of a text continue a prompt."""
    text = generation.generate(run, prompt, **options)
    return {"prompt": prompt, "text": text}, prompt + text


def _story_text(story: str) -> str:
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


def _with_slots(run: Run, slots: int) -> Run:
    return dataclasses.replace(run, config=dataclasses.replace(run.config, memory_size=slots))  # type: ignore[call-arg]


def answer(
    run: Run, story: str, kernel: str, pictures: Pictures | None, keep_slots: bool = False
) -> Result:
    """Has a bAbI model answer the questions in a story, with the slots that it needs."""
    task = run.task
    if not isinstance(task, Babi):
        raise SettingError("@story needs a model trained with @task=babi.")
    stories, pairs = _stories.apart(_story_text(story)), []
    for number, (symbols, inputs) in enumerate(map(task.encode, stories)):
        sized = run
        if isinstance(run.config, MemoryConfig) and not keep_slots:
            sized = _with_slots(run, task.slots_for(symbols, run.config.memory_size))
        outputs = prediction.outputs(sized, kernel, inputs[None], np.array([len(inputs)]))
        pairs += task.answers(symbols, outputs[0])
        if pictures and number == 0:
            pictures.of_reading(trace(sized, inputs), inputs, task)
    lines = [f"{question} {answer}" for question, answer in pairs]
    if pictures:
        lines.append(pictures.write() + (", for the first story" if len(stories) > 1 else ""))
    return {"answers": [{"question": q, "answer": a} for q, a in pairs]}, "\n".join(lines)


def ask(
    run: Run, text: str, seed: int, kernel: str, pictures: Pictures | None, keep_slots: bool = False
) -> Result:
    """Has a model answer a question about a file's graph, and says whether it is right."""
    if not isinstance(run.task, GraphTask):
        raise SettingError("@question needs a model of traversal, shortest_path or inference.")
    names = next(csv.reader([" ".join(text.split())], skipinitialspace=True))
    question = run.task.ask(*names, seed=seed)
    steps = question.batch.inputs.shape[1]
    if isinstance(run.config, MemoryConfig) and run.config.memory_size < steps and not keep_slots:
        if steps > _MOST_SLOTS_UNASKED:
            raise SettingError(
                f"This question needs a slot for each of its {steps:,} steps, which is slow. Use a "
                f"part of the graph, or set @memory_size={steps}."
            )
        run = _with_slots(run, steps)
    played = dry_run.play(run, question.task, question.batch, kernel)
    answer = question.answer(played, dry_run.outputs(run, played.inputs, kernel))
    lines = display.route(answer.steps)
    if answer.correct:
        lines.append("That is right.")
    else:
        lines += ["That is wrong. A right answer is:", *display.route(answer.expected)]
    if pictures:
        pictures.of_question(run, question, played, answer)
        lines.append(pictures.write())
    return answer._asdict(), "\n".join(lines)


def _note_crowding(run: Run, scored: list[tuple[Any, dict[str, Any]]]) -> None:
    """Points to `--memory_size` if a generator's sequences outgrow the memory, and some fail."""
    if not isinstance(run.config, MemoryConfig):
        return
    most = 0
    for task, scores in scored:
        adapted = Adapted(task)
        is_generated = hasattr(task, adapted.length_settings[-1]) and not isinstance(task, DataSet)
        if is_generated and scores.get("sequence_accuracy", 1) < 1:
            batch = next(adapted.scored("test", 64))
            most = max(most, int((batch.mask != 0).argmax(1).max()))
    if most > run.config.memory_size:
        terminal.note(
            f"Some sequences have {most} steps before their first answer, and the memory has "
            f"{run.config.memory_size} slots; try --memory_size={most}."
        )


def score(
    run: Run,
    lengths: list[int],
    stored: checkpoint.Stored,
    pictures: Pictures | None,
    **options: Any,
) -> Result:
    """Scores a run from a checkpoint, and again at each of the lengths."""
    task: Any = run.task
    adapted = Adapted(task)
    names, options["split"] = adapted.length_settings, options["split"] or adapted.default_split()
    if lengths and not set(names) <= set(recipes.settable(type(task))):
        raise SettingError("@lengths does not apply to a data set.")
    try:
        swept = {n: dataclasses.replace(task, **dict.fromkeys(names, n)) for n in lengths}
    except SettingError as error:
        raise SettingError(f"@lengths has one that the task refuses: {error.for_flags}") from None
    if pictures:  # before scoring, since it may be refused
        pictures.of_run(run, next(adapted.scored(options["split"], 8, options["seed"])))
    by_length = {
        n: evaluation.evaluate(run.config, run.params, t, **options) for n, t in swept.items()
    }
    result: dict[str, Any] = evaluation.evaluate(run.config, run.params, task, **options)
    result |= {"checkpoint": str(stored.path), "step": run.step}
    _note_crowding(run, [(task, result), *zip(swept.values(), by_length.values(), strict=True)])
    lines = [task.describe()] if isinstance(task, Babi | Table | Text) else []
    lines.append(display.scores(result))
    if isinstance(task, GraphTask) and task.graph:
        result["graph"] = task.describe()
        lines.insert(0, result["graph"])
    if by_length:
        result["lengths"] = by_length
        lines += ["", display.sweep(by_length)]
    if pictures:
        if by_length and adapted.goal:
            pictures.of_sweep(by_length, stored.task["settings"][names[-1]])
        lines.append(pictures.write())
    return result, "\n".join(lines)
