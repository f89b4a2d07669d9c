"""Checkpoints that the release wrote open whole, and resume as they did there.

The files in tests/data/release are never made again. Later versions may sum in another order, so
what is computed is compared to float32 rounding, and only what is stored is compared exactly.
"""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from data.release import cases
from data.release.cases import CASES, FOLDER, RESUMED_STEP, SAVED_STEP, named
from helpers import assert_close, assert_same, logged

import dnc

ROUNDING = 1e-4
QUICK = {"dnc_adam_sync", "ntm_rmsprop_hogwild"}


def facts(name):
    return json.loads((FOLDER / name / "expected.json").read_text())


def read(name, file):
    """Returns the parameters in an .npz file, and its other arrays."""
    with np.load(FOLDER / name / file) as archive:
        others = dict(archive)
    return {key: others.pop(key) for key in list(others) if key.startswith("params/")}, others


def load(name, location):
    return dnc.load(location, config=CASES[name].config if name == "nested" else None)


def assert_holds(actual, recorded, where="run"):
    """Compares an object with the JSON of its fields. It may have gained others since."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            member = actual[key] if isinstance(actual, dict) else getattr(actual, key)
            assert_holds(member, value, f"{where}.{key}")
    elif isinstance(recorded, list):
        assert len(actual) == len(recorded), where
        for index, value in enumerate(recorded):
            assert_holds(actual[index], value, f"{where}[{index}]")
    else:
        assert actual == recorded, where


def assert_resumed(name, run):
    recorded, (params, _) = facts(name), read(name, "expected.npz")
    assert (run.step, run.sequences, run.outcome) == (RESUMED_STEP, 4 * RESUMED_STEP, "finished")
    assert run.seconds > recorded["seconds"]
    assert_close(named(run.params), params, ROUNDING)
    assert_holds(run.metrics[:-1], recorded["metrics"])
    assert run.metrics[-1]["loss"] == pytest.approx(recorded["resumed_loss"], rel=ROUNDING)
    for score, value in recorded["resumed_scores"].items():
        # An output near zero may round to the other side, and change a count by one.
        assert run.scores[score] == pytest.approx(value, ROUNDING, 1e-3 * ("accuracy" in score))


def test_every_stored_run_is_a_case():
    assert {file.parent.name for file in FOLDER.glob("*/checkpoint.npz")} == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_a_checkpoint_opens_whole(name):
    run, case = load(name, FOLDER / name), CASES[name]
    config = case.config
    if hasattr(config, "start"):  # which was the only one in the release
        config = dataclasses.replace(config, start="plain")
    assert (run.config, run.train_config) == (config, case.settings)
    if type(case.task) in dnc.tasks.TASKS.values():
        assert run.task == case.task
    assert (run.step, run.directory) == (SAVED_STEP, FOLDER / name)
    assert_holds(run, {key: value for key, value in facts(name).items() if "resumed" not in key})
    assert_same(named(run.params), read(name, "checkpoint.npz")[0])
    _, expected = read(name, "expected.npz")
    assert_close(dnc.apply(run.config, run.params, expected["inputs"]), expected["outputs"], 1e-5)


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CASES],
)
def test_a_checkpoint_resumes(name):
    folder = shutil.copytree(FOLDER / name, "run")
    run = load(name, folder)
    settings = cases.resumed_settings(run.train_config)
    resumed = dnc.train(run.config, cases.task_with_data(name), settings, folder, quiet=True)
    assert_resumed(name, resumed)
    assert_resumed(name, load(name, folder))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, flag", [("dnc_adam_hogwild", "--workers=1"), ("ntm_rmsprop_sync", "--kernel=jax")]
)
def test_the_command_resumes_with_the_stored_settings(name, flag, cli):
    shutil.copytree(FOLDER / name, "run")
    flags = "--checkpoint_dir=run", f"--num_training_iterations={RESUMED_STEP}", "--device=cpu"
    code, _, error = cli("train", *flags, flag)
    assert code == 0, error
    assert_resumed(name, dnc.load("run"))
    assert [row["step"] for row in logged("run")] == [3, SAVED_STEP, RESUMED_STEP]
