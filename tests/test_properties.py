"""Whatever a checkpoint, a command line or a bAbI file holds, it gives a result or an error."""

import contextlib
import dataclasses
import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, SHIPPED, assert_same
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import dnc
from dnc._checkpoints import checkpoint
from dnc._checkpoints.run import Snapshot
from dnc._cli import evaluate, pictures, train
from dnc._evaluation import scorer
from dnc._models import MODELS
from dnc._util.checks import UserError
from dnc.tasks import TASKS
from dnc.tasks.babi.stories import parse
from dnc.tasks.data import text_files

seeded = settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
NUMBERS = [0, 1, -1, 3, 2**31, 10**30, 0.5, 1e308, float("nan"), float("inf")]
ABSENT = object()
JSON = [*NUMBERS, ABSENT, None, True, "", "x", "arrays", [], [1], ["x"], [[]], {}, {"name": "x"}]
RELEASED = DATA / "format_1" / "checkpoint.npz"


@pytest.fixture(scope="module")
def checkpoints():
    """The bytes of the release's checkpoint, and of today's for a generator, arrays and bAbI."""
    run = dnc.load(RELEASED)
    task = dnc.tasks.Arrays(np.ones((4, 2, 6)), np.ones((4, 2, 5)))
    words = dnc.tasks.Babi(vocabulary=tuple("abcdef"), task_weights="1:2")
    runs = [dataclasses.replace(run, task=each) for each in (run.task, task, words)]
    optimizer = checkpoint.Stored(RELEASED.read_bytes(), RELEASED).optimizer
    return [RELEASED.read_bytes(), *(checkpoint.encode(Snapshot(run, optimizer)) for run in runs)]


@pytest.mark.slow
@seeded
@given(st.data())
def test_damaged_bytes_are_refused_or_change_nothing(checkpoints, data):
    whole = data.draw(st.sampled_from(checkpoints))
    damaged, directory = bytearray(whole), whole.index(b"PK\x01\x02")
    places = st.integers(0, len(whole) - 1) | st.integers(directory, len(whole) - 1)
    for place, bit in data.draw(st.lists(st.tuples(places, st.integers(0, 7)), max_size=3)):
        damaged[place] ^= 1 << bit
    try:
        found = checkpoint.Stored(bytes(damaged[: data.draw(st.none() | places)]), Path("file"))
    except UserError as refusal:
        assert "damaged" in str(refusal)
    else:
        assert_same(found.arrays, checkpoint.Stored(whole, Path("file")).arrays)


def places_in(value):
    """Yields every container in some JSON, with each of its keys."""
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield value, key
        if isinstance(item, dict | list):
            yield from places_in(item)


@seeded
@given(st.data())
def test_any_metadata_opens_or_is_refused(checkpoints, data):
    with np.load(io.BytesIO(data.draw(st.sampled_from(checkpoints)))) as archive:
        arrays = dict(archive)
    metadata = json.loads(arrays["metadata"].tobytes())
    places = list(places_in(metadata))
    container, key = places[data.draw(st.integers(0, len(places) - 1))]
    container[key] = data.draw(st.sampled_from(JSON))
    if container[key] is ABSENT:
        del container[key]
    arrays["metadata"] = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
    np.savez("edited.npz", **arrays)
    try:
        run = dnc.load("edited.npz")
    except UserError as refusal:
        assert "edited.npz" in str(refusal)
    else:
        assert_same(run.params, dnc.load(RELEASED).params)


WORDS = [*TASKS, *MODELS, "paper", "soap", "sync", "gpu:0", "1,2", "1:2", "a:1", "~x"]
WORDS += ["", " ", "²", "٣", "1-3", "1" * 5000, "a" * 300, "true", "@{}%s"]
# An argument cannot hold a null, and a path must stay in the test's folder.
LETTERS = st.characters(exclude_categories=["Cs"], exclude_characters="\0/~.")
VALUES = st.sampled_from(WORDS) | st.sampled_from(NUMBERS).map(str) | st.text(LETTERS, max_size=4)


def arguments_of(command):
    names = st.sampled_from(sorted(command.make_command().flags))
    flag = st.builds("--{}={}".format, names, VALUES) | names.map("--{}".format)
    return st.lists(flag, min_size=1, max_size=2)


def assert_ends_clearly(code, _, error):
    assert code == 0 or (code in (1, 2) and error.startswith("Error: "))


@pytest.mark.slow
@seeded
@given(st.sampled_from(sorted(TASKS)), arguments_of(train))
@example("babi", ["--babi_tasks=" + "1" * 5000])
@example("copy", ["--checkpoint_dir=~x"])
def test_any_flags_to_train_are_taken_or_refused(cli, monkeypatch, task, arguments):
    monkeypatch.setattr(train, "joined", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(train, "train", lambda *_, **__: sys.exit(0))
    monkeypatch.setattr(train, "train_seeds", lambda *_, **__: sys.exit(0))
    assert_ends_clearly(*cli("train", f"--task={task}", *arguments))


@seeded
@given(st.sampled_from(["copy", "babi1", "traversal"]), arguments_of(evaluate))
@example("copy", ["--lengths=" + "1" * 5000])
def test_any_flags_to_evaluate_are_taken_or_refused(cli, monkeypatch, model, arguments):
    monkeypatch.setattr(scorer.Scorer, "__call__", lambda *_: sys.exit(0))
    monkeypatch.setattr(pictures.Pictures, "of_run", lambda *_: sys.exit(0))
    assert_ends_clearly(*cli("evaluate", f"--checkpoint_dir={SHIPPED}/dnc_{model}.npz", *arguments))


PIECES = ["1 ", "2 ", "Mary", "home", " ", ".", "?", "\t", "\n", "\r", "-", ",", "_", "²", "\ufeff"]
PIECES += ["1 Mary went home.\n", "2 Where is Mary?\thome\t1\n", "9" * 5000]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=10).map("".join)


@seeded
@given(TEXTS.map(str.encode) | TEXTS.map(lambda text: text.encode("utf-16")) | st.binary())
@example(b"9" * 5000 + b" Mary went home.")
def test_any_babi_file_is_read_or_refused(data):
    try:
        stories = parse(text_files.decode(data, "qa1"), "qa1")
    except UserError as refusal:
        assert str(refusal).startswith("qa1")
    else:
        assert all(0 < len(story.answers) == story.tokens.count("-") for story in stories)


@seeded
@given(TEXTS)
def test_any_typed_story_is_answered_or_refused(text):
    task = dnc.tasks.Babi(vocabulary=("-", ".", "?", "home", "is", "mary", "went", "where"))
    try:
        symbols, inputs = task.encode(text)
    except UserError as refusal:
        assert "question" in str(refusal) or "does not know" in str(refusal)
    else:
        answers = [answer for _, answer in task.answers(symbols, inputs)]
        assert len(answers) == symbols.count("?") and all(answers)
