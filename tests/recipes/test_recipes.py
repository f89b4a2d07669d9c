"""Which source gives each setting, as --print_recipe shows it."""

import dataclasses
import shutil
from pathlib import Path

import pytest
from helpers import SHIPPED

import dnc
from dnc._models import MODELS
from dnc._recipes import recipes


@pytest.fixture
def printed(cli):
    """Returns each setting's value and source, having checked that nothing was written."""

    def run(*flags):
        before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
        code, output, error = cli("train", "--print_recipe", *flags)
        assert code == 0, error
        assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before
        rows = (line.split(maxsplit=2) for line in output.splitlines() if line.startswith("  "))
        return {name: (value, source) for name, value, source in rows}

    return run


@pytest.fixture
def stored():
    Path("run").mkdir()
    shutil.copy(SHIPPED / "dnc_copy.npz", "run/checkpoint.npz")
    return dnc.load("run")


def test_a_new_run_shows_every_source(printed):
    rows = printed("--task=repeat_copy", "--preset=paper", "--num_bits=3", "--batch_size=5")
    assert rows["num_bits"] == ("3", "given")
    assert rows["batch_tokens"] == ("0", "follows from batch_size")
    assert rows["max_length"] == ("10", "preset paper, for all")
    assert rows["optimizer"] == ("'muon'", "preset paper, for dnc")
    assert rows["decay_iterations"] == ("8000", "preset paper, for muon")
    assert rows["min_length"] == ("1", "default")
    assert printed("--model=transformer")["optimizer"] == ("'adam'", "the model's own")


def test_a_resume_keeps_the_runs_settings_unless_a_preset_is_named(printed, stored):
    rows = printed("--checkpoint_dir=run", "--max_length=30")
    assert rows["max_length"] == ("30", "given") and rows["device"] == ("'auto'", "default")
    assert rows["batch_size"] == (str(stored.train_config.batch_size), "kept from the run")
    rows = printed("--checkpoint_dir=run", "--preset=default")
    assert rows["batch_size"] == ("4", "preset default, for all")


def test_deltanet_has_negative_eigenvalues_unless_it_was_stored_without():
    config, task, _ = dnc.recipe("copy", "deltanet", hidden_size=4, num_layers=1)
    compared = recipes.resolve(type(task), type(config), {}, purpose="compare")
    assert config.negative_eigenvalues and compared.values(type(config))["negative_eigenvalues"]
    old = dnc.recipe("mqar", "deltanet", negative_eigenvalues=False)
    kept = {name: value for part in old for name, value in dataclasses.asdict(part).items()}
    resumed = recipes.resolve(
        dnc.tasks.MQAR, type(config), {}, "paper", kept=kept, purpose="continue"
    )
    assert not resumed.values(type(config))["negative_eigenvalues"]


def test_a_preset_shrinks_batches_only_for_a_run_with_workers(printed, stored):
    resume = "--checkpoint_dir=run", "--preset=default"
    assert printed(*resume)["shrink_batch"] == ("False", "kept from the run")
    assert printed(*resume, "--workers=4")["shrink_batch"][0] == "True"


def test_the_optimizers_own_rate_is_shown(printed):
    rows = printed("--task=copy", "--model=gru", "--optimizer=rmsprop")
    assert rows["base_learning_rate"] == ("0.02", "default for rmsprop")


def test_a_file_in_place_of_a_folder_has_no_recipe(cli, stored):
    code, _, error = cli("train", "--print_recipe", "--checkpoint_dir=run/checkpoint.npz")
    assert code == 2 and "is a file" in error


def test_a_recipe_that_a_resume_would_refuse_is_not_printed(cli, stored):
    code, _, error = cli("train", "--print_recipe", "--checkpoint_dir=run", "--hidden_size=9")
    assert code == 2 and "--hidden_size=9 contradicts" in error


def test_fine_tuning_keeps_the_model_and_the_task_but_not_the_trainer(printed, stored):
    rows = printed("--init_from=run")
    assert rows["hidden_size"] == (str(stored.config.hidden_size), "kept from the run")
    assert rows["max_length"] == (str(stored.task.max_length), "kept from the run")
    assert rows["batch_size"] == ("4", "preset default, for all")
    assert printed("--init_from=run", "--preset=paper")["max_length"] == ("20", "default")


def test_a_preset_replaces_a_fine_tuned_tasks_settings_but_not_its_file(printed):
    Path("g.csv").write_text("source,target\na,b\n")
    task = dnc.tasks.Traversal(graph="g.csv", undirected=True, max_length=3)
    dnc.save(dataclasses.replace(dnc.load(SHIPPED / "dnc_traversal.npz"), task=task), "model.npz")
    rows = printed("--init_from=model.npz", "--preset=default")
    assert rows["graph"][1] == rows["undirected"][1] == "kept from the run"
    assert rows["max_length"] == ("12", "preset default, for all")


def test_a_new_task_and_a_new_model_need_only_a_line_in_a_registry(printed, monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Count(dnc.tasks.BaseTask):
        up_to: int = 3
        input_size = output_size = 1

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Leaky(dnc.GRUConfig):
        leak: float = 0.1

    monkeypatch.setitem(dnc.tasks.TASKS, "count", Count)
    monkeypatch.setitem(MODELS, "leaky", Leaky)
    rows = printed("--task=count", "--model=leaky", "--leak=0.5")
    assert (rows["up_to"], rows["leak"]) == (("3", "default"), ("0.5", "given"))


def test_the_resolver_takes_classes_that_are_in_no_registry():
    task, model = type("Mine", (dnc.tasks.Copy,), {}), type("Variant", (dnc.NTMConfig,), {})
    config, built, _ = recipes.resolve(task, model, {"max_length": 5}).build()
    assert (type(config), config.memory_size, type(built), built.max_length) == (
        model,
        128,
        task,
        5,
    )
