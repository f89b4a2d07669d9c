"""Hogwild's workers, in the kernel's compiled loop and in the loop that Python runs."""

import itertools
import threading

import jax
import numpy as np
import optax
import pytest
from helpers import TINY_LSTM, Echo, Linear, assert_close, assert_same, short

import dnc
from dnc._kernel import race
from dnc._training import hogwild, placement, plan
from dnc._util import machine
from dnc._util.stacks import Stacks

LINEAR = Linear(input_size=3, output_size=2)
SEVERAL_LENGTHS = dnc.tasks.Copy(num_bits=2, min_length=1, max_length=12)
SHAPES = (2, 3, 1), (1, 5, 1)


@pytest.fixture(params=["auto", "jax"])
def loop(request, monkeypatch):
    """The setting of `kernel` that takes each of the two loops."""
    monkeypatch.setattr(machine, "usable_cores", lambda: 8)
    if request.param == "auto":
        request.getfixturevalue("kernel")
    return request.param


@pytest.fixture
def take(loop, request):
    """Takes a turn of updates that each add their batch's value, and have their number as loss."""

    def gradient(parameters, count, batch):
        return batch[-1, -1, 0]

    def apply(parameters, count, value):
        return 0 * parameters + value, count + 1, count

    if loop == "jax":
        return lambda turn: race.run_in_python(
            turn, lambda *given: apply(*given[:2], gradient(*given)), np.float32(0)
        )
    build = request.getfixturevalue("kernel")
    compiled = jax.jit(lambda *given: race.loop(build, gradient, apply, 19, SHAPES, *given))
    return lambda turn: race.run_compiled(turn, build, compiled, np.float32(0))


@pytest.mark.parametrize(
    "limit, intervals, stage, done",
    [
        (99, (0, -1, 50), 0, 5),
        (13, (0, -1, 50), 0, 3),
        (99, (7, 2**64 + 1, 50), 0, 4),
        (99, (0,) * 3, 1, 0),
    ],
    ids=["shape", "limit", "interval", "stage"],
)
def test_what_ends_a_turn(take, limit, intervals, stage, done):
    shared = race.SharedState(np.arange(19), 10, intervals)
    shared.limit, shared.stage = limit, stage
    turn, values = race.Turn(shared), 2.0 ** np.arange(6)
    shapes, which = [SHAPES[1], (2, 4, 1), SHAPES[0]], np.array([2, 0, 0, 2, 0, 1])
    stacks = [np.broadcast_to(values[::-1, None, None, None], (6, *shape)) for shape in shapes]
    turn.begin(Stacks(stacks, which, np.arange(6)[::-1]), 0, SHAPES)
    assert take(turn) == turn.done == done
    assert shared.claimed == shared.finished == 10 + done
    assert_same(shared.parameters, np.arange(19) + values[:done].sum())
    expected = [(11 + n, shapes[which[n]][0], 0, n) for n in range(done)]
    assert shared.log_entries(10, 10 + done).tolist() == expected


def counting(steps, **settings):
    """Trains with an optimizer that adds 1 on every update."""
    ones = optax.stateless(lambda gradients, _: jax.tree.map(lambda g: 0 * g + 1, gradients))
    start = {"w": np.zeros((4, 2), np.float32)}
    callbacks = settings.pop("callbacks", ())
    settings = short(steps, strategy="hogwild", oversubscribe=True, **settings)
    return dnc.train(
        LINEAR, Echo(), settings, params=start, optimizer=ones, callbacks=callbacks, quiet=True
    )


def test_each_report_has_the_parameters_of_its_step(loop, monkeypatch):
    monkeypatch.setattr(race, "LOG_SIZE", 16)  # so it fills, and wraps around
    seen = []
    record = [lambda run: seen.append((run.step, run.params["w"][0, 0], run.sequences))]
    counting(45, kernel=loop, checkpoint_interval=7, callbacks=record)
    assert seen == [(step, step, 16 * step) for step in (10, 20, 30, 40, 45)]


def test_many_workers_make_as_many_updates_as_were_asked_for(loop):
    run = counting(1003, workers=5, kernel=loop, report_interval=100)
    assert (run.step, run.sequences) == (1003, 16 * 1003)
    assert [row["step"] for row in run.metrics] == [*range(100, 1001, 100), 1003]
    assert 500 < run.params["w"].min() <= run.params["w"].max() <= 1003  # a race may lose a few


def test_the_two_loops_train_alike_on_batches_of_several_lengths(kernel):
    task = SEVERAL_LENGTHS
    settings = [short(40, strategy="hogwild", batch_size=2, kernel=k) for k in ("auto", "jax")]
    assert len(plan.make(LINEAR, task, settings[0], 1).feed.edges) > 1
    compiled, python = (dnc.train(LINEAR, task, each, quiet=True) for each in settings)
    assert_close(compiled.params, python.params, 1e-6)
    assert_close(*([row["loss"] for row in run.metrics] for run in (compiled, python)), 1e-6)


@pytest.mark.parametrize("task", [Echo(), SEVERAL_LENGTHS], ids=["one length", "several"])
def test_python_runs_once_for_many_updates(task, kernel, monkeypatch):
    monkeypatch.setattr(hogwild, "_ASYNC_TURN_SECONDS", 1e9)
    turns, take = [], race.run_compiled
    monkeypatch.setattr(
        race, "run_compiled", lambda turn, *a: (take(turn, *a), turns.append(turn.done))[0]
    )
    dnc.train(LINEAR, task, short(100, strategy="hogwild", report_interval=50), quiet=True)
    # Each ends with its pool, or at a report.
    assert list(filter(None, turns)) == [1, 31, 18, 14, 32, 4]


def test_more_workers_than_xla_has_threads_do_not_queue_in_whole_turns(kernel, monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)
    monkeypatch.setattr(race, "run_compiled", None)
    assert counting(20, workers=3).step == 20


def test_later_pools_are_drawn_together_and_no_batch_comes_twice():
    drawn = []
    task = Echo(lambda batch, rng: drawn.append(len(batch.mask)))
    stream = plan.make(LINEAR, task, short(1, strategy="hogwild"), 1).feed.stream(0)
    drawn.clear()
    assert len({stream(number, 0).tobytes() for number in range(768)}) == 768
    assert drawn == [32 * 16] * 8 + [256 * 16] * 2


def test_there_is_no_barrier(loop):
    """One worker is held in the middle of an update, while the other makes 150 past 15 reports."""
    released, made = threading.Event(), itertools.count()

    def hold(_):
        if (number := next(made)) == 5:
            assert released.wait(20), "the other worker waited for this one"
        elif number > 160:
            released.set()

    def update(gradients, _):
        jax.debug.callback(hold, gradients)
        return gradients

    settings = short(200, workers=2, oversubscribe=True, kernel=loop)
    optimizer = optax.chain(optax.sgd(1e-3), optax.stateless(update))
    run = dnc.train(LINEAR, Echo(), settings, optimizer=optimizer, quiet=True)
    assert run.step == 200 and max(row["max_staleness"] for row in run.metrics) >= 150


def test_a_workers_exception_reaches_the_caller():
    def fail(batch, rng):
        if threading.current_thread().name.startswith("dnc-worker"):
            raise KeyError("from a worker")

    with pytest.raises(KeyError, match="from a worker"):
        dnc.train(TINY_LSTM, Echo(fail), short(100, workers=2), quiet=True)


@pytest.mark.slow
def test_it_learns_twice_in_a_row_and_leaves_no_thread(capsys):
    for _ in range(2):
        settings = short(
            20_000, workers=3, oversubscribe=True, early_stop=True, report_interval=100
        )
        run = dnc.train(TINY_LSTM, Echo(), settings)
        assert run.outcome == "solved"
        assert [row["step"] for row in run.metrics] == list(range(100, run.step + 1, 100))
    assert "hogwild with 3 workers" in capsys.readouterr().out
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("dnc-")]


@pytest.mark.parametrize(
    "settings, rows",
    [
        (dict(workers=3), 16),
        (dict(workers=4), 8),
        (dict(workers=32), 4),
        (dict(workers=32, batch_size=16), 16),
        (dict(workers=32, batch_size=50, shrink_batch=True), 10),
        (dict(workers=32, strategy="sync"), 16),
    ],
)
def test_a_presets_batch_shrinks_for_many_workers_but_a_users_does_not(settings, rows):
    _, task, train = dnc.recipe(oversubscribe=True, device="cpu", **settings)
    made = plan.make(Linear(input_size=6, output_size=5), task, train, 1)
    assert len(made.feed.stream(0)(0, 0)) == made.feed.mean_rows == rows
    assert (f"batches of {rows};" in made.lines[-1]) == (rows != train.batch_size)


@pytest.mark.parametrize(
    "task, settings, workers, cores_each",
    [
        ("associative_recall", dict(workers=6), 6, 1),
        ("associative_recall", dict(workers=32), 8, 2),
        ("associative_recall", dict(workers=32, most_workers=0), 16, 1),
        ("priority_sort", dict(workers=4), 1, 4),
        ("priority_sort", dict(workers=32, oversubscribe=True), 32, 1),
        ("traversal", dict(workers=32), 1, 16),
    ],
)
def test_a_preset_limits_its_workers_who_share_the_cores(
    task, settings, workers, cores_each, monkeypatch
):
    monkeypatch.setattr(machine, "usable_cores", lambda: 16)
    placed = placement.place(dnc.recipe(task, "ntm", device="cpu", **settings)[2], seeds=1)
    assert (placed.racing, placed.cores_each) == (workers, cores_each)
    assert ("--most_workers=0" in placed.note) == (cores_each > 1)
