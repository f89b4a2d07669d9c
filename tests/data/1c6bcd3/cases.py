"""What write.py and the tests both do with a stored run, through the public API alone."""

import dataclasses
from pathlib import Path

import jax
import numpy as np

import dnc

FOLDER = Path(__file__).parent
SAVED_STEP, RESUMED_STEP = 6, 9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gentle(dnc.NTMConfig):
    """A user's variant. Its checkpoint has a null for each option that was None."""

    gain: float = 0.5

    def read_out(self, params, hidden, read_words, key):
        return self.gain * super().read_out(params, hidden, read_words, key)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shallow(dnc.TransformerConfig):
    num_layers: int = 1


# Runs on arrays in memory: the file that has them, and the settings that they were given with.
IN_MEMORY = {
    "arrays_text_labels": ("labels.npz", dict(padding="left", pad_value=0)),
    "arrays_tokens": ("tokens.npz", dict(input_kind="token")),
}
# Runs on a file: the setting that names it, and its name.
ON_FILES = {
    "sdnc_graph_file": ("graph", "graph.csv"),
    "gru_babi": ("data", "qa1_train.txt"),
    "arrays_real": ("data", "real.npz"),
    "arrays_appended": ("data", "appended.npz"),
    "table_dated": ("data", "shops.csv"),
    "table_in_row_order": ("data", "levels.csv"),
    "text_in_chunks": ("data", "text.txt"),
}
COMPARISON = dict(
    seeds=1,
    learning_rates=[0.01],
    hidden_size=4,
    num_layers=1,
    num_heads=1,
    max_length=3,
    batch_size=4,
    num_training_iterations=4,
    num_sequences=8,
    device="cpu",
)


def compare(folder, data, **changes):
    tasks = {
        "parity": "parity",
        "arrays": dnc.tasks.ArrayFile(data=str(data / "real.npz")),
        "table": dnc.tasks.Table(
            data=str(data / "shops.csv"), target="sales", group_column="shop", window=4
        ),
    }
    return dnc.compare(["lstm", "transformer"], tasks, folder, quiet=True, **COMPARISON | changes)


def arrays_in(file):
    with np.load(file) as archive:
        return dict(archive)


def in_memory(name, data, **more):
    file, settings = IN_MEMORY[name]
    return dnc.tasks.Arrays(**arrays_in(data / file), **settings, **more)


def task_of(name, run, data):
    """Returns a run's task, with its data from a folder."""
    if name in IN_MEMORY:
        return in_memory(name, data, encoding=run.task.encoding)
    if name in ON_FILES:
        setting, file = ON_FILES[name]
        return dataclasses.replace(run.task, **{setting: str(data / file)})
    return run.task


def outputs(run):
    size = run.config.input_size
    inputs = np.sin(np.arange(10.0 * size) ** 2).reshape(2, 5, size).astype(np.float32)
    if run.config.token_embedding_size:
        inputs = inputs.argmax(-1).astype(np.int32)
    return np.asarray(dnc.apply(run.config, run.params, inputs))


def scores(name, run, data):
    """Returns the scores on each split. The test of arrays is other data, where a case has any."""
    task = task_of(name, run, data)
    splits = {"validation": task} | ({} if name.startswith("arrays") else {"test": task})
    if name == "arrays_real":
        splits["test"] = dataclasses.replace(task, data=str(data / "new.npz"))
    is_generated = name not in IN_MEMORY and ON_FILES.get(name, [""])[0] != "data"
    options = dict(device="cpu", num_sequences=8 if is_generated else None)
    return {
        split: dict(dnc.evaluate(run.config, run.params, each, split=split, **options))
        for split, each in splits.items()
    }


def predictions(name, run, data):
    """Returns what a model of the user's data predicts, as named arrays."""
    file = data / (IN_MEMORY[name][0] if name in IN_MEMORY else ON_FILES[name][1])
    if name.startswith("table"):
        return {key: np.array(list(cells)) for key, cells in dnc.predict(run, str(file)).items()}
    if name.startswith("text"):
        return {"text": np.array(dnc.generate(run, "17 a", num_characters=8, temperature=0))}
    arrays = arrays_in(file)
    given = run, arrays["inputs"], arrays.get("lengths")
    return {"predictions": dnc.predict(*given, like_targets=True)}


def resume(name, folder, data):
    run = dnc.load(folder)
    task = in_memory(name, data) if name in IN_MEMORY else task_of(name, run, data)
    settings = dataclasses.replace(run.train_config, num_training_iterations=RESUMED_STEP)
    return dnc.train(run.config, task, settings, folder, quiet=True)


def flat(params):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)])
