"""Trials of several initial parameters, and the run that starts from the best."""

import contextlib
import dataclasses
import os
import re
import signal

import jax
import numpy as np
import optax
import pytest
from helpers import TINY_LSTM, TINY_TASK, Echo, Linear, assert_close, assert_same, logged, short

import dnc
from dnc._training import clock

WIDE = Linear(input_size=3, output_size=2, scale=(3.0,))


def trials(capsys, label=""):
    """Returns the held-out loss and the updates of each trial that was printed."""
    line = rf"^{label}Candidate \d+ of \d+: held out (\S+) after (\d+) updates"
    found = re.findall(line, capsys.readouterr().out, re.MULTILINE)
    return [float(loss) for loss, _ in found], {int(updates) for _, updates in found}


def test_the_run_repeats_the_trial_of_least_loss_and_counts_all_trials(capsys):
    run = dnc.train(WIDE, Echo(), short(120, candidates=6), "run")
    losses, updates = trials(capsys)
    assert len(set(losses)) == 6 and updates == {10}
    assert 0 < np.argmin(losses) < 5  # so neither the first nor the last would pass
    assert run.metrics[0]["held_out_loss"] == pytest.approx(min(losses), rel=1e-3)
    assert [row["step"] for row in logged("run")] == list(range(10, 121, 10))
    assert run.sequences == (6 * 10 + 120) * 16


def test_a_candidate_that_solves_the_task_ends_the_search(capsys):
    config, settings = Linear(input_size=3, output_size=2), dict(learning_rate=0.3)
    run = dnc.train(config, Echo(), short(900, candidates=4, trial_iterations=30, **settings))
    losses, updates = trials(capsys)
    assert len(losses) == 1 and updates == {30}
    assert_same(run.params, dnc.train(config, Echo(), short(900, **settings)).params)


def test_parameters_that_are_given_or_stored_are_not_replaced(capsys):
    params, frozen = WIDE.init(jax.random.key(9)), dict(optimizer=optax.sgd(0))
    given = dnc.train(WIDE, Echo(), short(10, candidates=4), "run", params=params, **frozen)
    resumed = dnc.train(WIDE, Echo(), short(20, candidates=4), "run", **frozen)
    assert_same([given.params, resumed.params], [params, params])
    assert not trials(capsys)[0]


@pytest.mark.slow
def test_each_seed_chooses_as_it_would_alone():
    runs = dnc.train_seeds(WIDE, Echo(), short(20, candidates=3), seeds=2, quiet=True)
    alone = dnc.train(WIDE, Echo(), short(20, candidates=3, seed=1), quiet=True)
    assert_same(runs[1].params, alone.params)


@pytest.mark.slow
def test_a_trial_that_runs_out_of_time_is_not_chosen_and_ends_the_search(capsys, monkeypatch):
    now = [0]  # the clock moves on by a second for each pool of batches that is drawn

    def tick(batch, rng):
        now[0] += len(batch.mask) > 256

    monkeypatch.setattr(clock, "running", lambda: contextlib.nullcontext(lambda: now[0]))
    settings = dict(candidates=30, trial_iterations=64, max_seconds=7, report_interval=8)
    run = dnc.train(WIDE, Echo(tick), short(10**6, learning_rate=1e-9, **settings))
    lines = [line for line in capsys.readouterr().out.splitlines() if "Candidate" in line]
    assert [line.split(" after ")[1] for line in lines] == [
        "64 updates, the best so far.",
        "33 updates, out of time.",
    ]
    assert (run.outcome, run.step, run.seconds) == ("finished", 65, 7)
    assert_close(run.params, WIDE.init(jax.random.key(0)), 1e-5)


@pytest.mark.slow
def test_a_candidate_that_diverges_is_passed_over(capsys):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class BadFirst(Linear):
        def init(self, key):
            is_first = (jax.random.key_data(key) == 0).all()
            return {"w": super().init(key)["w"] * jax.numpy.where(is_first, np.nan, 1)}

    run = dnc.train(BadFirst(input_size=3, output_size=2), Echo(), short(20, candidates=2))
    assert trials(capsys)[0][0] == np.inf and run.dropped == 0


@pytest.mark.slow
def test_hogwild_runs_the_trials_too(capsys):
    settings = dict(candidates=2, workers=2, oversubscribe=True)
    assert dnc.train(TINY_LSTM, TINY_TASK, short(20, **settings)).step == 20
    assert trials(capsys)[1] == {5}


@pytest.mark.slow
def test_a_run_that_is_interrupted_in_a_trial_still_gets_its_trials(capsys):
    def interrupt(batch, rng):
        if len(batch.mask) > 256:  # a pool of training batches, and no probe
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        dnc.train(WIDE, Echo(interrupt), short(100, candidates=6), "run")
    resumed = dnc.train(WIDE, Echo(), short(100, candidates=6), "run", quiet=True)
    assert_same(resumed.params, dnc.train(WIDE, Echo(), short(100, candidates=6)).params)


@pytest.mark.parametrize("value", [0, 1.5, 1001])
def test_a_bad_number_is_refused(value):
    with pytest.raises(ValueError, match="candidates"):
        dnc.TrainConfig(candidates=value)
