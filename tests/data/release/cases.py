"""The runs in this folder, as a user of the release wrote them. Do not edit them to pass a test."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import dnc
from dnc import tasks

FOLDER = Path(__file__).parent
SAVED_STEP, RESUMED_STEP = 6, 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class FadingDNC(dnc.DNCConfig):
    """A subclass that overrides `step`."""

    fade: float = 1.0

    def step(self, params, state, x, key):
        state, y, gates = super().step(params, state, x, key)
        return dataclasses.replace(state, memory=self.fade * state.memory), y, gates


@dataclasses.dataclass(frozen=True, kw_only=True)
class Embedded(dnc.ModelConfig):
    """A model that holds one of the package's as a field."""

    core: dnc.DNCConfig

    def init(self, key):
        first, second = jax.random.split(key)
        embedding = jax.random.normal(first, (self.input_size, self.core.input_size))
        return {"embedding": embedding, "core": self.core.init(second)}

    def initial_state(self, params):
        return self.core.initial_state(params["core"])

    def step(self, params, state, x, key):
        return self.core.step(params["core"], state, jnp.tanh(x @ params["embedding"]), key)


class Echo:
    """A task of the user's own: repeat each input."""

    input_size = output_size = 2

    def sample(self, rng, batch_size):
        bits = rng.integers(0, 2, (batch_size, 4, 2)).astype(np.float32)
        return tasks.Batch(bits, bits, np.ones((batch_size, 4), np.float32))


def arrays(kind):
    """Returns 20 sequences, with a "real" target for each step or one "class" for each."""
    inputs = 5 + 3 * np.sin(np.arange(160.0) ** 2).reshape(20, 4, 2)
    targets = inputs.sum(2, keepdims=True) if kind == "real" else np.arange(20) % 3
    return {"inputs": inputs, "targets": targets}


def write_stories(folder):
    """Writes bAbI tasks 1 and 2: ten training stories each, and three test stories."""
    Path(folder).mkdir()
    for number, place in (1, "mill"), (2, "barn"):
        story = f"1 Ada left {place}.\n2 Where?\t{place}\t1\n"
        Path(folder, f"qa{number}_where_train.txt").write_text(10 * story)
        Path(folder, f"qa{number}_where_test.txt").write_text(3 * story)
    return folder


class Case(NamedTuple):
    config: dnc.ModelConfig
    task: Any
    settings: dnc.TrainConfig


def case(model, task, optimizer, strategy, options, **settings):
    config = model(input_size=task.input_size, output_size=task.output_size, **options)
    train_config = dnc.TrainConfig(
        optimizer=optimizer,
        strategy=strategy,
        workers=2 if strategy == "hogwild" else None,
        oversubscribe=strategy == "hogwild",
        num_training_iterations=SAVED_STEP,
        report_interval=3,
        batch_size=4,
        early_stop=False,
        device="cpu",
        # A large epsilon keeps the rounding of small gradients from being magnified.
        optimizer_epsilon=0.01,
        **{"base_learning_rate": 0.03} | settings,
    )
    return Case(config, task, train_config)


SMALL = dict(hidden_size=3)
MEMORY = dict(**SMALL, memory_size=4, word_size=2, num_read_heads=1)
EVERY_OPTION = MEMORY | dict(
    num_layers=2,
    num_read_heads=2,
    num_write_heads=2,
    clip_value=0.5,
    stop_usage_gradient=True,
    masked_lookup=True,
    deallocation=True,
    link_sharpening=True,
    layer_norm=True,
    bypass_dropout=0.25,
)
BARE = MEMORY | dict(controller="feedforward", temporal_links=False, clip_value=None)
WIDE_NTM = MEMORY | dict(num_read_heads=2, num_write_heads=2, max_shift=2, memory_size=6)
FEEDFORWARD = MEMORY | dict(controller="feedforward")
CORE = dnc.DNCConfig(input_size=3, output_size=2, **MEMORY)

COPY = tasks.Copy(num_bits=2, min_length=2, max_length=3)
REPEAT = tasks.RepeatCopy(num_bits=2, min_length=2, max_length=2)
RECALL = tasks.AssociativeRecall(num_bits=2, item_length=1, max_items=3)
NGRAMS = tasks.NGrams(context_bits=2, length=7)
SORT = tasks.PrioritySort(num_bits=2, num_vectors=3, num_sorted=2)
VALUES = tasks.Arrays(**arrays("real"), validation_share=0.25, split_in_order=True)
LABELS = tasks.Arrays(**arrays("class"))
BABI = tasks.Babi(
    babi_tasks="1-2", vocabulary=("-", ".", "?", "ada", "barn", "left", "mill", "where")
)

DECAYS = dict(decay_iterations=10, weight_decay=0.1, max_grad_norm=0.5, seed=7)
STAGES = dict(curriculum=True, curriculum_accuracy=1e-6)
DNC, NTM, LSTM = dnc.DNCConfig, dnc.NTMConfig, dnc.LSTMConfig
CASES = {
    "dnc_rmsprop_sync": case(DNC, REPEAT, "rmsprop", "sync", MEMORY),
    "dnc_rmsprop_hogwild": case(DNC, RECALL, "rmsprop", "hogwild", BARE),
    "dnc_adam_sync": case(DNC, COPY, "adam", "sync", EVERY_OPTION, **DECAYS),
    "dnc_adam_hogwild": case(DNC, COPY, "adam", "hogwild", EVERY_OPTION, seed=3),
    "ntm_rmsprop_sync": case(NTM, SORT, "rmsprop", "sync", MEMORY, max_grad_norm=0),
    "ntm_rmsprop_hogwild": case(NTM, COPY, "rmsprop", "hogwild", WIDE_NTM, **DECAYS),
    "ntm_adam_sync": case(NTM, NGRAMS, "adam", "sync", FEEDFORWARD),
    "ntm_adam_hogwild": case(NTM, REPEAT, "adam", "hogwild", MEMORY, learning_rate=0.02),
    "lstm_rmsprop_sync": case(LSTM, VALUES, "rmsprop", "sync", SMALL),
    "lstm_rmsprop_hogwild": case(LSTM, Echo(), "rmsprop", "hogwild", SMALL | dict(num_layers=2)),
    "lstm_adam_sync": case(LSTM, COPY, "adam", "sync", SMALL, **STAGES),
    "lstm_adam_hogwild": case(LSTM, LABELS, "adam", "hogwild", SMALL),
    "subclass": case(FadingDNC, COPY, "rmsprop", "sync", MEMORY | dict(fade=0.5)),
    "nested": case(Embedded, COPY, "adam", "sync", dict(core=CORE)),
    # Written by `evaluate.py --export`: it has no log, optimizer state or data path.
    "export": case(LSTM, BABI, "adam", "sync", SMALL),
}


def task_with_data(name):
    """Returns a case's task. For bAbI, it writes the stories into the current folder."""
    task = CASES[name].task
    return dataclasses.replace(task, data=write_stories("stories")) if task is BABI else task


def resumed_settings(settings):
    """Returns the settings for two more updates. One Hogwild worker is deterministic."""
    return dataclasses.replace(settings, num_training_iterations=RESUMED_STEP, workers=1)


def named(params):
    """Returns parameters under their names in a checkpoint, such as `params/output/w`."""
    return {
        "params/" + jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(params)
    }
