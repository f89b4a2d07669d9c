"""A user's parameters, optimizer, loss and callbacks, under each strategy."""

import itertools
import json
import sys
import threading
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import (
    TINY_FLAGS,
    TINY_LSTM,
    TINY_TASK,
    Echo,
    Linear,
    assert_close,
    assert_same,
    logged,
    random_params,
    short,
)

import dnc
from dnc._training import placement

START = random_params(TINY_LSTM)
LINEAR = Linear(input_size=3, output_size=2)
RACING = dict(workers=2, oversubscribe=True)
ONE = TINY_TASK.sample(np.random.default_rng(0), 1)


class Same:
    """One sequence over and over, so that a plain loop can do what the trainer does."""

    input_size, output_size = 3, 2

    def sample(self, rng, batch_size):
        return jax.tree.map(lambda array: array.repeat(batch_size, 0), ONE)


def mean_error(outputs, batch):
    """It divides by zero on a row of padding."""
    errors = abs(outputs - batch.targets).sum(2) * batch.mask
    return errors.sum(1) / batch.mask.sum(1) + 0.5


def partly_frozen():
    rate = optax.linear_schedule(0.02, 0.01, 6)
    parts = {"output": optax.contrib.muon(rate), "controller": optax.set_to_zero()}
    return optax.multi_transform(parts, {name: name for name in parts})


@pytest.fixture(scope="module")
def plain_loop():
    optimizer, params = partly_frozen(), START

    @jax.jit
    def update(params, state):
        def loss(params):
            return mean_error(dnc.apply(TINY_LSTM, params, ONE.inputs), ONE).mean()

        value, gradient = jax.value_and_grad(loss)(params)
        changes, state = optimizer.update(gradient, state, params)
        return optax.apply_updates(params, changes), state, value

    state, values = optimizer.init(params), []
    with jax.numpy_dtype_promotion("standard"):
        for _ in range(6):
            params, state, value = update(params, state)
            values.append(value)
    return params, np.mean(values)


STRATEGIES = {
    "sync": {},
    "hogwild": dict(strategy="hogwild"),
    "sharded": dict(strategy="sync", workers=3, oversubscribe=True, batch_size=4),
    "sharded_jax": dict(strategy="sync", workers=3, oversubscribe=True, batch_size=4, kernel="jax"),
    "seeds": {},
    "vmapped": {},
}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_equals_a_plain_loop(strategy, plain_loop, monkeypatch):
    if strategy == "vmapped":
        monkeypatch.setattr(placement.Placement, "accelerated", True)
    unused = dict(learning_rate=9, max_grad_norm=1e-9, weight_decay=9, decay_iterations=1)
    settings, seen = short(99, report_interval=6, **unused, **STRATEGIES[strategy]), []
    own = dict(params=START, optimizer=partly_frozen(), loss=mean_error, quiet=True)
    own["callbacks"] = [lambda run: True, seen.append]
    if strategy in ("seeds", "vmapped"):
        runs = dnc.train_seeds(TINY_LSTM, Same(), settings, "run", seeds=2, **own)
    else:
        runs = [dnc.train(TINY_LSTM, Same(), settings, "run", **own)]
    assert len(seen) == len(runs)
    for run in *runs, *seen, *(dnc.load(run.directory) for run in runs):
        assert_close(run.params, plain_loop[0], 1e-4)
        assert_same(run.params["controller"], START["controller"])
        assert run.metrics[-1]["loss"] == pytest.approx(plain_loop[1], 1e-5)
    assert {(run.step, dnc.load(run.directory).outcome) for run in runs} == {(6, "stopped")}


@pytest.mark.slow
def test_racing_workers_solve_a_task_with_checkpoints_and_plots():
    def doubled(outputs, batch):
        return 2 * dnc.losses.sigmoid_cross_entropy(outputs, batch)

    own = dict(optimizer=optax.contrib.muon(0.03), loss=doubled, quiet=True)
    dnc.train(TINY_LSTM, Echo(), short(20, **RACING), "run", **own)
    run = dnc.train(TINY_LSTM, Echo(), short(5000, early_stop=True, **RACING), "run", **own)
    assert run.outcome == "solved" and "staleness" in run.metrics[-1]
    assert run.scores["loss"] == pytest.approx(2 * np.log(2) * run.scores["bits_per_sequence"])
    plot = pytest.importorskip("dnc.plot", exc_type=ImportError)
    assert len(plot.learning_curves({"own": "run"}).axes[0].lines[0].get_xdata()) == run.step // 10


@pytest.mark.parametrize("inject", [False, True])
def test_a_schedule_counts_the_updates_of_all_workers(inject):
    """The gradient is constant, so the parameters move by the sum of the rates."""

    def rate(step):
        return jnp.where(step < 40, 1.0, 0.0)

    turns, draws = threading.Barrier(4, timeout=60), itertools.count()

    class InTurn(Echo):
        batches_by_length = True  # one draw for each update

        def sample(self, rng, batch_size):
            if threading.current_thread().name.startswith("dnc-worker") and next(draws) < 120:
                turns.wait()
            return super().sample(rng, batch_size)

    run = dnc.train(
        LINEAR,
        InTurn(),
        short(120, workers=4, oversubscribe=True),
        params={"w": np.zeros((4, 2))},
        optimizer=(optax.inject_hyperparams(optax.sgd) if inject else optax.sgd)(rate),
        loss=lambda outputs, batch: -outputs[:, 0, 0],
        quiet=True,
    )
    assert run.params["w"][0, 0] == 40


LONERS = {
    r"state \(z/w\)": optax.contrib.schedule_free_adamw(0.01),
    r"state \(0/params/w\)": optax.lbfgs(0.01, linesearch=None),
    r"state \(cache/w\)": optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.01)),
}


@pytest.mark.slow
@pytest.mark.parametrize("reason", LONERS)
def test_hogwild_refuses_what_must_move_the_parameters_alone(reason):
    with pytest.raises(ValueError, match=f"Hogwild cannot.*{reason}.*strategy=sync"):
        dnc.train(LINEAR, Echo(), short(5, **RACING), "run", optimizer=LONERS[reason])
    assert not Path("run").exists()
    assert dnc.train(LINEAR, Echo(), short(5), optimizer=LONERS[reason], quiet=True).dropped == 0


def test_hogwild_takes_momentum_of_a_decay():
    optimizer = optax.chain(optax.add_decayed_weights(1.0), optax.sgd(0.01, 0.9))
    assert dnc.train(LINEAR, Echo(), short(5, **RACING), optimizer=optimizer, quiet=True).step == 5


def test_an_injected_rate_may_change_on_a_resume():
    def train(steps, rate, name):
        optimizer = optax.inject_hyperparams(optax.adam)(rate)
        return dnc.train(LINEAR, Echo(), short(steps, optimizer=name), "run", optimizer=optimizer)

    first = train(5, 0.1, "adam")
    assert_same(train(10, 0.0, "rmsprop").params, first.params)


def test_a_loss_sees_the_same_steps_in_training_and_scoring():
    def loss(outputs, batch):
        return 0 * outputs.sum((1, 2)) + outputs.shape[1]

    task = Echo(lambda batch, rng: batch.mask[:, -1].fill(0))
    run = dnc.train(LINEAR, task, short(1), loss=loss, quiet=True)
    assert run.metrics[0]["loss"] == run.scores["loss"] == 3
    assert dnc.evaluate(LINEAR, run.params, task, loss=loss).loss == 3


def unusual():
    """Its state has a random key, bfloat16, infinity and a nested count, and it reads the loss."""
    parts = optax.add_noise(0.01, 0.5, 0), optax.adam(0.01, mu_dtype=jnp.bfloat16)
    return optax.MultiSteps(optax.chain(*parts, optax.contrib.reduce_on_plateau(patience=1)), 2)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["sync", "hogwild"])
def test_a_resume_gives_the_same_bits(strategy):
    def train(steps, folder):
        own = dict(params=START, optimizer=unusual(), loss=mean_error, quiet=True)
        return dnc.train(TINY_LSTM, Same(), short(steps, strategy=strategy), folder, **own).params

    first = train(5, "run")
    assert abs(first["output"]["w"] - START["output"]["w"]).max() > 0.01
    assert_same(train(12, "run"), train(12, None))


def test_a_resume_needs_the_same_objects(cli):
    own = dict(optimizer=optax.adam(0.01), loss=mean_error)

    def train(folder, **changes):
        return dnc.train(TINY_LSTM, TINY_TASK, short(0), folder, quiet=True, **own | changes)

    train("run")
    train("plain", optimizer=None, loss=None)
    before = Path("run/checkpoint.npz").read_bytes()
    cases = {
        "your own optimizer=, which": dict(optimizer=None),
        "your own loss=, which": dict(loss=None),
        "state of another optimizer": dict(optimizer=optax.sgd(0.01)),
    }
    for message, changes in cases.items():
        with pytest.raises(ValueError, match=message):
            train("run", **changes)
    with pytest.raises(ValueError, match="trained without optimizer= and loss="):
        train("plain")
    code, _, error = cli("train", "--checkpoint_dir=run")
    assert code == 2 and "your own optimizer= and loss=" in error
    assert Path("run/checkpoint.npz").read_bytes() == before
    with pytest.warns(UserWarning, match="another loss") as caught:
        train("run", loss=lambda outputs, batch: 1.01 * mean_error(outputs, batch))
    assert caught[0].filename == __file__
    dnc.save(dnc.load("run"), "copy.npz")
    assert "`loss` here is the default" in cli("evaluate", "--checkpoint_dir=copy.npz")[2]


def test_an_update_that_is_not_finite_leaves_the_optimizer_as_it_was():
    def sometimes(batch, rng):
        batch.inputs[0] = np.nan

    run = dnc.train(LINEAR, Echo(sometimes), short(64), "run", optimizer=optax.adam(0.1))
    with np.load("run/checkpoint.npz") as file:
        assert (run.dropped, file["optimizer/0"]) == (2, 62)
    with pytest.raises(FloatingPointError, match="the optimizer's rate"):
        dnc.train(LINEAR, Echo(), short(64), optimizer=optax.scale(np.inf), quiet=True)


REFUSED = {
    "such as optax.adam.*A name goes in TrainConfig": dict(optimizer="adam"),
    "must be an optax transformation": dict(optimizer=optax.adam),
    "optimizer fails on this model.*value_fn": dict(optimizer=optax.lbfgs()),
    "optimizer fails on this model": dict(optimizer=optax.masked(optax.sgd(1), {"other": True})),
    r"one number for each sequence.*returned \[\]": dict(loss=lambda ys, batch: ys.mean()),
    "returned int32, which has no gradient": dict(loss=lambda ys, batch: ys[:, 0].argmax(1)),
    "loss must be a function": dict(loss="mse"),
    "callbacks must be a list": dict(callbacks=print),
    r"needs w to be \(4, 2\), but that is absent; v to be absent": dict(params={"v": np.ones(1)}),
    "not finite: w": dict(params={"w": np.full((4, 2), np.nan)}),
    r"such as dnc.load\(path\).params": dict(
        params=dnc.Run(config=LINEAR, params=None, task=None, train_config=short(1))
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_unfit_object_is_refused_before_anything_is_written(message):
    with pytest.raises(ValueError, match=message):
        dnc.train(LINEAR, Echo(), short(5), "run", **REFUSED[message])
    assert not Path("run").exists()


def test_a_slow_callback_gets_every_report_under_hogwild():
    seen = []

    def slow(run):
        time.sleep(0.01)
        seen.append(run)

    dnc.train(LINEAR, Echo(), short(30, report_interval=1, **RACING), callbacks=[slow], quiet=True)
    assert [(run.step, len(run.metrics)) for run in seen] == [(n, n) for n in range(1, 31)]
    assert len({run.params["w"].tobytes() for run in seen}) > 15
    assert all(run.metrics[-1]["held_out_loss"] == run.scores["loss"] for run in seen)


@pytest.mark.parametrize("settings", [{}, RACING], ids=["sync", "hogwild"])
def test_a_callbacks_error_is_raised_once_the_run_is_saved(settings):
    callbacks = [lambda run: run.step == 30 and sys.exit(7)]
    with pytest.raises(SystemExit, match="7") as raised:
        dnc.train(LINEAR, Echo(), short(999, **settings), "run", callbacks=callbacks, quiet=True)
    assert dnc.load("run").step == logged("run")[-1]["step"] == raised.value.runs[0].step == 30


def test_a_callback_stops_only_its_own_seed():
    callbacks = [lambda run: run.train_config.seed == 1]
    runs = dnc.train_seeds(LINEAR, Echo(), short(30), seeds=2, callbacks=callbacks, quiet=True)
    assert [(run.step, run.outcome) for run in runs] == [(30, "finished"), (10, "stopped")]


def test_the_command_fine_tunes_with_the_sources_model_and_task(cli):
    flags = *TINY_FLAGS, "--task=copy", "--num_bits=2", "--max_length=2", "--clip_value=7"
    assert cli("train", *flags, "--num_training_iterations=3", "--checkpoint_dir=old")[0] == 0
    tune = "train", "--init_from=old", "--device=cpu", "--num_training_iterations=0"
    assert cli(*tune, "--max_length=4", "--checkpoint_dir=new")[0] == 0
    old, new = dnc.load("old"), dnc.load("new")
    assert (new.config, new.step) == (old.config, 0)
    assert new.task == dnc.tasks.Copy(num_bits=2, max_length=4)
    assert_same(new.params, old.params)
    assert "--init_from is not used" in cli(*tune, "--checkpoint_dir=new", "--init_from=gone")[1]
    assert cli(*tune, "--preset=paper", "--num_bits=2", "--checkpoint_dir=paper")[0] == 0
    assert dnc.load("paper").task.max_length == 20
    code, _, error = cli(*tune, "--num_bits=3")
    assert code == 2 and not Path("runs").exists()
    assert all(name in error for name in ("controller/0/w", "output/b", "output/w"))
    assert "controller/0/b" not in error


@pytest.mark.slow
def test_fine_tuning_on_new_arrays_keeps_the_scales_and_holds_out_a_part(cli):
    for name, seed in ("old", 0), ("new", 1):
        inputs = np.random.default_rng(seed).normal(seed, 1, (40, 3, 1))
        np.savez(name, inputs=inputs, targets=2 * inputs)
    flags = *TINY_FLAGS, "--num_training_iterations=0"
    assert cli("train", *flags, "--task=arrays", "--data=old.npz", "--checkpoint_dir=old")[0] == 0
    assert cli("train", *flags, "--init_from=old", "--data=new.npz", "--checkpoint_dir=new")[0] == 0
    old, new = (dnc.load(name).task.encoding for name in ("old", "new"))
    assert (new.input_shift, new.target_scale) == (old.input_shift, old.target_scale)
    assert json.loads(cli("evaluate", "--checkpoint_dir=new", "--json")[1])["num_sequences"] == 4
