"""Arrays as people have them: each is read rightly, or with a warning that names the setting."""

import dataclasses
import pickle
import tracemalloc

import numpy as np
import pytest
from helpers import TINY_FLAGS, assert_same, short, untrained

import dnc
from dnc.tasks import ArrayFile, Arrays

RNG = np.random.default_rng(0)
LENGTHS = RNG.integers(2, 11, 60)
LIVE = np.arange(10) < LENGTHS[:, None]
X, Y = RNG.normal(size=(60, 10, 2)), RNG.normal(size=(60, 10))
ROWS = [row[:length] for row, length in zip(X, LENGTHS, strict=True)]
LABELS = RNG.integers(0, 3, 60)
IDS = RNG.integers(0, 50, (60, 10))
NAMES = np.array(["ant", "bee", "cat"])


def held_out(task):
    return list(task.held_out("validation"))


def padded(array, filler, side="right"):
    filled = np.where(LIVE.reshape(60, 10, *[1] * (array.ndim - 2)), array, filler)
    shifts = 10 - LENGTHS if side == "left" else 0 * LENGTHS
    return np.stack([np.roll(row, shift, 0) for row, shift in zip(filled, shifts, strict=True)])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("jitter", [False, True])
def test_a_constant_channel_is_not_magnified_but_a_tiny_one_is(dtype, jitter):
    inputs = (X * [1e-15, 0] + [0, 21.3]).astype(dtype)
    inputs[::2, :, 1] = np.nextafter(inputs[::2, :, 1], 99) if jitter else 21.3
    encoding = Arrays(inputs, inputs[:, 0]).encoding
    assert encoding.input_scale == pytest.approx((1e-15, 1), rel=0.1, abs=0)
    assert encoding.target_scale[1] == 1


@pytest.mark.parametrize("filler", [-999, np.nan, 100 * X])
def test_what_follows_the_last_target_is_padding(filler):
    found = Arrays(padded(X, filler), Y, LIVE)
    assert_same(held_out(found), held_out(Arrays(X, Y, lengths=LENGTHS)))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("filler", [0, -999, np.nan])
def test_padding_on_either_side_by_lengths_or_by_its_value(side, filler):
    inputs, targets = padded(X, filler, side), padded(Y, 7, side)
    wanted = held_out(Arrays(X, Y, lengths=LENGTHS))
    for marks in dict(lengths=LENGTHS), dict(pad_value=filler), dict(mask=padded(LIVE, 0, side)):
        assert_same(held_out(Arrays(inputs, targets, padding=side, **marks)), wanted)


def test_predictions_are_padded_as_the_inputs_are(cli):
    inputs = padded(X, -9, "left")
    run = untrained(Arrays(inputs, padded(Y, 0, "left"), padding="left", pad_value=-9))
    wanted = dnc.predict(untrained(Arrays(X, Y, lengths=LENGTHS)), X, LENGTHS, like_targets=True)
    dnc.save(run, "model.npz")
    np.savez("new.npz", inputs=inputs)
    flags = "--checkpoint_dir=model.npz", "--data=new.npz", "--predict=out.npz", "--like_targets"
    assert cli("evaluate", *flags)[0] == 0
    with np.load("out.npz") as file:
        np.testing.assert_allclose(file["predictions"], padded(wanted, 0, "left"), atol=1e-6)


# A warning, the arrays that get it, and each setting that ends it.
DOUBTS = {
    "left, but the first steps": (
        dict(inputs=padded(X, 0, "left"), lengths=LENGTHS),
        [dict(padding="left"), dict(padding="right")],
    ),
    "padded on the left with -1": (
        dict(inputs=padded(X, -1, "left")),
        [dict(padding="left", pad_value=-1), dict(padding="none")],
    ),
    "padded on the right with 0": (dict(inputs=padded(X, 0)), [dict(pad_value=0)]),
    "token ids": (dict(inputs=IDS), [dict(input_kind="token"), dict(input_kind="real")]),
    "one whole number a step": (dict(inputs=IDS.astype(float)), [dict(input_kind="token")]),
    "padding=left takes the last": (
        dict(inputs=padded(X, 0), lengths=LENGTHS, padding="left"),
        [dict(padding="right")],
    ),
    "only 41 values, all whole": (
        dict(targets=np.where(LIVE, IDS % 40, -100.0), padding="none"),
        [dict(target_kind="class")],
    ),
    "looks one-hot": (
        dict(targets=np.eye(3)[LABELS]),
        [dict(target_kind="class"), dict(target_kind="binary")],
    ),
    "rows look one-hot": (
        dict(targets=np.eye(10)[LABELS]),
        [dict(target_kind="class", targets_per="sequence"), dict(targets_per="step")],
    ),
    "only 3 values, all whole": (
        dict(targets=LABELS + 1.0),
        [dict(target_kind="class"), dict(target_kind="real")],
    ),
    "read as 591 classes": (
        dict(targets=np.arange(60) * 10),
        [dict(target_kind="real"), dict(num_classes=600)],
    ),
}


@pytest.mark.parametrize("message", DOUBTS)
def test_a_doubtful_guess_warns_until_the_kind_is_stated(message):
    arrays, answers = DOUBTS[message]
    arrays = dict(inputs=X, targets=Y[:, 0]) | arrays
    with pytest.warns(UserWarning, match=message) as caught:
        Arrays(**arrays)
    assert len(caught) == 1
    for answer in answers:  # any warning here is an error
        assert Arrays(**arrays | answer).describe()


def test_plain_data_gets_no_warning():
    rng = np.random.default_rng(1)
    counts = 300 + rng.integers(-5, 6, (60, 10)).cumsum(1)
    bits = rng.integers(0, 2, (60, 10, 1))
    for inputs, targets, kind in (
        (counts, Y[:, 0], "real"),
        (bits, bits, "binary"),
        (np.maximum(X, 0), LABELS, "class"),
        (X, np.round(Y[:, 0] * 100), "real"),
    ):
        assert Arrays(inputs, targets).target_kind == kind


def test_the_command_spells_a_warning_with_flags(cli):
    np.savez("data.npz", inputs=IDS, targets=LABELS, attention_mask=LIVE)
    flags = "--task=arrays", "--data=data.npz", "--num_training_iterations=0"
    code, _, error = cli("train", *TINY_FLAGS, *flags)
    assert code == 0 and [line[:9] for line in error.splitlines()] == ["Warning: "] * 2
    assert "not used: attention_mask" in error and "set --input_kind=token" in error


@pytest.mark.parametrize(
    "targets, options, released",
    [
        (Y[:, 0], {}, (60, 1)),
        (Y, {}, (60, 10, 1)),
        (Y[:, :6, None], {}, (60, 6)),
        (X[:, :6], {}, (60, 12)),
        (X, dict(targets_per="sequence"), (60, 20)),
        (LABELS[:, None], {}, (60,)),
        (LABELS > 0, {}, (60, 1)),
        (np.eye(3)[LABELS], dict(target_kind="class"), (60,)),
        (NAMES[IDS % 3], {}, (60, 10)),
    ],
)
def test_predictions_keep_their_released_shape_or_take_the_targets(targets, options, released):
    task = Arrays(X, targets, **options)
    dnc.save(untrained(task), "model.npz")
    run = dnc.load("model.npz")
    plain, like = dnc.predict(run, X), dnc.predict(run, X, like_targets=True)
    assert (plain.shape, like.shape) == (released, targets.shape)
    same = like.argmax(1) if options.get("target_kind") else like
    assert same.ravel().tolist() == plain.ravel().tolist()
    assert_same(held_out(Arrays(X, targets, encoding=task.encoding)), held_out(task))


def test_targets_that_are_one_step_short_are_not_taken_for_a_horizon():
    with pytest.raises(ValueError, match=r"shape \[60, 9, 2\].*set targets_per"):
        Arrays(X, X[:, 1:])


@pytest.mark.parametrize(
    "labels",
    [*(NAMES[LABELS].astype(kind) for kind in "UST"), list(NAMES[LABELS]), np.eye(3)[LABELS]],
)
def test_labels_as_text_or_one_hot(labels):
    assert_same(held_out(Arrays(X, labels, target_kind="class")), held_out(Arrays(X, LABELS)))


def test_labels_of_minus_100_do_not_count():
    labels = np.where(IDS % 4 == 0, -100, IDS % 3)
    assert_same(held_out(Arrays(X, labels)), held_out(Arrays(X, labels, labels >= 0)))


@pytest.mark.parametrize(
    "arrays, message",
    [
        (dict(targets=LABELS - 1), "give it a 0 in mask"),
        (dict(targets=np.ones((60, 3)), target_kind="class"), "a single 1"),
        (dict(targets=NAMES[LABELS], target_kind="real"), "holds text"),
        (dict(targets=np.array([None, *NAMES[LABELS[1:]]])), "none missing"),
        (dict(inputs=IDS, num_tokens=40), r"inputs\[.*tokens are whole numbers from 0 to 39"),
        (dict(input_kind="token"), "one id a step"),
        (dict(inputs=0 * X, pad_value=0), "nothing but pad_value"),
        (dict(mask=LIVE), "give lengths"),
        (dict(inputs=ROWS, mask=[np.ones(n) for n in LENGTHS]), "give lengths"),
        (dict(targets=Y, mask=padded(LIVE, 0, "left"), padding="left"), "not all one value"),
        (dict(class_weights={7: 2}), "class_weights has '7:2'"),
        (dict(class_weights="1:0"), "weights above 0"),
        (dict(targets=Y, class_weights="balanced"), "needs class labels"),
    ],
)
def test_what_cannot_be_read_is_refused(arrays, message):
    with pytest.raises(ValueError, match=message):
        Arrays(**dict(inputs=X, targets=LABELS) | arrays)


def test_pandas_objects():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"x": ROWS, "y": NAMES[LABELS]}, index=np.arange(60)[::-1] + 100)
    wanted = held_out(Arrays(ROWS, LABELS))
    frames = [pd.DataFrame(row, columns=["a", "b"]).convert_dtypes() for row in ROWS]
    for inputs in table["x"], frames:
        assert_same(held_out(Arrays(inputs, table["y"].astype("category"))), wanted)
    with pytest.warns(UserWarning, match="same index in another order"):
        Arrays(table["x"], table["y"].sort_index())
    with pytest.warns(UserWarning, match="'wind', as steps in time"):
        Arrays(pd.DataFrame(Y[:, :2], columns=["wind", "rain"]), LABELS)
    assert Arrays(pd.DataFrame(Y), LABELS).longest_length() == 10
    with pytest.raises(ValueError, match="the columns of training: a, b"):
        dnc.predict(untrained(Arrays(frames, LABELS)), [frame[["b", "a"]] for frame in frames])
    weights = pd.Series({2.0: 5, 0.0: 3})
    assert Arrays(X, LABELS, class_weights=weights).class_weights == "2:5,0:3"
    with pytest.raises(ValueError, match="same columns"):
        Arrays([frames[0][["b", "a"]], *frames[1:]], LABELS)


@pytest.mark.parametrize("embedding", [[], ["--token_embedding_size=8"]])
def test_token_ids_are_learned_as_symbols(embedding, cli):
    tags = np.random.default_rng(1).integers(0, 4, 50)
    np.savez("data.npz", inputs=IDS, targets=tags[IDS])
    flags = "--task=arrays", "--data=data.npz", "--input_kind=token", "--checkpoint_dir=run"
    flags += "--num_training_iterations=200", "--learning_rate=0.03"
    assert cli("train", *TINY_FLAGS, *flags, *embedding)[0] == 0
    assert (dnc.predict(dnc.load("run"), IDS[::-1, ::-1]) == tags[IDS[::-1, ::-1]]).mean() > 0.95


def test_probabilities_are_the_softmax_or_the_sigmoid_of_the_outputs():
    for targets in LABELS, LABELS > 0:
        task = Arrays(X > 0, targets)
        run = untrained(task)
        powers = np.exp(dnc.apply(run.config, run.params, np.float32(X > 0))[:, -1])
        wanted = powers / (powers.sum(1, keepdims=True) + (task.target_kind == "binary"))
        np.testing.assert_allclose(dnc.predict(run, X > 0, probabilities=True), wanted, 1e-5)
    with pytest.raises(ValueError, match="needs classes or bits"):
        dnc.predict(untrained(Arrays(X, Y)), X, probabilities=True)


def test_weights_of_classes_and_of_sequences():
    labels = np.arange(60) % 6 // 5  # one in six
    for weights, wanted in ("balanced", (0.6, 3)), ({1: 5}, (1, 5)), ([0.5, 2], (0.5, 2)):
        task = Arrays(X, labels, class_weights=weights, split_in_order=True)
        (batch,) = held_out(task)
        np.testing.assert_allclose(batch.mask[:, -1], np.take(wanted, labels[54:]))
    always_0 = np.full((6, 10, 1), -1)
    assert task.summarise(task.tally(batch, always_0)) == {task.goal: 0.5}
    (batch,) = held_out(Arrays(X, labels, np.arange(1, 61), split_in_order=True))
    assert batch.mask.sum(1).tolist() == [55, 56, 57, 58, 59, 60]


def test_a_rare_class_is_found_with_weights():
    rng = np.random.default_rng(1)
    inputs = rng.normal(size=(2000, 1, 1))
    labels = NAMES[1 * (rng.random(2000) < 0.2 * (inputs[:, 0, 0] > 0.5))]
    config = dnc.LSTMConfig(input_size=1, output_size=2, hidden_size=4)
    settings = short(150, optimizer="adam", learning_rate=0.03, batch_size=64, report_interval=150)
    found = []
    for weights in None, "balanced":
        run = dnc.train(config, Arrays(inputs, labels, class_weights=weights), settings, quiet=True)
        found.append((dnc.predict(run, inputs)[labels == "bee"] == "bee").mean())
    assert found[0] < 0.1 and found[1] > 0.8 and run.scores["balanced_accuracy"] > 0.75


@pytest.mark.slow
def test_fifty_thousand_classes_and_tokens_take_no_square(cli):
    pytest.importorskip("matplotlib")
    ids = np.random.default_rng(0).integers(0, 50_000, (20, 5))
    np.savez("data.npz", inputs=ids[:, :-1], targets=ids[:, 1:])
    flags = "--task=arrays", "--data=data.npz", "--num_tokens=50000", "--num_classes=50000"
    flags += "--hidden_size=4", "--token_embedding_size=4", "--num_training_iterations=2"
    tracemalloc.start()
    try:
        assert cli("train", *flags, "--class_weights=balanced", "--checkpoint_dir=run")[0] == 0
        for action in ["--plots=out"], ["--predict=out.npz", "--probabilities"]:
            assert cli("evaluate", "--checkpoint_dir=run", *action)[0] == 0
        words = dnc.tasks.Babi(vocabulary=("?", "-", "who", *map(str, range(50_000))))
        assert words.encode("Who?")[1].sum() == 3
        assert tracemalloc.get_traced_memory()[1] < 500e6  # a square of booleans takes 2,500e6
    finally:
        tracemalloc.stop()


def test_a_stated_kind_cannot_contradict_a_run():
    np.savez("data.npz", inputs=IDS, targets=LABELS)
    task = ArrayFile(data="data.npz", input_kind="token")
    for change in dict(input_kind="real"), dict(num_tokens=60), dict(target_kind="real"):
        with pytest.raises(ValueError, match="contradicts the stored run"):
            dataclasses.replace(task, **change)


def test_a_pickle_of_arrays_opens():
    task = Arrays(X, Y)
    assert_same(held_out(pickle.loads(pickle.dumps(task))), held_out(task))


@pytest.mark.parametrize(
    "first, then, message",
    [
        (LABELS, NAMES[LABELS], "must be numbers, as in training"),
        (NAMES[LABELS], LABELS, "must be text, such as 'ant'"),
        (NAMES[LABELS % 2], NAMES[LABELS], "is cat, but the model was trained without"),
        (np.eye(3)[LABELS], np.eye(2)[LABELS % 2], "one-hot of 2 classes, not 3"),
    ],
)
def test_new_labels_are_never_numbered_anew(first, then, message):
    with pytest.raises(ValueError, match=message):
        Arrays(-X, then, encoding=Arrays(X, first, target_kind="class").encoding)


def test_new_data_is_padded_as_the_first_was():
    first = Arrays(padded(X, 0, "left"), LABELS, padding="left", pad_value=0)
    found = Arrays(padded(-X, 0, "left"), LABELS, encoding=first.encoding)
    wanted = Arrays([-row for row in ROWS], LABELS, encoding=first.encoding)
    assert_same(held_out(found), held_out(wanted))
    by_lengths = Arrays(padded(X, 0, "left"), LABELS, lengths=LENGTHS, padding="left")
    with pytest.warns(UserWarning, match="no lengths mark"):
        dnc.predict(untrained(by_lengths), padded(X, 0, "left")[:1])
