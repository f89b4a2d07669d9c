"""Runs that commit 1c6bcd3 wrote open, score, predict and resume as they did there.

The files in tests/data/1c6bcd3 are never made again. Another processor rounds differently, so what
is computed is compared to a tolerance.
"""

import csv
import importlib
import json
import re
import shutil

import numpy as np
import pytest
from helpers import assert_close, logged

import dnc
from dnc._checkpoints import files
from dnc._compare import terms
from dnc.tasks._adapter import adapt

cases = importlib.import_module("data.1c6bcd3.cases")
STORED, DATA = cases.FOLDER / "stored", cases.FOLDER / "data"
NAMES = sorted(folder.name for folder in STORED.iterdir())
OF_DATA = [name for name in NAMES if name.startswith(("arrays", "table", "text"))]
ROUNDING = 1e-4


def quick(names, *chosen):
    """Returns the names, with all but the chosen ones marked slow."""
    return [n if n in chosen else pytest.param(n, marks=pytest.mark.slow) for n in names]


def facts(name):
    return json.loads((STORED / name / "expected.json").read_text())


def arrays(name):
    return cases.arrays_in(STORED / name / "expected.npz")


def assert_scores(actual, recorded):
    """Compares the scores that the release had. There may be more."""
    for score, value in recorded.items():
        assert actual[score] == pytest.approx(value, ROUNDING), score


def assert_resumed(name, run):
    recorded = facts(name)
    assert {field: getattr(run, field) for field in recorded["resumed"]} == recorded["resumed"]
    assert_close(cases.flat(run.params), arrays(name)["resumed"], 1e-5)
    assert_scores(run.scores, recorded["resumed_scores"])
    assert dnc.load(run.directory, best=True).step == recorded["resumed_best_step"]
    assert [row["step"] for row in logged(run.directory)] == [3, 6, cases.RESUMED_STEP]


def test_every_model_has_a_stored_run():
    kinds = {type(dnc.load(STORED / name).config) for name in NAMES}
    models = "DNC", "NTM", "SAM", "SDNC", "LSTM", "GRU", "Transformer", "DeltaNet"
    assert kinds == {getattr(dnc, f"{m}Config") for m in models} | {cases.Gentle, cases.Shallow}


@pytest.mark.parametrize("name", NAMES)
def test_a_run_opens(name):
    run, recorded = dnc.load(STORED / name), facts(name)
    assert {field: getattr(run, field) for field in recorded["progress"]} == recorded["progress"]
    assert dnc.load(STORED / name, best=True).step == recorded["best_step"]
    assert_close(cases.outputs(run), arrays(name)["outputs"], 1e-5)


def test_a_transformer_keeps_the_window_that_it_was_trained_with():
    for name in "transformer_mqar", "own_transformer":
        assert dnc.load(STORED / name).config.memory_size == 2048


@pytest.mark.parametrize("name", quick(NAMES, "gru_babi", *OF_DATA))
def test_a_run_scores(name):
    for best, key in (False, "scores"), (True, "best_scores"):
        scores = cases.scores(name, dnc.load(STORED / name, best=best), DATA)
        for split, recorded in facts(name)[key].items():
            assert_scores(scores[split], recorded)


@pytest.mark.parametrize("name", OF_DATA)
def test_a_run_predicts(name):
    predicted = cases.predictions(name, dnc.load(STORED / name), DATA)
    recorded = {k.partition("/")[2]: v for k, v in arrays(name).items() if "/" in k}
    assert predicted.keys() == recorded.keys()
    for column, values in recorded.items():
        assert predicted[column].shape == values.shape
        if values.dtype.kind == "f":
            np.testing.assert_allclose(predicted[column], values, ROUNDING, 1e-5)
        else:
            np.testing.assert_array_equal(predicted[column], values)


@pytest.mark.parametrize("name", quick(NAMES, "arrays_appended", "table_dated", "text_in_chunks"))
def test_a_run_resumes(name):
    folder = shutil.copytree(STORED / name, "run")
    assert_resumed(name, cases.resume(name, folder, DATA))
    assert_resumed(name, dnc.load(folder))


@pytest.mark.parametrize("name", quick(cases.ON_FILES, "arrays_real"))
def test_the_commands_score_and_resume_a_run(name, cli):
    shutil.copytree(STORED / name, "run")
    setting, file = cases.ON_FILES[name]
    flags = "--checkpoint_dir=run", f"--{setting}={DATA / file}", "--device=cpu"
    few = ["--num_sequences=8"] if setting == "graph" else []
    code, output, error = cli("evaluate", *flags, *few, "--split=validation", "--best", "--json")
    assert (code, error) == (0, "")
    assert_scores(json.loads(output), facts(name)["best_scores"]["validation"])
    code, _, error = cli("train", *flags, f"--num_training_iterations={cases.RESUMED_STEP}")
    assert code == 0, error
    assert_resumed(name, dnc.load("run"))


def checkpoints(folder):
    return {file: file.read_bytes() for file in folder.rglob("*.npz")}


@pytest.mark.slow
def test_a_comparison_goes_on_without_training_again(tmp_path):
    folder = shutil.copytree(cases.FOLDER / "comparison", tmp_path / "comparison")
    before = checkpoints(folder)
    recorded = list(csv.DictReader((folder / "results.csv").read_text().splitlines()))
    rows = cases.compare(folder, DATA).rows
    assert checkpoints(folder) == before
    assert [
        {column: "" if row[column] is None else str(row[column]) for column in recorded[0]}
        for row in rows
    ] == recorded
    assert {dnc.load(file).step for file in before} == {4}


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["targets", "shops.csv", "batch_size"])
def test_a_comparison_refuses_what_has_changed(changed, tmp_path):
    folder = shutil.copytree(cases.FOLDER / "comparison", tmp_path / "comparison")
    data, real = shutil.copytree(DATA, tmp_path / "data"), cases.arrays_in(DATA / "real.npz")
    real["targets"][0] += changed == "targets"
    np.savez(data / "real.npz", **real)
    if changed == "shops.csv":
        text = (data / changed).read_text()
        (data / changed).write_text(re.sub("(2021-03-08,north,.*,).*", r"\g<1>900.0", text))
    with pytest.raises(ValueError, match="batch_size" if changed == "batch_size" else "data"):
        cases.compare(folder, data, batch_size=4 + (changed == "batch_size"))


def test_a_comparison_tells_an_earlier_split_from_todays():
    """The release held out no sequence of one of the three classes in arrays_text_labels."""
    for name, task, differs in [
        ("arrays_text_labels", cases.in_memory("arrays_text_labels", DATA), True),
        ("arrays_real", dnc.tasks.ArrayFile(data=DATA / "real.npz"), False),
    ]:
        assert terms.has_other_split(adapt(task), files.read(STORED / name)) == differs


@pytest.mark.slow
def test_a_comparison_takes_another_seed(tmp_path):
    folder = shutil.copytree(cases.FOLDER / "comparison", tmp_path / "comparison")
    before = checkpoints(folder)
    rows = cases.compare(folder, DATA, seeds=2).rows
    assert before.items() < checkpoints(folder).items()
    assert [row["seed"] for row in rows].count(1) == len(rows) / 2
