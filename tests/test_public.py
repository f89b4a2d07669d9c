"""Each public name, argument and flag, used for an effect."""

import contextlib
import dataclasses
import functools
import io
import json
import pkgutil
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from data.release import cases
from data.release.cases import CASES, FOLDER
from helpers import DATA, assert_close, assert_same, logged, normal, random_params, short

import dnc
from dnc import tasks

SLOW = pytest.mark.slow


CHECKS, SLOW_CHECKS = {}, set()


def pins(*names, slow=False):
    """Makes a function the check of these names. It is given what the name stands for."""

    def register(check):
        CHECKS.update(dict.fromkeys(names, check))
        SLOW_CHECKS.update(names if slow else ())
        return check

    return register


@functools.cache
def stored(name):
    return dnc.load(FOLDER / name)


def shapes(tree):
    return jax.tree.map(np.shape, tree)


def differ(first, second):
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return any(np.shape(a) != np.shape(b) or not np.allclose(a, b) for a, b in pairs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunningSum(dnc.ModelConfig):
    """Outputs its one parameter plus the sum of its inputs so far, and 100 more with a key."""

    start: float = 0.0

    def init(self, key):
        return {"bias": jnp.full(self.output_size, self.start)}

    def initial_state(self, params):
        return jnp.zeros_like(params["bias"])

    def step(self, params, state, x, key):
        total = state + x.sum()
        return total, params["bias"] + total + (0 if key is None else 100 * x.sum()), {"x": x}


class MostlyOnes:
    """One blank step, with a target of 1 in three sequences of four.

    `RunningSum` starts with a gradient of -1/4 on it, and is 75% right after one update.
    """

    input_size = output_size = 1

    def sample(self, rng, batch_size):
        targets = (np.arange(batch_size) % 4 > 0).astype(np.float32).reshape(-1, 1, 1)
        return tasks.Batch(np.zeros_like(targets), targets, np.ones_like(targets[..., 0]))

    def curriculum(self):
        return [self, self]


SUM = RunningSum(input_size=1, output_size=1)
BIAS = {"bias": np.float32([0.5])}
XS = np.float32([[1], [2], [3]])


# Models


def outputs(config):
    return dnc.apply(config, random_params(config), normal(2, 4, 3), key=jax.random.key(0))


def gradients(config):
    batch = normal(2, 4, 3)
    return jax.grad(lambda params: dnc.apply(config, params, batch).sum())(random_params(config))


def layout(config):
    params = random_params(config)
    state = jax.eval_shape(functools.partial(dnc.initial_state, config), params)
    return np.array([sum(leaf.size for leaf in jax.tree.leaves(x)) for x in (params, state)])


# A value for each option, and something that it must change.
OPTIONS = {
    "input_size": (4, layout),
    "output_size": (4, layout),
    "hidden_size": (4, layout),
    "num_layers": (2, layout),
    "clip_value": (0.01, outputs),
    "controller": ("feedforward", layout),
    "memory_size": (5, layout),
    "word_size": (5, layout),
    "num_read_heads": (3, layout),
    "num_write_heads": (2, layout),
    "max_shift": (2, layout),
    "stop_usage_gradient": (True, gradients),
    "masked_lookup": (True, layout),
    "deallocation": (True, outputs),
    "link_sharpening": (True, layout),
    "layer_norm": (True, layout),
    "bypass_dropout": (0.5, outputs),
    "temporal_links": (False, layout),
}


@pins("dnc.DNCConfig", "dnc.NTMConfig", "dnc.LSTMConfig")
def check_config(make):
    options = sorted(OPTIONS.keys() & {field.name for field in dataclasses.fields(make)})
    sizes = dict(input_size=3, output_size=2, hidden_size=3)
    plain = make(**sizes)
    assert isinstance(plain, dnc.ModelConfig) and hash(plain) == hash(make(**sizes))
    for option in options:
        value, observe = OPTIONS[option]
        config = make(**sizes | {option: value})
        assert getattr(config, option) == value
        assert differ(observe(config), observe(plain)), option


@pins("dnc.ModelConfig")
def check_model_config(make):
    make = RunningSum  # the class itself is abstract
    config = make(input_size=2, output_size=3)
    assert dnc.apply(config, config.init(None), np.ones((1, 1, 2))).tolist() == [[[2, 2, 2]]]


@pins("dnc.init")
def check_init(init):
    config = dnc.LSTMConfig(input_size=1, output_size=2, hidden_size=3)
    draw = jax.jit(lambda seed: init(config=config, key=jax.random.key(seed)))
    layers = {"controller": [{"w": (4, 12), "b": (12,)}], "output": {"w": (3, 2), "b": (2,)}}
    assert shapes(draw(0)) == layers
    assert differ(draw(0), draw(1)) and not differ(draw(0), draw(0))


@pins("dnc.initial_state")
def check_initial_state(initial_state):
    state = initial_state(config=SUM, params={"bias": np.ones(1, np.float16)})
    assert (state.tolist(), state.dtype) == ([0], np.float16)


@pins("dnc.step")
def check_step(step):
    given = dict(config=SUM, params=BIAS, state=np.float32([10]), x=XS[1])
    assert np.ravel(step(**given)).tolist() == [12, 12.5]
    assert np.ravel(step(**given, key=jax.random.key(0))).tolist() == [12, 212.5]


@pins("dnc.unroll")
def check_unroll(unroll):
    given = dict(config=SUM, params=BIAS, xs=XS)
    assert np.concatenate(unroll(**given), None).tolist() == [6, 1.5, 3.5, 6.5]
    state, ys = unroll(**given, state=np.float32([10]), length=2, key=jax.random.key(0))
    assert (state.tolist(), ys.tolist()) == ([13], [[111.5], [213.5], [0]])


@pins("dnc.trace")
def check_trace(trace):
    history = trace(config=SUM, params=BIAS, xs=XS)
    assert history.state.tolist() == [[1], [3], [6]]
    assert history.output.tolist() == [[1.5], [3.5], [6.5]]
    assert_same(history.gates, {"x": XS})


@pins("dnc.apply")
def check_apply(apply):
    given = dict(config=SUM, params=BIAS, batch=np.stack([XS, XS]), lengths=np.array([1, 2]))
    ys = apply(**given, kernel="jax", key=jax.random.key(0))
    assert ys[..., 0].tolist() == [[101.5, 0, 0], [101.5, 203.5, 0]]
    with pytest.raises(ValueError, match="fused"):
        apply(**given, kernel="fused")


@pins("dnc.from_sonnet")
def check_from_sonnet(from_sonnet):
    with np.load(DATA / "oracle" / "trained.npz") as file:
        variables = {k.removeprefix("param/"): file[k] for k in file if k.startswith("param/")}
    params = from_sonnet(config=dnc.DNCConfig(), variables=variables)
    assert shapes(params) == shapes(random_params(dnc.DNCConfig()))
    assert_close(params["output"]["w"], variables["dnc/output_linear/w"], 1e-6)


HEADS = dict(read_weights=(2, 6), write_weights=(3, 6), read_words=(2, 4), memory=(6, 4))
KEYS = dict(
    write_vectors=(3, 4),
    erase_vectors=(3, 4),
    write_keys=(3, 4),
    write_strengths=(3,),
    read_keys=(2, 4),
    read_strengths=(2,),
)
SIZES = dict(hidden_size=5, memory_size=6, word_size=4, num_read_heads=2, num_write_heads=3)
# Each model's state fields and gates, with their shapes.
INSIDES = {
    "dnc": (
        dnc.DNCConfig(**SIZES, masked_lookup=True, link_sharpening=True),
        dict(**HEADS, usage=(6,), link=(3, 6, 6), precedence=(3, 6)),
        dict(**KEYS, free_gate=(2,), allocation_gate=(3,), write_gate=(3,), read_mode=(2, 7))
        | dict(read_masks=(2, 4), write_masks=(3, 4), link_sharpness=(6, 2)),
    ),
    "ntm": (
        dnc.NTMConfig(**SIZES, max_shift=2),
        HEADS,
        dict(**KEYS, read_interpolation=(2,), read_shifts=(2, 5), read_sharpness=(2,))
        | dict(write_interpolation=(3,), write_shifts=(3, 5), write_sharpness=(3,)),
    ),
    "lstm": (dnc.LSTMConfig(hidden_size=5), {}, {}),
}


@pytest.mark.parametrize("model", INSIDES)
def test_states_and_gates_keep_their_names(model):
    config, fields, gates = INSIDES[model]
    params = random_params(config)
    start = jax.eval_shape(config.initial_state, params)
    history = jax.eval_shape(functools.partial(dnc.trace, config), params, normal(7, 6))
    for state, time in (start, ()), (history.state, (7,)):
        (layer,) = state.controller
        assert layer.hidden.shape == layer.cell.shape == (*time, 5)
        for field, shape in fields.items():
            assert getattr(state, field).shape == (*time, *shape), field
    assert {gate: history.gates[gate].shape[1:] for gate in gates} == gates
    assert history.output.shape == (7, 5)


def test_a_dnc_without_links_or_lstm_has_none_for_them():
    run = stored("dnc_rmsprop_hogwild")
    state = dnc.initial_state(run.config, run.params)
    assert (state.link, state.precedence, state.controller) == (None, None, (None,))


@pins("dnc.nnx.Cell", slow=True)
def check_cell(make):
    from flax import nnx

    cell = make(config=SUM, params=BIAS)
    assert (cell.config, cell.num_feature_axes) == (SUM, 1)
    assert_same(cell.params, BIAS)
    state, y = cell(cell.initialize_carry((3, 1)), jnp.asarray(XS))
    assert_same((state, y), (XS, XS + 0.5))
    assert nnx.RNN(cell)(jnp.asarray(XS[None])).tolist() == [[[1.5], [3.5], [6.5]]]

    config = dnc.DNCConfig(**cases.BARE, bypass_dropout=0.5)
    cell = make(config=config, rngs=nnx.Rngs(0))
    assert shapes(cell.params) == shapes(random_params(config))
    step = nnx.jit(lambda cell: cell(cell.initialize_carry((4, 6)), normal(4, 6))[1])
    assert differ(step(cell), step(cell))
    cell.eval()
    assert not differ(step(cell), step(cell))


# Addressing: the arguments of each function, and its result.

MEMORY, LINK = [[1, 0], [3, 4]], [[0, 0.25], [0.5, 0]]
EQUATIONS = {
    "allocation": (dict(usage=[0.4, 0.8, 0.1]), [0.06, 0.008, 0.9]),
    "content_weights": (
        dict(memory=[[1, 5], [-2, 5]], keys=[[1, 1]], strengths=[np.log(2)], masks=[[1, 0]]),
        [[0.8, 0.2]],
    ),
    "directional_weights": (dict(link=LINK, read_weights=[[1, 0]]), [[[0, 0.5]], [[0, 0.25]]]),
    "interpolate": (dict(first=[[1, 0]], second=[[0, 1]], gates=[0.25]), [[0.25, 0.75]]),
    "read_memory": (dict(memory=MEMORY, weights=[[0.5, 0.5]]), [[2, 2]]),
    "retention": (dict(free_gates=[0.5], read_weights=[[0.2, 0.8]]), [0.9, 0.6]),
    "sharpen": (dict(weights=[[0.25, 0.75]], exponents=[2]), [[0.1, 0.9]]),
    "shift": (dict(weights=[[0, 0, 1]], shifts=[[0, 0.25, 0.75]]), [[0.75, 0, 0.25]]),
    "update_link": (
        dict(link=LINK, precedence=[0.2, 0.8], write_weights=[0.5, 0]),
        [[0, 0.525], [0.25, 0]],
    ),
    "update_precedence": (dict(precedence=[0.2, 0.8], write_weights=[0.5, 0]), [0.6, 0.4]),
    "update_usage": (
        dict(usage=[0.5, 1], write_weights=[[0.5, 0]], retained=[1, 0.5]),
        [0.75, 0.5],
    ),
    "write_memory": (
        dict(memory=MEMORY, weights=[[0, 0.5]], erase_vectors=[[1, 0]], write_vectors=[[2, 6]]),
        [[1, 0], [2.5, 7]],
    ),
}


def check_equation(given, expected, function):
    result = jax.jit(lambda arrays: function(**arrays))({k: np.float32(given[k]) for k in given})
    np.testing.assert_allclose(result, expected, atol=1e-5)


for equation, example in EQUATIONS.items():
    pins(f"dnc.addressing.{equation}")(functools.partial(check_equation, *example))


# Tasks


def sample(task):
    assert isinstance(task, tasks.Task)
    batch = task.sample(np.random.default_rng(0), 64)
    assert batch.inputs.shape == (*batch.mask.shape, task.input_size)
    return batch


def summary(task):
    """Returns a generator's channels, its longest sequence, and the counts of scored steps."""
    batch = sample(task)
    assert batch.targets.shape == (*batch.mask.shape, task.output_size)
    return task.input_size, task.output_size, batch.mask.shape[1], set(batch.mask.sum(1))


@pins("dnc.tasks.Copy")
def check_copy(make):
    task = make(num_bits=3, min_length=4, max_length=5)
    assert summary(task) == (4, 3, 11, {4, 5})
    assert task.curriculum() == [dataclasses.replace(task, max_length=4), task]


@pins("dnc.tasks.RepeatCopy")
def check_repeat_copy(make):
    task = make(num_bits=3, min_length=2, max_length=3, min_repeats=4, max_repeats=5)
    assert summary(task) == (5, 4, 21, {9, 11, 13, 16})
    assert task.curriculum() == [dataclasses.replace(task, max_length=2, max_repeats=4), task]


@pins("dnc.tasks.AssociativeRecall")
def check_recall(make):
    task = make(num_bits=3, item_length=2, min_items=3, max_items=4)
    assert summary(task) == (5, 3, 18, {2})
    assert set(sample(task).inputs[..., -2].sum(1)) == {3, 4}
    assert task.curriculum() == [dataclasses.replace(task, max_items=3), task]


@pins("dnc.tasks.PrioritySort")
def check_sort(make):
    task = make(num_bits=3, num_vectors=4, num_sorted=2)
    assert summary(task) == (5, 3, 7, {2})
    assert task.curriculum() == [dataclasses.replace(task, num_vectors=2), task]


@pins("dnc.tasks.NGrams")
def check_ngrams(make):
    task = make(context_bits=2, length=3)
    assert (summary(task), task.goal) == ((1, 1, 2, {1}), None)
    batch = sample(task)
    assert (task.optimal(batch) == 0.5).all()
    totals = task.tally(batch, batch.targets) | {"sequences": 64, "loss": 3 * 64 * np.log(2)}
    scores = dict(optimal_bits_per_sequence=1, excess_bits_per_sequence=2)
    assert task.summarise(totals) == pytest.approx(scores)


@pins("dnc.tasks.Babi")
def check_babi(make):
    task = make(data=cases.write_stories("stories"), babi_tasks=2)
    assert task.vocabulary == ("-", ".", "?", "ada", "barn", "left", "where")
    assert (task.target_kind, task.goal) == ("class", "question_accuracy")
    assert task.batches_by_length and "7 symbols" in task.describe()
    task = make(data="stories", babi_tasks=[2], vocabulary=("zoo", *task.vocabulary))
    assert (task.input_size, task.output_size) == (8, 8)
    assert sample(task).targets[0].tolist() == [0, 0, 0, 0, 0, 0, 5]
    (batch,) = task.held_out("test", 2)
    scores = task.summarise(task.tally(batch, np.eye(8)[batch.targets]))
    assert (scores["questions"], scores["task_errors"], scores["failed_tasks"]) == (2, {"2": 0}, 0)
    symbols, inputs = task.encode("Where?")
    assert (symbols, inputs.argmax(1).tolist()) == (["where", "?", "-"], [7, 3, 1])
    assert task.answers(symbols, np.eye(8)[[0, 0, 5]]) == [("where?", "barn")]


# Sequence i holds the input i and the label i % 3. It has three steps, and its first is not scored.
TABLE = dict(
    inputs=np.arange(10.0).repeat(4).reshape(10, 4, 1),
    targets=np.arange(10).repeat(4).reshape(10, 4) % 3,
    mask=np.tile([0, 1, 1, 1], (10, 1)),
    lengths=np.full(10, 3),
)


def check_table(make, **source):
    task = make(**source, num_classes=5, validation_share=0.3, split_in_order=True)
    assert (task.target_kind, task.output_size, task.goal) == ("class", 5, "sequence_accuracy")
    assert "7 training and 3 validation" in task.describe()
    assert sample(task).mask.tolist() == [[0, 1, 1]] * 64
    (batch,) = task.held_out("validation", None)
    assert batch.inputs[:, 0, 0].tolist() == [2, 2.5, 3]  # 7, 8, 9, with mean 3 and deviation 2
    assert batch.targets[:, 1].tolist() == [1, 2, 0]
    assert make(**source).output_size == 3
    assert make(**source, encoding=task.encoding).output_size == 5
    task = make(**source, target_kind="real")
    batch = sample(task)
    assert (task.target_kind, task.output_size, task.goal) == ("real", 1, None)
    assert set(task.tally(batch, batch.targets).values()) == {0}


@pins("dnc.tasks.Arrays")
def check_arrays(make):
    check_table(make, **TABLE)


@pins("dnc.tasks.ArrayFile")
def check_array_file(make):
    np.savez("table.npz", **TABLE)
    check_table(make, data="table.npz")


@pins("dnc.tasks.Batch")
def check_batch(make):
    batch = make(inputs=XS, targets=2 * XS, mask=3 * XS)
    assert_same([batch.inputs, batch.targets, batch.mask], [XS, 2 * XS, 3 * XS])


@pins("dnc.tasks.Task")
def check_task(protocol):
    assert isinstance(MostlyOnes(), protocol) and not isinstance(SUM, protocol)


def test_the_optional_members_of_a_users_task_are_used(capsys):
    class Scored(MostlyOnes):
        target_kind, goal = "real", "mine"

        def held_out(self, split, limit):
            yield self.sample(None, 8)

        def tally(self, batch, outputs):
            return {"rows": len(outputs)}

        def summarise(self, totals):
            return {"mine": totals["rows"] / 8}

        def describe(self):
            return "A task of mine."

    run = dnc.train(SUM, Scored(), short(5, report_interval=1, early_stop=True))
    assert (run.outcome, run.step, run.scores["num_sequences"]) == ("solved", 1, 8)
    assert run.scores["mse"] == pytest.approx(0.75 * 0.98**2 + 0.25 * 0.02**2)
    assert "A task of mine." in capsys.readouterr().out


# Training


def printed(function, **given):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return function(**given), output.getvalue()


@pins("dnc.train")
def check_train(train):
    given = dict(config=SUM, task=MostlyOnes(), train_config=short(2), checkpoint_dir="run")
    run, output = printed(train, **given, quiet=True)
    assert (run.config, run.task, run.train_config) == (SUM, given["task"], short(2))
    assert (run.step, run.sequences, run.dropped, run.stage) == (2, 32, 0, 0)
    assert (run.outcome, run.directory, output) == ("finished", Path("run"), "")
    assert run.seconds > 0 and run.scores["sequence_accuracy"] == 0.75
    assert run.metrics == logged("run")
    assert run.metrics[0].keys() >= {"step", "sequences", "seconds", "loss", "dropped"}
    assert_same(dnc.load("run").params, run.params)
    assert "Resuming from step 2" in printed(train, **given)[1]


@pins("dnc.train_seeds", slow=True)
def check_train_seeds(train_seeds):
    given = dict(config=SUM, task=MostlyOnes(), train_config=short(2, seed=4), checkpoint_dir="all")
    runs, output = printed(train_seeds, **given, seeds=2, quiet=True)
    assert [(run.train_config.seed, run.step) for run in runs] == [(4, 2), (5, 2)]
    assert [run.directory for run in runs] == [Path("all/seed_4"), Path("all/seed_5")]
    assert (dnc.load("all/seed_5").step, output) == (2, "")


@pins("dnc.TrainConfig", slow=True)
def check_train_config(make):
    def train(config=SUM, task=None, steps=1, folder=None, **settings):
        settings = make(num_training_iterations=steps, **{"device": "cpu"} | settings)
        return dnc.train(config, task or MostlyOnes(), settings, folder, quiet=True)

    def bias(**settings):
        return pytest.approx(train(**settings).params["bias"].item(), rel=1e-3)

    # The first update of either optimizer is rate * g / (g + epsilon), with g = 1/4.
    assert bias() == 0.02
    assert bias(optimizer="adam") == 0.003
    assert bias(base_learning_rate=0.25) == 0.25
    assert bias(base_learning_rate=0.25, learning_rate=0.5) == 0.5
    assert bias(optimizer_epsilon=0.75) == 0.02 / 4
    assert bias(optimizer_epsilon=0.9, max_grad_norm=0.1) == 0.02 / 10
    assert bias(steps=2, decay_iterations=1) == 0.02 + 0.02 / 20
    assert bias(config=dataclasses.replace(SUM, start=1.0), weight_decay=5) == 1.02 - 0.02 * 5

    def progress(**settings):
        run = train(steps=3, report_interval=2, **settings)
        return run.outcome, [row["step"] for row in run.metrics], run.sequences, run.stage

    assert progress(batch_size=8, curriculum=True) == ("finished", [2, 3], 24, 0)
    assert progress(curriculum=True, curriculum_accuracy=0.7) == ("finished", [2, 3], 48, 1)
    assert progress(target_accuracy=0.7) == ("solved", [2], 32, 0)
    assert progress(target_accuracy=0.7, early_stop=False) == ("finished", [2, 3], 48, 0)
    assert train(steps=1000, max_seconds=1e-6).step < 1000

    class Watcher(MostlyOnes):
        def tally(self, batch, outputs):
            saved.add(dnc.load("watched").step)
            return {}

    saved = set()
    train(task=Watcher(), steps=3, checkpoint_interval=2, folder="watched")
    assert 2 in saved

    lstm = dnc.LSTMConfig(input_size=1, output_size=1, hidden_size=1)
    assert_close(train(lstm, steps=0, seed=5).params, dnc.init(lstm, jax.random.key(5)), 1e-6)
    assert "staleness" in train(strategy="hogwild").metrics[0]
    assert bias(workers=100, oversubscribe=True) == 0.02 / 100**0.5
    for refused in dict(kernel="fused"), dict(device="gpu:99"), dict(tensorboard=True):
        with pytest.raises(ValueError, match=next(iter(refused))):
            train(**refused)


@pins("dnc.recipe")
def check_recipe(recipe):
    settings = dict(max_length=7, word_size=9, seed=2)
    config, task, train = recipe(task="repeat_copy", model="ntm", preset="paper", **settings)
    assert (type(config), config.input_size, config.word_size) == (dnc.NTMConfig, 10, 9)
    assert (task, train.seed) == (tasks.RepeatCopy(num_bits=8, max_length=7, max_repeats=10), 2)
    assert recipe() == (dnc.DNCConfig(start="plain"), tasks.RepeatCopy(), dnc.TrainConfig())


@pins("dnc.Run")
def check_run(make):
    fields = dict(config=SUM, params=BIAS, task=cases.COPY, train_config=short(1))
    fields |= dict(step=1, sequences=2, seconds=3.0, dropped=4, stage=5, outcome="solved")
    fields |= dict(scores={"loss": 6}, metrics=[{"step": 1}], directory=Path("run"))
    run = make(**fields)
    assert {field: getattr(run, field) for field in fields} == fields
    assert dataclasses.replace(run, step=9).step == 9


@pins("dnc.load")
def check_load(load):
    roomy = dataclasses.replace(CASES["dnc_adam_sync"].config, memory_size=9)
    run = load(location=str(FOLDER / "dnc_adam_sync" / "checkpoint.npz"), config=roomy)
    assert (run.config, run.step) == (roomy, cases.SAVED_STEP)


@pins("dnc.evaluate", slow=True)
def check_evaluate(evaluate):
    given = dict(config=SUM, params=BIAS, task=MostlyOnes())
    scores = evaluate(**given, num_sequences=8, device="cpu", kernel="jax")
    assert scores["num_sequences"] == 8 and scores.sequence_accuracy == scores.bit_accuracy == 0.75
    assert scores.loss == pytest.approx(np.log1p(np.exp(0.5)) - 0.75 * 0.5, rel=1e-5)
    assert scores.bits_per_sequence == pytest.approx(scores.loss / np.log(2))
    for refused in dict(kernel="fused"), dict(device="gpu:99"):
        with pytest.raises(ValueError, match=next(iter(refused))):
            evaluate(**given, **refused)
    given["task"] = cases.NGRAMS
    streams = {}, dict(seed=1), dict(split="validation")
    assert len({evaluate(**given, num_sequences=8, **stream).loss for stream in streams}) == 3


@pins("dnc.predict")
def check_predict(predict):
    task = tasks.Arrays(TABLE["inputs"], TABLE["inputs"], validation_share=0.3, split_in_order=True)
    run = dnc.Run(config=SUM, params=BIAS, task=task, train_config=short(1))
    # Both sides have mean 3 and deviation 2, so the bias adds 1, and each sequence starts anew.
    given = dict(run=run, inputs=np.float32([[5], [7], [3]]), lengths=[2, 1])
    assert np.ravel(predict(**given, kernel="jax")).tolist() == [6, 10, 4]
    with pytest.raises(ValueError, match="fused"):
        predict(**given, kernel="fused")


# Plots


@functools.cache
def history():
    run = stored("dnc_adam_sync")
    return dnc.trace(run.config, run.params, normal(4, 3))


def images(figure):
    """Returns what each panel shows, with time as the first axis."""
    return [axes.images[0].get_array().T for axes in figure.axes if axes.images]


@pins("dnc.plot.learning_curves", slow=True)
def check_learning_curves(draw):
    run = stored("dnc_adam_sync")
    figure = draw(runs={"a": run, "b": [run.directory]}, y="sequences", x="step")
    assert [line.get_xydata().tolist() for line in figure.axes[0].lines] == [[[3, 12], [6, 24]]] * 2


@pins("dnc.plot.accuracy_by_length", slow=True)
def check_accuracy_by_length(draw):
    figure = draw(sweeps={"a": {5: dict(bit_accuracy=1, sequence_accuracy=0.5)}}, trained_length=3)
    assert [axes.lines[0].get_xydata().tolist() for axes in figure.axes] == [[[5, 1]], [[5, 0.5]]]
    assert figure.axes[0].patches[0].get_width() == 3


@pins("dnc.plot.sequence", slow=True)
def check_sequence(draw):
    figure = draw(inputs=XS, targets=2 * XS, outputs=5 * XS, mask=[0, 1, 1], target_kind="real")
    shown = [image.ravel().tolist() for image in images(figure)]
    assert shown == [[1, 2, 3], [None, 4, 6], [None, 10, 15], [None, 6, 9]]


@pins("dnc.plot.memory", slow=True)
def check_memory(draw):
    first, *heads, usage = images(draw(history=history(), inputs=normal(4, 3)))
    assert first.tolist() == normal(4, 3).tolist() and len(heads) == 4
    assert usage.max() == history().state.usage.max()


@pins("dnc.plot.link", slow=True)
def check_link(draw):
    (image,) = images(draw(history=history(), step=2, head=1))
    assert image.max() == history().state.link[2, 1].max()


@pins("dnc.plot.reading", slow=True)
def check_reading(draw):
    figure = draw(history=history(), symbols=["is", "it", "?", "-"], vocabulary=["no", "yes"])
    answer = ["no", "yes"][int(history().output[3].argmax())]
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == [f"is it? {answer}"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[SLOW] * (name in SLOW_CHECKS)) for name in CHECKS]
)
def test_a_name_works_with_its_arguments(name):
    if name.startswith("dnc.plot"):
        pytest.importorskip("matplotlib")
    CHECKS[name](pkgutil.resolve_name(name))


# Flags


def spell(settings):
    return [
        f"--{'' if value else 'no'}{name}" if isinstance(value, bool) else f"--{name}={value}"
        for name, value in settings.items()
    ]


@pytest.fixture
def command(cli):
    """Runs a command that must succeed, beside some data, and returns its output."""
    cases.write_stories("stories")
    np.savez("table.npz", **TABLE)
    np.savez("values.npz", **cases.arrays("real"))
    np.savez("labels.npz", **cases.arrays("class"))

    def run(script, settings):
        code, output, error = cli(script, *spell(settings))
        assert code == 0, error
        return output

    return run


TRAIN = dict(checkpoint_dir="run", num_training_iterations=2, hidden_size=3, device="cpu")
# Flags that differ from the recipe, and what train.py then prints. The checks above show what each
# setting does, so here the run must be found to have had it.
TRAININGS = {
    "dnc": (
        dict(task="repeat_copy", model="dnc", preset="paper", **cases.EVERY_OPTION)
        | dict(num_bits=2, min_length=2, max_length=2, min_repeats=3, max_repeats=3)
        | dict(optimizer="rmsprop", learning_rate=0.125, optimizer_epsilon=0.5, weight_decay=0.25)
        | dict(batch_size=3, max_grad_norm=2.5, seed=4, early_stop=False, max_seconds=900.5),
        "rmsprop at 0.125",
    ),
    "bare": (
        dict(task="priority_sort", model="dnc", controller="feedforward", temporal_links=False)
        | dict(num_vectors=3, num_sorted=2, strategy="hogwild", decay_iterations=5),
        "hogwild with 1 worker",
    ),
    "ntm": (
        dict(task="associative_recall", model="ntm", max_shift=2)
        | dict(item_length=1, min_items=3, max_items=4, report_interval=1, checkpoint_interval=1)
        | dict(curriculum=True, curriculum_accuracy=0.5, target_accuracy=0.75),
        r"step 1 .* stage 0",
    ),
    "ngrams": (
        dict(task="ngrams", model="lstm", context_bits=2, length=6)
        | dict(workers=100, oversubscribe=True, base_learning_rate=0.25),
        "hogwild with 100 workers; adam at 0.025",
    ),
    "babi": (
        dict(task="babi", model="lstm", data="stories", babi_tasks=2, kernel="jax"),
        "(?s)7 symbols.*JAX path",
    ),
    "labels": (
        dict(task="arrays", model="lstm", data="table.npz", num_classes=5)
        | dict(validation_share=0.3, split_in_order=True),
        "7 training and 3 validation .* class targets of size 5",
    ),
    "values": (
        dict(task="arrays", model="lstm", data="table.npz", target_kind="real", tensorboard=True),
        "real targets of size 1",
    ),
}


@pytest.mark.parametrize(
    "name", [name if name == "dnc" else pytest.param(name, marks=SLOW) for name in TRAININGS]
)
def test_train_flags_reach_the_run(name, command):
    flags, pattern = TRAININGS[name]
    if flags.get("tensorboard"):
        pytest.importorskip("tensorboard")
    assert re.search(pattern, command("train", TRAIN | flags))
    run = dnc.load("run")
    settings = {flag: value for flag, value in (TRAIN | flags).items() if flag != "checkpoint_dir"}
    assert (run.config, run.task, run.train_config) == dnc.recipe(**settings)
    for flag in settings.keys() - {"task", "model", "preset", "data", "babi_tasks"}:
        owner = next(x for x in (run.train_config, run.config, run.task) if hasattr(x, flag))
        assert getattr(owner, flag) == settings[flag], flag
    assert run.step == 2
    assert any(Path("run").glob("tensorboard/*")) == flags.get("tensorboard", False)


@SLOW
def test_seeds_get_a_folder_each(command):
    command("train", TRAIN | dict(model="lstm", seeds=2, seed=3))
    assert [dnc.load(f"run/seed_{seed}").train_config.seed for seed in (3, 4)] == [3, 4]


def test_list_devices_trains_nothing(command):
    assert "usable cores" in command("train", dict(list_devices=True))
    assert not Path("runs").exists()


@pytest.mark.parametrize("flag", ["--help", "--h", "-h"])
@pytest.mark.parametrize("script", ["train", "evaluate"])
def test_help_lists_every_flag(script, flag, cli):
    code, output, _ = cli(script, flag)
    listed = set(re.findall(r"--(?:\[no\])?(\w+)", output))
    flags = re.findall(rf"^{script}\.py --(\w+):", (DATA / "api.txt").read_text(), re.M)
    assert code == 0 and len(flags) > 20 and set(flags) - {"h", "help"} <= listed


# A stored run, and flags that change its task, its model, or the arguments of `dnc.evaluate`.
SCORINGS = {
    "dnc_rmsprop_sync": (
        dict(min_length=3, max_length=4, min_repeats=2, max_repeats=3, num_bits=2),
        dict(memory_size=2),
        dict(num_sequences=9, seed=5, split="validation", device="cpu"),
    ),
    "dnc_rmsprop_hogwild": (dict(item_length=2, min_items=3, max_items=4), {}, {}),
    "ntm_adam_sync": (dict(context_bits=3, length=9), {}, {}),
    "ntm_rmsprop_sync": (dict(num_vectors=5, num_sorted=4), {}, {}),
    "export": (dict(data="stories", babi_tasks=2), {}, dict(split="test")),
    "lstm_adam_hogwild": (
        dict(data="labels.npz", validation_share=0.4, split_in_order=True),
        {},
        {},
    ),
    "lstm_rmsprop_sync": (dict(data="values.npz", target_kind="real"), {}, {}),
}


@pytest.mark.parametrize(
    "name", [name if name == "export" else pytest.param(name, marks=SLOW) for name in SCORINGS]
)
def test_evaluate_flags_give_the_scores_of_python(name, command):
    run, (for_task, for_model, options) = stored(name), SCORINGS[name]
    flags = dict(checkpoint_dir=FOLDER / name, json=True) | for_task | for_model | options
    scores = json.loads(command("evaluate", flags))
    config = dataclasses.replace(run.config, **for_model)
    task = dataclasses.replace(run.task, **for_task)
    source = {"checkpoint": str(FOLDER / name / "checkpoint.npz"), "step": cases.SAVED_STEP}
    assert scores == dnc.evaluate(config, run.params, task, **options) | source


# Flags that can only agree or disagree with a stored run, or that ask for what cannot be had.
REFUSALS = {
    "task": ("dnc_adam_sync", "ngrams", "contradicts"),
    "num_bits": ("dnc_adam_sync", 3, "contradicts"),
    "num_classes": ("lstm_adam_hogwild", 7, "contradicts"),
    "target_kind": ("lstm_adam_hogwild", "real", "contradicts"),
    "device": ("dnc_adam_sync", "gpu:99", "cannot be used|no such index"),
    "kernel": ("subclass", "fused", "cannot run"),
}


@pytest.mark.parametrize("flag", REFUSALS)
def test_evaluate_checks_a_flag_against_the_run(flag, cli):
    name, value, reason = REFUSALS[flag]
    code, _, error = cli("evaluate", "--checkpoint_dir", FOLDER / name, f"--{flag}={value}")
    assert code == 2 and f"--{flag}={value}" in error and re.search(reason, error)


def test_export_writes_the_model_alone(command):
    command("evaluate", dict(checkpoint_dir=FOLDER / "dnc_adam_sync", task="copy", export="a.npz"))
    assert_same(dnc.load("a.npz").params, stored("dnc_adam_sync").params)
    with np.load("a.npz") as file:
        assert not any(key.startswith("optimizer/") for key in file)


def test_predict_writes_predictions(command):
    name = "lstm_rmsprop_sync"
    command("evaluate", dict(checkpoint_dir=FOLDER / name, data="values.npz", predict="out.npz"))
    with np.load("out.npz") as file:
        assert_same(file["predictions"], dnc.predict(stored(name), cases.arrays("real")["inputs"]))


def test_story_is_answered(command):
    story, run = "Ada left mill. Where?", stored("export")
    output = command("evaluate", dict(checkpoint_dir=FOLDER / "export", story=story, json=True))
    ys = dnc.apply(run.config, run.params, run.task.encode(story)[1][None])
    answer = run.task.vocabulary[int(ys[0, -1].argmax())]
    assert json.loads(output)["answers"] == [{"question": "where?", "answer": answer}]


@SLOW
def test_lengths_are_scored_and_plots_are_drawn(command):
    pytest.importorskip("matplotlib")
    flags = dict(checkpoint_dir=FOLDER / "lstm_adam_sync", num_sequences=8, json=True)
    scores = json.loads(command("evaluate", flags | dict(lengths="1,3", plots="out")))["lengths"]
    assert scores.keys() == {"1", "3"} and scores["1"]["loss"] < scores["3"]["loss"]
    for picture in "sequence", "learning", "lengths":
        assert Path(f"out/{picture}.png").read_bytes().startswith(b"\x89PNG")
