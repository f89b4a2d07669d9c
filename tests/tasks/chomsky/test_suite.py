"""The Chomsky-hierarchy suite and MQAR, against solvers that see only what a model is given."""

import collections
import dataclasses
import re

import numpy as np
import pytest
from helpers import SHIPPED

import dnc
from dnc import tasks
from dnc.tasks._base import lengths_of
from dnc.tasks.chomsky.base import FormalTask


def value(expression):
    return eval(expression) % 5


def stack(question):
    text = question.replace("a", "0").replace("b", "1")
    while "^" in text:
        text = re.sub(r"^\^|[01]\^", "", text, count=1)
    return "".join(reversed(text)) + "$"


def unknown(question):
    left, right = question.split("=")
    (solution,) = (digit for digit in "01234" if value(left.replace("x", digit)) == int(right))
    return solution


def missing(question):
    bits = question.rstrip(".")
    (bit,) = (bit for bit in "01" if re.fullmatch(r"(.+)\1", bits.replace("?", bit)))
    return bit


def carried(columns):
    """Returns the bits, lowest first, of a number whose columns may hold more than 1."""
    bits, carry = "", 0
    for place in range(len(columns) + 10):
        carry, bit = divmod(carry + columns[place], 2)
        bits += str(bit)
    return bits.rstrip("0") + "$"


def addition(question):
    columns = collections.Counter()
    for operand in question.split("+"):
        columns.update({place: int(bit) for place, bit in enumerate(operand)})
    return carried(columns)


def multiplication(question):
    left, right = ([int(bit) for bit in operand] for operand in question.split("*"))
    return carried(collections.Counter(dict(enumerate(np.convolve(left, right).tolist()))))


def root(question):
    bits, size = "", (len(question) + 1) // 2
    for _ in range(size):
        bits += "01"[int((bits + "1").ljust(size, "0"), 2) ** 2 <= int(question, 2)]
    return bits


# For each task: the form of its questions, and its solver.
SOLVERS = {
    "even_pairs": ("[01]+", lambda q: "01"[q[0] != q[-1]]),
    "modular_arithmetic": (r"[0-4]([-+*][0-4])*", lambda q: str(value(q))),
    "parity": ("[01]+", lambda q: str(np.bitwise_xor.reduce(list(map(int, q))))),
    "cycle_navigation": ("[<.>]+", lambda q: str(sum("<.>".index(move) - 1 for move in q) % 5)),
    "stack_manipulation": ("[01]|[01]+[ab^]+", stack),
    "reverse_string": ("[01]+", lambda q: "".join(reversed(q))),
    "bracketed_arithmetic": (r"[-+*()0-4]+", lambda q: str(value(q))),
    "solve_equation": (r"[-+()0-4]*x[-+()0-4]*=[0-4]", unknown),
    "duplicate_string": ("[01]+", lambda q: re.sub("(.+)", r"\1\1", q)),
    "missing_duplicate": (r"[01]*\?[01]*\.?", missing),
    "odds_first": ("[01]+", lambda q: re.sub(".(.?)", r"\1", q) + re.sub("(.).?", r"\1", q)),
    "binary_addition": (r"0*1[01]*\+0*1[01]*", addition),
    "binary_multiplication": (r"0*1[01]*\*0*1[01]*", multiplication),
    "square_root": ("[01]+", root),
    "bucket_sort": ("[0-4]+", lambda q: "".join(digit * q.count(digit) for digit in "01234")),
}


def examples(task, count):
    """Yields the questions and the answers that a batch spells."""
    batch = task.sample(np.random.default_rng(0), count)
    for row, length in enumerate(lengths_of(batch.mask)):
        inputs, is_answer = batch.inputs[row, :length], batch.mask[row, :length] == 1
        assert (inputs.sum(1) == 1).all() and not batch.inputs[row, length:].any()
        assert np.array_equal(inputs[:, -1], is_answer) and (np.diff(1 * is_answer) >= 0).all()
        question = "".join(task.symbols[channel] for channel in inputs[~is_answer].argmax(1))
        labels = batch.targets[row, :length][is_answer]
        yield question, "".join(task.answer_symbols[label] for label in labels)


def test_there_is_a_solver_for_each_of_the_fifteen():
    suite = [name for name, kind in tasks.TASKS.items() if issubclass(kind, FormalTask)]
    assert suite == list(SOLVERS) and len(suite) == 15


@pytest.mark.parametrize("name", SOLVERS)
def test_answers_are_the_solvers(name):
    task, (form, solve) = tasks.TASKS[name](), SOLVERS[name]
    short = list(examples(task, 400))
    long = list(examples(dataclasses.replace(task, min_length=499, max_length=500), 6))
    in_docstring = re.search(r"`(\S+)` gives `(\S+)`", task.__doc__).groups()
    for question, answer in [*short, *long, in_docstring]:
        assert re.fullmatch(form, question) and answer == solve(question), question

    step = 2 if name == "modular_arithmetic" else 1
    assert {len(question) for question, _ in short} == set(range(task.shortest, 41, step))
    assert {len(question) for question, _ in long} == set(range(499, 501, step))
    assert set("".join(question for question, _ in short)) == set(task.symbols)
    assert set("".join(answer for _, answer in short)) == set(task.answer_symbols)
    assert task.curriculum()[-1].max_length == 40 > task.curriculum()[0].max_length


def test_bracketed_expressions_follow_the_grammar():
    for question, _ in examples(tasks.BracketedArithmetic(), 100):
        text, count = re.sub(r"\(-?\d\)|(?<![\d)])-\d|\d", "E", question), 1
        while count:
            text, count = re.subn(r"\(E[-+*]E\)", "E", text)
        assert text == "E", question


def test_always_answering_zero_beats_one_in_five_on_bracketed_arithmetic():
    task = tasks.BracketedArithmetic(min_length=41, max_length=60)
    batch = task.sample(np.random.default_rng(0), 2000)
    always_zero = np.broadcast_to(np.eye(5)[0], (*batch.mask.shape, 5))
    assert task.tally(batch, always_zero)["shares right"] / 2000 == pytest.approx(0.31, abs=0.03)


def test_the_score_weighs_every_answer_alike():
    task = tasks.ReverseString()
    mask = np.array([[0, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1]])
    batch = tasks.Batch(None, np.array([[0, 1, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0]]), mask)
    always_one = np.tile([0.0, 1.0], (2, 6, 1))
    totals = task.tally(batch, always_one) | {"sequences": 2}
    assert task.summarise(totals) == {"score": pytest.approx((1 + 1 / 3) / 2)}
    assert task.tally(batch, np.nan * always_one) == {"shares right": 0}


@pytest.mark.parametrize(
    "task",
    [
        tasks.MQAR(),
        dnc.recipe("mqar", preset="paper", max_pairs=4, sequence_length=64)[1],
        tasks.MQAR(vocabulary_size=35),
    ],
)
def test_mqar_asks_each_key_once_and_wants_its_value(task):
    batch, half = task.sample(np.random.default_rng(0), 200), task.vocabulary_size // 2
    for tokens, targets, mask in zip(batch.inputs, batch.targets, batch.mask, strict=True):
        asked = np.flatnonzero(mask)
        pairs = dict(tokens[: 2 * len(asked)].reshape(-1, 2).tolist())
        assert sorted(tokens[asked]) == sorted(pairs) and len(set(pairs.values())) == len(asked)
        assert [pairs[key] for key in tokens[asked]] == targets[asked].tolist()
        assert all(0 < key < half <= each < task.vocabulary_size for key, each in pairs.items())
        assert asked[0] >= 2 * len(asked) and not (asked % 2).any()
        assert task.random_filler or np.count_nonzero(tokens) == 3 * len(asked)
    assert set(batch.mask.sum(1)) == set(range(task.min_pairs, task.max_pairs + 1))
    assert lengths_of(batch.mask).max() == task.longest_length()


@pytest.mark.parametrize(
    ("pairs", "length", "lengths"),
    [(16, 128, [32, 64, 128]), (16, None, [None] * 3), (11, 46, [16, 32, 46])],
)
def test_mqars_stages_keep_their_tokens_for_each_pair(pairs, length, lengths):
    stages = tasks.MQAR(min_pairs=4, max_pairs=pairs, sequence_length=length).curriculum()
    assert [stage.max_pairs for stage in stages] == [4, 8, pairs]
    assert [stage.sequence_length for stage in stages] == lengths


def test_mqar_gaps_follow_the_power_law():
    batch = tasks.MQAR(max_pairs=1, sequence_length=10).sample(np.random.default_rng(0), 4000)
    odds = np.array([1, 2, 3, 4]) ** -0.99
    np.testing.assert_allclose(batch.mask.mean(0)[2::2], odds / odds.sum(), atol=0.02)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("binary_addition", dict(max_length=2), "max_length=2 must be at least 3"),
        ("parity", dict(min_length=41), "min_length=41 is above max_length=40"),
        ("mqar", dict(max_pairs=128), "raise vocabulary_size to at least 258"),
        ("mqar", dict(sequence_length=62), "at least 64 for max_pairs=16"),
        ("mqar", dict(sequence_length=65), "must be even"),
    ],
)
def test_impossible_sizes_are_refused(name, settings, message):
    with pytest.raises(ValueError, match=message):
        tasks.TASKS[name](**settings)


@pytest.mark.parametrize(("name", "length"), [("long_copy", 1000), ("long_reverse_string", 500)])
def test_the_shipped_models_hold_far_past_their_training(name, length):
    run = dnc.load(SHIPPED / f"{name}.npz")
    config = dataclasses.replace(run.config, memory_size=2048)
    task = dataclasses.replace(run.task, min_length=length, max_length=length)
    assert run.task.max_length <= 40
    assert dnc.evaluate(config, run.params, task, num_sequences=4).sequence_accuracy == 1
