"""What a model trained on a user's data says of new inputs."""

from typing import Any

from dnc._checkpoints.run import Run
from dnc._evaluation.trained import Trained
from dnc.tasks import _adapter
from dnc.tasks._capabilities import Predicts


def predict(
    run: Run,
    inputs: Any,
    lengths: Any = None,
    *,
    kernel: str = "auto",
    like_targets: bool = True,
    probabilities: bool = False,
    padding: str | None = None,
    pad_value: float | None = None,
) -> Any:
    """Returns the bits, labels or values that a model trained on arrays or a table gives.

    Args:
        run: From `dnc.train` or `dnc.load`, with `Arrays`, `ArrayFile` or `Table` as its task.
        inputs: In any arrangement that `Arrays` takes, in the original units, and padded as in
            training. For a table, the path of a file with the same columns.
        lengths: The steps in each sequence.
        kernel: As for `dnc.apply`.
        like_targets: Give each prediction the shape that a target had. If false, bits and real
            values have one axis of channels, even for one channel, and labels have none.
        probabilities: Give each bit's probability, or an axis with each class's.
        padding: The side that is padded, or "none", if it is not that of training.
        pad_value: What the padding holds, if it is not that of training.

    Returns:
        A prediction for each step, arranged like the inputs; or one for each sequence, if the
        targets were. For a table, a dict of columns, as for `pandas.DataFrame`.
    """
    given = {"padding": padding, "pad_value": pad_value, "probabilities": probabilities or None}
    options = {name: value for name, value in given.items() if value is not None}
    task: Predicts = _adapter.offered(run.task, Predicts, "predict")
    return task.predict(Trained(run, kernel), inputs, lengths, like_targets=like_targets, **options)
