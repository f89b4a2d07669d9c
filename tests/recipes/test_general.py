"""The general recipe: the same on every task, and beneath the presets of a user's task."""

import dataclasses
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SHIPPED

import dnc
from dnc import tasks
from dnc._cli.compare import SUITE
from dnc._models import MODELS
from dnc._recipes import recipes
from dnc._recipes.fields import settable

MEMORIES = "dnc", "ntm", "sam", "sdnc"


class Delay(tasks.BaseTask):
    """Bits, to be repeated one step later. It has no presets and no curriculum."""

    input_size = output_size = 1

    def sample(self, rng, batch_size):
        bits = rng.integers(0, 2, (batch_size, 5, 1))
        return tasks.Batch(bits[:, 1:], bits[:, :-1], np.tile([0, 1, 1, 1], (batch_size, 1)))


def settings_of(recipe):
    config, _, train = recipe
    return {name: getattr(config, name) for name in settable(type(config))} | vars(train)


def with_preset(group="all", **settings):
    return type("Mine", (Delay,), {"presets": {"default": {group: settings}}})


def stop(run):
    return True


@pytest.mark.parametrize("model", MODELS)
def test_it_is_the_same_on_all_tasks_of_the_suite(model):
    first, *others = (settings_of(dnc.recipe(name, model, "general")) for name in SUITE)
    assert len(others) == 14 and all(other == first for other in others)


@pytest.mark.parametrize("model", MEMORIES)
def test_a_task_without_presets_gets_it_but_for_the_curriculum(model):
    general = settings_of(dnc.recipe("parity", model, "general"))
    assert general["curriculum"] and general["optimizer"] == "soap"
    assert settings_of(dnc.recipe(Delay, MODELS[model])) == general | {"curriculum": False}


def test_it_keeps_the_task_of_the_default_preset_and_room_for_it():
    assert dnc.recipe("shortest_path", "dnc", "general")[1] == dnc.recipe("shortest_path")[1]
    assert dnc.recipe("mqar", "dnc", "general")[0].tie_embedding
    assert dnc.recipe("associative_recall", "sam", "general")[0].memory_size == 1024
    assert dnc.recipe("parity", "sam", "general")[0].memory_size == 128


def test_the_packages_presets_take_nothing_from_it():
    for name, task in tasks.TASKS.items():
        for model in MEMORIES:
            settings = recipes.resolve(task, MODELS[model], {}).settings
            assert "the general recipe" not in {each.source for each in settings.values()}, name


@pytest.mark.parametrize(
    "settings, consequences",
    [
        (dict(batch_size=4), dict(batch_tokens=0)),
        (dict(optimizer="adam"), dict(base_learning_rate=None)),
        (dict(num_training_iterations=50), dict(decay_iterations=50)),
        (dict(chunk_length=2), dict(batch_tokens=0, grow_memory=False)),
        (dict(curriculum_review=0.9), dict(curriculum_preview=0)),
        (dict(controller="feedforward"), dict(forget_gate_offset=0)),
    ],
    ids=str,
)
def test_it_yields_to_a_users_preset_and_to_a_users_setting(settings, consequences):
    expected = settings_of(dnc.recipe(Delay, "ntm")) | settings | consequences
    assert settings_of(dnc.recipe(with_preset(**settings), "ntm")) == expected
    assert settings_of(dnc.recipe(with_preset("soap", **settings), "ntm")) == expected
    assert settings_of(dnc.recipe(Delay, "ntm", **settings)) == expected


def test_a_target_turns_on_early_stopping():
    assert not dnc.recipe(Delay, "dnc")[2].early_stop
    assert dnc.recipe(Delay, "dnc", target_accuracy=0.9)[2].early_stop
    assert dnc.recipe(with_preset(target_accuracy=0.9), "dnc")[2].early_stop


@pytest.mark.parametrize("kind, is_noisy", [("binary", True), ("class", True), ("real", False)])
def test_it_adds_weight_noise_only_where_targets_are_discrete(kind, is_noisy):
    task = type("Mine", (Delay,), {"target_kind": kind, "output_size": 2})
    config, _, train = dnc.recipe(task, "ntm")
    assert (train.weight_noise > 0) == (train.optimizer_epsilon > 1e-6) == is_noisy
    assert recipes.own_train_config(config, task()) == train
    assert dnc.recipe(task, "ntm", weight_noise=0.01)[2].weight_noise == 0.01


def test_it_never_changes_a_field_of_the_task():
    @dataclasses.dataclass(frozen=True)
    class Caesar(Delay):
        max_shift: int = 25

    config, task, _ = dnc.recipe(Caesar, "ntm")
    assert (config.max_shift, task.max_shift) == (2, 25)
    with pytest.raises(ValueError, match="max_shift is a setting of Caesar and NTMConfig"):
        dnc.recipe(Caesar, "ntm", max_shift=3)


def test_a_task_that_is_already_built_is_used_as_it_is():
    task = tasks.Copy(max_length=3)
    config, same, train = dnc.recipe(task, "ntm", "general")
    assert same is task and (config, train) == dnc.recipe("copy", "ntm", "general")[::2]
    with pytest.raises(ValueError, match="max_length does not apply to a task that is already"):
        dnc.recipe(task, max_length=4)


def test_a_variant_keeps_the_defaults_that_it_changed():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Stateless(dnc.NTMConfig):
        controller: str = "feedforward"
        hidden_size: int = 200

    expected = dnc.recipe(Delay, "ntm", controller="feedforward", hidden_size=200)
    assert settings_of(dnc.recipe(Delay, Stateless)) == settings_of(expected)


def test_naming_it_sets_a_users_preset_aside_unless_that_has_its_name():
    assert dnc.recipe(with_preset(hidden_size=5), "ntm", "general")[0].hidden_size == 64
    mine = type("Mine", (Delay,), {"presets": {"general": {"all": {"hidden_size": 5}}}})
    assert dnc.recipe(mine, "ntm", "general")[0].hidden_size == 5


def test_a_curriculum_that_is_asked_for_is_still_refused_where_there_is_none():
    with pytest.raises(ValueError, match="curriculum does not apply"):
        dnc.train(*dnc.recipe(Delay, "ntm", curriculum=True))


def test_a_variant_gets_it_but_keeps_slots_that_have_parameters():
    class Renamed(dnc.NTMConfig):
        pass

    class LearnedMemory(dnc.NTMConfig):
        def init(self, key):
            return super().init(key) | {"memory": jnp.zeros((self.memory_size, self.word_size))}

    general = settings_of(dnc.recipe(Delay, "ntm"))
    assert settings_of(dnc.recipe(Delay, Renamed)) == general
    assert settings_of(dnc.recipe(Delay, LearnedMemory)) == general | {"grow_memory": False}


def test_the_commands_show_where_a_setting_came_from(cli):
    code, output, _ = cli("train", "--task=copy", "--preset=General", "--print_recipe")
    assert code == 0 and ["optimizer", "'soap'", "the general recipe"] in [
        line.split(maxsplit=2) for line in output.splitlines()
    ]


def test_naming_it_on_a_resume_leaves_the_model_as_it_is(cli, tmp_path):
    shutil.copy(SHIPPED / "long_copy.npz", tmp_path / "checkpoint.npz")
    flags = f"--checkpoint_dir={tmp_path}", "--preset=general", "--print_recipe"
    code, output, error = cli("train", *flags)
    rows = {line.split()[0]: line.split(maxsplit=2)[1:] for line in output.splitlines()}
    assert code == 0, error
    assert rows["hidden_size"] == ["32", "kept from the run"]
    assert rows["batch_tokens"] == ["1024", "the general recipe"]


def test_with_no_settings_only_a_users_task_is_trained_with_it():
    config = dnc.NTMConfig(input_size=1, output_size=1)
    assert recipes.own_train_config(config, Delay()) == dnc.recipe(Delay, "ntm")[2]
    assert recipes.own_train_config(config, tasks.Copy()) == dnc.TrainConfig()


@pytest.mark.slow
def test_with_no_settings_a_stored_run_keeps_its_own():
    config = dnc.NTMConfig(input_size=1, output_size=1, hidden_size=4)
    assert dnc.train(config, Delay(), callbacks=[stop]).train_config.optimizer == "soap"
    settings = dnc.TrainConfig(optimizer="soap", report_interval=2, early_stop=False)
    dnc.train(config, Delay(), settings, "run", callbacks=[stop])
    resumed = dnc.train(config, Delay(), checkpoint_dir="run", callbacks=[stop])
    assert (resumed.step, resumed.train_config) == (4, settings)


@pytest.mark.slow
def test_it_learns_the_parity_of_longer_strings_than_it_saw():
    recipe = dnc.recipe("parity", "ntm", "general", num_training_iterations=1000)
    run = dnc.train(*recipe, quiet=True)
    longer = dataclasses.replace(run.task, min_length=100, max_length=100)
    assert dnc.evaluate(run.config, run.params, longer, num_sequences=64)["score"] > 0.9
