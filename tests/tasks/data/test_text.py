"""A model of a text, and the chunks that it is trained in."""

import dataclasses
import json
import unicodedata
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from helpers import (
    MODELS,
    TINY_FLAGS,
    Echo,
    assert_close,
    assert_same,
    random_params,
    short,
    untrained,
)

import dnc
from dnc.tasks import Batch, Text

TEXT = "".join(f"Café no. {number}\n" for number in range(40))


def text(content=TEXT, encoding="utf-8", **settings):
    Path("text.txt").write_bytes(content.encode(encoding))
    return Text(data="text.txt", **dict(passage_length=16) | settings)


def targets(task, batches):
    return "".join(task.vocabulary[n] for batch in batches for n in batch.targets[batch.mask > 0])


def test_each_held_out_character_is_scored_once_and_never_trained_on():
    task = text(TEXT + "XYZ" * 9 + "ZYX" * 9)
    assert targets(task, task.held_out("validation")) == "XYZ" * 9
    assert targets(task, task.held_out("test")) == "ZYX" * 9
    batch = task.sample(np.random.default_rng(0), 2000)
    assert set(targets(task, [batch])) == set(TEXT)
    assert (batch.inputs[:, 1:] == batch.targets[:, :-1]).all()


@pytest.mark.parametrize(
    "saved",
    [
        (TEXT.replace("\n", "\r\n"), "utf-8-sig"),
        (TEXT.replace("\n", "\r"), "utf-16"),
        (unicodedata.normalize("NFD", TEXT), "utf-8"),
    ],
)
def test_a_text_as_people_save_it(saved):
    assert text(*saved) == text()


@pytest.mark.parametrize(
    "saved, message",
    [
        ((TEXT, "latin-1"), "save it as UTF-8"),
        (("short",), "5 characters"),
        ((TEXT + "\0",), "null"),
        ((TEXT + 100 * "\u0301\u0316",), "accents on one letter"),
    ],
)
def test_what_is_no_text_is_refused(saved, message):
    with pytest.raises(ValueError, match=message):
        text(*saved)


def test_a_text_in_another_encoding():
    Path("old.txt").write_bytes(TEXT.encode("cp1252"))
    assert Text(data="old.txt", encoding="cp1252").vocabulary == text().vocabulary
    with pytest.raises(ValueError, match="encoding=utf-9 is unknown"):
        Text(data="old.txt", encoding="utf-9")


@pytest.mark.parametrize("books", [1, 2])
@pytest.mark.parametrize(
    "form",
    [
        "*** {} OF THE PROJECT GUTENBERG EBOOK A TALE ***",
        " ***{} OF THIS PROJECT GUTENBERG EBOOK***",
    ],
)
def test_a_book_is_read_without_its_licence(books, form):
    start, end = (form.format(word) + "\n" for word in ("START", "END"))
    saved = books * f"Title: X\n{start}{TEXT}{end}{'LICENCE ' * 20}\n"
    assert text(saved) == text(books * TEXT)
    assert text(saved, whole_file=True).describe().startswith(f"{len(saved):,} characters")


@pytest.mark.parametrize(
    "ending",
    ["*** END OF THE PROJECT GUTENBERG EBOOK ***\n" + 60 * TEXT, "*** START: FULL LICENSE ***"],
    ids=["own text", "no end"],
)
def test_a_licence_that_cannot_be_told_from_the_text_is_refused(ending):
    with pytest.raises(ValueError, match=r"licence.*whole_file"):
        text(TEXT + ending)


def test_unknown_characters_are_left_out_only_when_asked():
    task = text()
    text(TEXT[::-1].replace("\n", "?\n"))
    with pytest.raises(ValueError, match=r"40 characters .* such as '\?'.*drop_unknown"):
        list(dataclasses.replace(task).held_out("test"))
    held = dataclasses.replace(task, drop_unknown=True).held_out("test")
    assert targets(task, held) == TEXT[-2::-1]


def test_a_model_that_knows_nothing_needs_the_bits_of_the_alphabet():
    run = untrained(task := text())
    scores = dnc.evaluate(run.config, jax.tree.map(np.zeros_like, run.params), task)
    assert scores.bits_per_character == pytest.approx(np.log2(len(set(TEXT))), rel=1e-5)


def test_a_model_continues_a_prompt_from_more_than_a_chunk_ago(cli):
    rng = np.random.default_rng(0)
    text("".join(f"{first}..{first.upper()}\n" for first in rng.choice(list("ab"), 400)))
    flags = "--task=text", "--data=text.txt", "--passage_length=40", "--chunk_length=4"
    flags += "--num_training_iterations=600", "--learning_rate=0.03", "--checkpoint_dir=run"
    assert cli("train", *TINY_FLAGS, *flags)[::2] == (0, "")
    scores = json.loads(cli("evaluate", "--checkpoint_dir=run", "--json")[1])
    assert scores["bits_per_character"] < 0.33  # 0.2 is the least, and forgetting adds 0.2
    Path("text.txt").unlink()
    ask = "evaluate", "--checkpoint_dir=run", "--temperature=0", "--num_characters=2"
    assert cli(*ask, "--generate=a..A\nb..")[1] == "a..A\nb..B\n\n"
    assert "does not know 'c'" in cli(*ask, "--generate=abc")[2]
    assert "--num_characters needs --generate" in cli(*ask)[2]
    first, again, other = (dnc.generate(dnc.load("run"), "", 100, seed=n) for n in (0, 0, 1))
    assert first == again != other and 3 < first.count("a..A") < 17


class Fixed(Echo):
    """Always the same sequences, of which one ends early, in NaN."""

    def sample(self, rng, batch_size):
        inputs = np.random.default_rng(0).random((batch_size, 5, 3))
        mask = np.ones((batch_size, 5))
        inputs[0, 3:], mask[0, 3:] = np.nan, 0
        return Batch(inputs, np.round(inputs[..., :2]), mask)


@pytest.mark.parametrize(
    "model, settings",
    [
        ("dnc", {}),
        ("ntm", dict(strategy="hogwild", workers=1)),
        ("lstm", dict(strategy="sync", workers=3)),
    ],
)
def test_chunks_are_truncated_backpropagation_with_a_carried_state(model, settings):
    config = MODELS[model]
    params = start = random_params(config)
    batch = jax.tree.map(np.float32, Fixed().sample(None, 4))
    batch = jax.tree.map(lambda x: np.nan_to_num(np.insert(x, 5, 0, 1)), batch)

    @jax.jit
    def update(params, state, chunk):
        def loss(params):
            after, outputs = dnc.apply_with_state(config, params, chunk.inputs, state=state)
            return dnc.losses.sigmoid_cross_entropy(outputs, chunk).mean(), after

        gradient, after = jax.grad(loss, has_aux=True)(params)
        return jax.tree.map(lambda p, g: p - 0.5 * g, params, gradient), after

    state = None
    for first in 0, 2, 4, 0:
        chunk = jax.tree.map(lambda x, first=first: x[:, first : first + 2], batch)
        params, state = update(params, state if first else None, chunk)
    settings = short(4, chunk_length=2, batch_size=4, **settings)
    run = dnc.train(config, Fixed(), settings, params=start, optimizer=optax.sgd(0.5), quiet=True)
    assert_close(run.params, params, 1e-4)


@pytest.mark.parametrize(
    "settings", [{}, pytest.param(dict(strategy="sync", workers=3), marks=pytest.mark.slow)]
)
def test_a_resume_in_or_between_passages_has_the_same_bits(settings):
    config, task = untrained(text()).config, text()
    whole = dnc.train(config, task, short(6, chunk_length=4, **settings), quiet=True)
    for steps in 3, 4, 6:
        resumed = dnc.train(
            config, task, short(steps, chunk_length=4, **settings), "run", quiet=True
        )
    assert_same(resumed.params, whole.params)
    with pytest.raises(ValueError, match="needs whole sequences"):
        short(1, chunk_length=8, batch_tokens=64)
