"""Scores a checkpoint, draws it, or has it answer.

    python evaluate.py --checkpoint_dir runs/RUN --lengths 20,40,120 --memory_size 128 --plots out

Task flags and --memory_size override the stored settings.
"""

import dataclasses
import json

from dnc import _checks
from dnc._cli import command, runtime
from dnc._training import log
from dnc._training.config import check_device
from dnc.tasks import TASKS


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """What to do with a checkpoint.

    Attributes:
        checkpoint_dir: A run's folder, or a checkpoint file.
        task: The task's name. It must be the one that the model was trained on.
        memory_size: Memory slots to run with.
        json: Print one JSON object.
        num_sequences: Sequences to score. By default 2,048, or all those of a data set's split.
        split: test (the default) or validation.
        lengths: Score each of these lengths, such as 20,40,80. For recall they count items.
        plots: A folder to write pictures into.
        story: A story with questions for a bAbI model to answer: text, a file, or - to type it.
        predict: An .npz file to write predictions into, for the inputs in --data.
        export: An .npz file to write the model into, without the optimizer's state and data path.
        seed: Which sequences a generated task draws.
        device: Where to run: cpu, gpu, gpu:N or auto.
        kernel: The code that runs the model: auto, jax or fused.
    """

    checkpoint_dir: str = ""
    task: str | None = None
    memory_size: int | None = None
    json: bool = False
    num_sequences: int | None = None
    split: str = "test"
    lengths: str | None = None
    plots: str | None = None
    story: str | None = None
    predict: str | None = None
    export: str | None = None
    seed: int = 0
    device: str = "auto"
    kernel: str = "auto"

    def __post_init__(self) -> None:
        if not self.checkpoint_dir:
            raise _checks.SettingError(
                "@checkpoint_dir is needed: a run's folder or a checkpoint file."
            )
        check_device(self.device)
        actions = [
            n for n in ("lengths", "story", "predict", "export") if getattr(self, n) is not None
        ]
        actions += ["plots"] * bool(self.plots and (self.predict or self.export))
        if len(actions) > 1:
            raise _checks.SettingError(
                f"@{actions[0]} does not go with @{actions[1]}; run them in turn."
            )
        if self.lengths is not None and not all(
            n.strip().isdecimal() for n in self.lengths.split(",")
        ):
            raise _checks.SettingError(
                f"@lengths={self.lengths} must be numbers, such as 20,40,80."
            )


def make_command() -> command.Command:
    """Returns the flags of evaluate.py."""
    made = command.Command(__doc__ or "")
    made.add("Evaluation", [Request])
    made.add("Tasks", TASKS.values())
    return made


def _main(given: command.Settings) -> None:
    request = command.take(Request, given)
    runtime.start(request.device)
    from dnc._cli import actions  # it imports this module

    result, text = actions.perform(request, given)
    command.say(json.dumps(log.finite(result)) if request.json else text)


def main() -> None:
    """Runs evaluate.py."""
    make_command().run(_main)
