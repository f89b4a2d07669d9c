"""Scores a checkpoint, plots it, or uses it to answer, predict or generate.

    python evaluate.py --checkpoint_dir runs/RUN --lengths 20,40,120 --memory_size 128 --plots out

Task flags and --memory_size override the stored settings, but cannot change the channels.
"""

import dataclasses
import json
import re
from typing import Any

import jax

from dnc._checkpoints import checkpoint, files, log
from dnc._checkpoints.run import Run
from dnc._cli import actions, command, startup, stored_runs, terminal
from dnc._cli.pictures import Pictures
from dnc._evaluation.trained import Trained
from dnc._runtime import devices
from dnc._util import checks
from dnc.tasks import TASKS
from dnc.tasks._adapter import offered
from dnc.tasks._capabilities import (
    AnswersQuestions,
    AnswersStories,
    Reply,
    file_declaration,
    input_files,
)

_NUMBERS = r"\s*\d{1,12}\s*(,\s*\d{1,12}\s*)*"
_MAIN_FLAGS = (
    *("checkpoint_dir", "best", "data", "json", "lengths"),
    *("memory_size", "plots", "story", "predict", "generate"),
)
_ACTION_OPTIONS = {
    "predict": ("like_targets", "probabilities"),
    "generate": ("num_characters", "temperature"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """What to do with a checkpoint.

    Attributes:
        checkpoint_dir: A run's folder, or a checkpoint file.
        best: Open the folder's best checkpoint on validation, in place of its last.
        task: The task's name. It must be the one that the model was trained on.
        memory_size: Memory slots to run with. By default the model's own, or more for a long story
            or question.
        other_equations: Run the model even if its code differs from what it was trained with.
        json: Print one JSON object.
        num_sequences: Sequences to score. By default 2,048, or all those of a data set's split.
        split: test or validation. By default the test, unless the data has none.
        lengths: Score each of these lengths, such as 20,40,80. For recall they count items.
        plots: A folder to write pictures into.
        plot_format: png (the default), pdf or svg; or several, as in png,pdf.
        story: A story with questions for a bAbI model to answer: text, a file, or - to type it.
        question: A question about --graph, as names with commas between: a start and the edges to
            follow, or for shortest_path a start and a goal.
        predict: A file to write predictions for --data into: .npz for arrays, CSV for a table.
        like_targets: Give each prediction for arrays the shape that a target had.
        probabilities: Predict each class's or bit's probability.
        generate: A prompt for a model of a text to continue.
        num_characters: How many characters to generate. By default, 500.
        temperature: What the logits are divided by in generating; 0 takes the likeliest. By
            default, 1.
        export: An .npz file to write the model into, without the optimizer's state and data path.
        seed: Which sequences a generated task draws, which labels a question's graph gets, or which
            characters are generated.
        device: Where to run: cpu, gpu, gpu:N or auto.
        kernel: The code that runs the model: auto, jax or fused.
    """

    checkpoint_dir: str = ""
    best: bool = False
    task: str | None = None
    memory_size: int | None = None
    other_equations: bool = False
    json: bool = False
    num_sequences: int | None = None
    split: str | None = None
    lengths: str | None = None
    plots: str | None = None
    plot_format: str | None = None
    story: str | None = None
    question: str | None = None
    predict: str | None = None
    like_targets: bool = True
    probabilities: bool = False
    generate: str | None = None
    num_characters: int | None = None
    temperature: float | None = None
    export: str | None = None
    seed: int = 0
    device: str = "auto"
    kernel: str = "auto"

    def __post_init__(self) -> None:
        if not self.checkpoint_dir:
            raise checks.SettingError(
                "@checkpoint_dir is needed: a run's folder or a checkpoint file."
            )
        devices.check_device(self.device)
        if self.plot_format and not self.plots:
            raise checks.SettingError("@plot_format needs @plots, a folder to write into.")
        for action in _ACTION_OPTIONS:
            if getattr(self, action) is None and (unused := list(self.options_of(action))):
                raise checks.SettingError(f"@{unused[0]} needs @{action}.")
        names = "lengths", "story", "question", "predict", "generate", "export"
        asked = [name for name in names if getattr(self, name) is not None]
        if self.plots and (self.predict or self.export or self.generate is not None):
            asked.append("plots")
        if len(asked) > 1:
            raise checks.SettingError(
                f"@{asked[0]} does not go with @{asked[1]}; run them in turn."
            )
        if self.lengths is not None and not re.fullmatch(_NUMBERS, self.lengths):
            raise checks.SettingError(f"@lengths={self.lengths} must be numbers, such as 20,40,80.")

    def options_of(self, action: str) -> dict[str, Any]:
        """Returns those of an action's own flags that were given."""
        values = {name: getattr(self, name) for name in _ACTION_OPTIONS[action]}
        return {
            name: value for name, value in values.items() if value is not getattr(Request, name)
        }


def make_command() -> command.Command:
    """Returns the flags of evaluate.py."""
    made = command.Command(__doc__ or "", _MAIN_FLAGS)
    made.add("Evaluation", [Request])
    made.add("Tasks", TASKS.values())
    return made


def _open(request: Request, stored: checkpoint.Stored, given: command.Settings) -> Run:
    """Returns the stored run, with the memory and the task that the flags ask for."""
    name, config = stored.task["name"], stored.config()
    if not request.other_equations:
        stored.check_equations(config, files.OTHER_EQUATIONS)
    if name not in TASKS:
        raise checks.UserError(
            f"{stored.path} has a task of your own, {name}; score it with dnc.evaluate."
        )
    if request.task not in (None, name):
        raise checks.SettingError(
            f"@task={request.task} contradicts the checkpoint, which is for {name}."
        )
    if reader := file_declaration(TASKS[name]):
        path, unused = reader.path_setting, sorted(given.keys() & reader.unused_with_file)
        if given.get(path) and unused:
            raise checks.SettingError(f"@{unused[0]} has no effect with @{path}; drop one of them.")
    if request.memory_size is not None:
        given = given | {"memory_size": request.memory_size}
    _, (config, task, _) = stored_runs.continued(stored, given)
    return stored.logged_run(config, task)


def _answer(request: Request, model: Trained, pictures: Pictures | None) -> Reply:
    """Has the task answer a story or a question."""
    task, plot = model.run.task, pictures.plot if pictures else None
    if request.story is not None:
        reader = offered(task, AnswersStories, "story")
        return reader.answer_story(model, actions.story_text(request.story), plot)
    graph = offered(task, AnswersQuestions, "question")
    return graph.answer_question(model, request.question or "", request.seed, plot)


def _perform(request: Request, given: command.Settings) -> Reply:
    """Opens the checkpoint, and dispatches to the action that the flags ask for."""
    stored = files.read(request.checkpoint_dir, request.best)
    run = _open(request, stored, given)
    model = Trained(run, request.kernel, keep_slots=request.memory_size is not None)
    if request.generate is not None:
        options = request.options_of("generate")
        return actions.generate(
            run, request.generate, seed=request.seed, kernel=request.kernel, **options
        )
    if output := request.export or request.predict:
        inputs = [stored.path, *input_files(stored.changed_task({})), *input_files(run.task)]
        if request.predict:
            return actions.predict(model, output, inputs, **request.options_of("predict"))
        return actions.export(run, stored, files.writable(output, files.MODEL, *inputs))

    pictures = Pictures(request.plots, request.plot_format or "png") if request.plots else None
    if request.story is not None or request.question is not None:
        reply = _answer(request, model, pictures)
    else:
        if "loss" in stored.own:
            terminal.note("The run had a loss of your own; `loss` here is the default one.")
        lengths = sorted({int(n) for n in request.lengths.split(",")}) if request.lengths else []
        names = "num_sequences", "split", "seed", "device", "kernel"
        options = {name: getattr(request, name) for name in names}
        reply = actions.score(model, lengths, stored, pictures, **options)
    if not pictures:
        return reply
    pictures.figures |= reply.figures
    return reply._replace(text=f"{reply.text}\n{pictures.write()}")


def _main(given: command.Settings) -> None:
    request = command.take(Request, given)
    startup.start(request.device)
    with jax.default_device(devices.find(request.device)[0]):
        reply = _perform(request, given)
    terminal.say(json.dumps(log.finite(reply.result)) if request.json else reply.text)


def main() -> None:
    """Runs evaluate.py."""
    make_command().run(_main)
