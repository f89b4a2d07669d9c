"""Arrays as people have them: each is read rightly, or refused with the setting to give."""

import collections
import dataclasses
import pickle
import tracemalloc

import numpy as np
import pytest
from helpers import TINY_FLAGS, Linear, assert_same, random_params, short, untrained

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


def test_a_list_of_padded_sequences_keeps_a_target_for_each_step():
    found = Arrays(list(padded(X, -9)), list(Y), pad_value=-9)
    assert_same(held_out(found), held_out(Arrays(X, Y, lengths=LENGTHS)))


def test_predictions_are_padded_as_the_inputs_are(cli):
    inputs = padded(X, -9, "left")
    run = untrained(Arrays(inputs, padded(Y, 0, "left"), padding="left", pad_value=-9))
    wanted = dnc.predict(untrained(Arrays(X, Y, lengths=LENGTHS)), X, LENGTHS)
    dnc.save(run, "model.npz")
    np.savez("new.npz", inputs=inputs)
    flags = "--checkpoint_dir=model.npz", "--data=new.npz", "--predict=out.npz", "--like_targets"
    assert cli("evaluate", *flags)[0] == 0
    with np.load("out.npz") as file:
        np.testing.assert_allclose(file["predictions"], padded(wanted, 0, "left"), atol=1e-6)


@pytest.mark.parametrize("filler", [0, np.nan, [3, -4]])
def test_lengths_or_a_mask_that_show_padding_on_the_left_need_its_side(filler):
    inputs, targets = padded(X, filler, "left"), padded(Y, 7, "left")
    wanted = held_out(Arrays(X, Y, lengths=LENGTHS))
    for marks in dict(lengths=LENGTHS), dict(mask=padded(LIVE, 0, "left")):
        with pytest.raises(ValueError, match="Set padding=left, or else padding=right"):
            Arrays(inputs, targets, **marks)
        assert_same(held_out(Arrays(inputs, targets, padding="left", **marks)), wanted)


WALKS = X.cumsum(1)
LONG_WALKS = np.random.default_rng(1).normal(size=(60, 20)).cumsum(1)
SCALES = IDS[:, :1] % 9 + np.arange(11)
ZIPF = RNG.zipf(1.2, (60, 10)) % 1000
# A refusal, the arrays that get it, and each setting that settles it.
DOUBTS = [
    (
        "padding=left and pad_value=-1",
        dict(inputs=padded(X, -1, "left")),
        [dict(padding="left", pad_value=-1), dict(padding="none")],
    ),
    ("padding=right and pad_value=0", dict(inputs=padded(X, 0)), [dict(padding="none")]),
    ("pad_value=nan", dict(inputs=padded(X, np.nan)), [dict(pad_value=np.nan)]),
    (
        "padding=right and lengths",
        dict(inputs=np.eye(5)[padded(1 + IDS % 4, 0)]),
        [dict(lengths=LENGTHS), dict(padding="none")],
    ),
    (
        "pad_value=0",
        dict(inputs=padded(IDS % 20, 0), input_kind="token"),
        [dict(pad_value=0, lengths=LENGTHS)],
    ),
    (
        "padding=left and pad_value=-1",
        dict(inputs=padded(X, -1, "left"), pad_value=-1),
        [dict(padding="left")],
    ),
    (
        "Set padding=left",
        dict(inputs=X * (np.arange(10) > 0)[:, None], lengths=9 + LABELS % 2),
        [dict(padding="right")],
    ),
    (
        "on the right, not on the left",
        dict(inputs=padded(X, 0), lengths=LENGTHS, padding="left"),
        [dict(padding="right")],
    ),
    *(
        ("input_kind=token", dict(inputs=ids), [dict(input_kind="token"), dict(input_kind="real")])
        for ids in (IDS, IDS * 1.0, IDS % 4, 1 + IDS % 4, 1000 + IDS, ZIPF, IDS % 5 + IDS % 7)
    ),
    (
        "input_kind=token",
        dict(inputs=SCALES[:, :-1], targets=SCALES[:, 1:], split_as_is=True),
        [dict(input_kind="token")],
    ),
    (
        "is -999.0, but that is far.*input_kind=real",
        dict(inputs=np.where(X > 2, -999, X)),
        [dict(input_kind="real")],
    ),
    (
        "is 9999.0, but that is far.*target_kind=real",
        dict(targets=np.where(IDS == 3, 9999, Y)),
        [dict(target_kind="real"), dict(mask=IDS != 3)],
    ),
    (
        "a forecast that continues",
        dict(inputs=LONG_WALKS[:, :10], targets=5 * LONG_WALKS[:, 10:]),
        [dict(targets_per="sequence"), dict(targets_per="step")],
    ),
    (
        "For labels, number them from 0",
        dict(targets=LABELS % 2 * 2.0 - 1),
        [dict(target_kind="real"), dict(targets=LABELS % 2 * 1.0, target_kind="class")],
    ),
    (
        "targets_per=sequence",
        dict(targets=np.eye(10)[LABELS]),
        [dict(targets_per="sequence"), dict(targets_per="step")],
    ),
    *(
        (
            "target_kind=class",
            dict(targets=y),
            [dict(target_kind="class"), dict(target_kind="real")],
        )
        for y in (
            *(LABELS + 1.0, IDS % 40.0, np.where(LIVE, IDS * 7, -100.0)),
            *(np.arange(60) * 10, IDS + IDS[::-1], IDS[:, :1] % 21 + np.arange(9, -1, -1)),
        )
    ),
]


@pytest.mark.parametrize("message, arrays, answers", DOUBTS)
def test_a_doubtful_guess_is_refused_until_a_setting_settles_it(message, arrays, answers):
    arrays = dict(inputs=X, targets=Y[:, 0]) | arrays
    with pytest.raises(ValueError, match=message):
        Arrays(**arrays)
    for answer in answers:
        assert Arrays(**arrays | answer).describe().startswith("54 training")


def ordinary_inputs():
    rng, shape = np.random.default_rng(1), (200, 12)
    rows = np.arange(12) - rng.integers(0, 6, (200, 1))
    return {
        "rainfall": rng.random(shape) * (rng.random(shape) < 0.3),
        "sparse events": rng.random((*shape, 3)) < 0.03,
        "counts in several channels": rng.poisson(3, (*shape, 2)),
        "prices around 999": rng.integers(990, 1010, (*shape, 2)),
        "running totals": rng.poisson(4, shape).cumsum(1),
        "a slow sensor": rng.integers(50, 900, (200, 1)) + rng.integers(-2, 3, shape).cumsum(1),
        "one-hot": np.eye(5)[rng.integers(0, 5, shape)],
        "images": ((rows >= 0) & (rows < 6))[..., None] * rng.integers(0, 256, (*shape, 8)),
    }


@pytest.mark.parametrize("name", ordinary_inputs())
def test_ordinary_inputs_are_read_as_they_are(name):
    inputs, targets = ordinary_inputs()[name], np.arange(200) / 7
    stated = Arrays(inputs, targets, input_kind="real", padding="none")
    assert_same(held_out(Arrays(inputs, targets)), held_out(stated))


def test_floats_may_be_labels_with_few_examples_each():
    with pytest.raises(ValueError, match="target_kind=class"):
        Arrays(X, np.arange(60) % 20.0)


def test_whole_numbers_that_the_targets_grow_with_are_amounts():
    assert Arrays(IDS, IDS.mean(1)).input_size == 1


@pytest.mark.parametrize(
    "targets, kind, size",
    [
        (np.eye(3)[LABELS], "class", 3),
        (np.eye(4, dtype=bool)[IDS % 4], "class", 4),
        (IDS, "class", 50),
        (np.where(LIVE, IDS % 30, -100), "class", 30),
        (X > 0, "binary", 2),
        (np.round(Y[:, 0] * 100), "real", 1),
        (IDS + 18.0, "real", 1),
        (IDS[:, :1] % 31 + np.arange(9.0, -1, -1), "real", 1),
    ],
)
def test_the_kind_of_targets_is_found(targets, kind, size):
    task = Arrays(X, targets)
    assert (task.target_kind, task.output_size) == (kind, size)


def test_the_command_spells_a_refusal_with_flags_and_a_label_as_it_is(cli):
    np.savez("data.npz", inputs=IDS, targets=np.array(["@ant", "@bee"])[LABELS % 2])
    flags = *TINY_FLAGS, "--task=arrays", "--data=data.npz"
    assert "Set --input_kind=token" in cli("train", *flags)[2]
    error = cli("train", *flags, "--input_kind=token", "--class_weights=@cat:2")[2]
    assert "'@cat:2'" in error and "as in @bee:5" in error


def bidirectional(task):
    run = untrained(task)
    config = dataclasses.replace(run.config, backward_size=3)
    return dataclasses.replace(run, config=config, params=random_params(config))


TOKENS = dict(input_kind="token")


@pytest.mark.parametrize(
    "inputs, targets, options, causal",
    [
        (IDS[:, :-1], IDS[:, 1:], TOKENS, True),
        (IDS[:, :-1] % 3, NAMES[[1, 2, 0]][IDS[:, 1:] % 3], TOKENS, True),
        (np.eye(50)[IDS[:, :-1]], np.eye(50)[IDS[:, 1:]], {}, True),
        (X[:, :-1] > 0, X[:, 1:, 0] > 0, {}, True),
        (WALKS[:, :-3].astype(np.float32), 5 - 3 * WALKS[:, 3:, 1], {}, True),
        (WALKS[:, :-1], np.diff(WALKS, axis=1), {}, True),
        ([row[:-1] for row in ROWS], [np.exp(row[1:, 0]) for row in ROWS], {}, True),
        (IDS[:, :-1], IDS[:, 1:], TOKENS | dict(causal=False), False),
        (X, Y, dict(causal=True), True),
        (IDS, IDS % 3, TOKENS, False),
        (IDS[:, :-1], IDS[:, 1:] % 2, TOKENS, False),
        (X[:, :-1], X[:, 1:, 0] > 0, {}, True),
        (WALKS[:, :-1], X[:, 1:, 0] > 0, {}, True),
        (WALKS, WALKS, {}, False),
        (WALKS[:, 1:], WALKS[:, :-1], {}, False),
        (WALKS[:, 1:-1], WALKS[:, 2:] + WALKS[:, :-2], {}, False),
        (X, X[:, ::-1], {}, False),
        (X, X[:, -1], {}, False),
    ],
)
def test_targets_that_are_later_inputs_make_a_task_causal(inputs, targets, options, causal):
    assert Arrays(inputs, targets, **options).causal is causal


def test_a_checkpoint_of_causal_arrays_refuses_a_model_that_reads_ahead():
    dnc.save(bidirectional(Arrays(X[:, :-1], X[:, 1:])), "model.npz")
    run = dnc.load("model.npz")
    with pytest.raises(ValueError, match=r"backward_size.*causal=False"):
        dnc.evaluate(run.config, run.params, run.task)
    assert dataclasses.replace(run.task, causal=False).causal is False


def test_a_run_that_was_not_causal_resumes():
    arrays = X[:, :-1], X[:, 1:]
    run = bidirectional(Arrays(*arrays, causal=False))
    dnc.train(run.config, run.task, short(0), "run", quiet=True)
    assert not dnc.train(run.config, Arrays(*arrays), short(0), "run", quiet=True).task.causal


@pytest.mark.parametrize("marks", ["mask", "flat mask", "labels"])
def test_a_bidirectional_model_predicts_without_the_padding(marks, cli):
    labels = IDS % 3
    run = bidirectional(Arrays(padded(X, -99), labels, LIVE))
    dnc.save(run, "model.npz")
    arrays = {
        "mask": dict(inputs=X, mask=LIVE),
        "flat mask": dict(inputs=X.reshape(-1, 2), mask=LIVE.ravel(), lengths=[10] * 60),
        "labels": dict(inputs=X, targets=padded(labels, -100)),
    }
    np.savez("new.npz", **arrays[marks])
    flags = "--checkpoint_dir=model.npz", "--data=new.npz", "--predict=out.npz", "--probabilities"
    assert cli("evaluate", *flags)[0] == 0
    with np.load("out.npz") as file:
        wanted = dnc.predict(run, X, LENGTHS, probabilities=True)
        np.testing.assert_allclose(file["predictions"].reshape(wanted.shape), wanted, atol=1e-6)


def test_padding_that_training_did_not_have_is_refused():
    run = untrained(Arrays(ROWS, Y[:, 0]))
    inputs, wanted = padded(X, 0, "left"), dnc.predict(run, ROWS)
    with pytest.raises(ValueError, match="padding=left and pad_value=0"):
        dnc.predict(run, inputs)
    with pytest.raises(ValueError, match="padding=left and pad_value=0"):
        Arrays(inputs, Y[:, 0], encoding=run.task.encoding)
    for marks in dict(lengths=LENGTHS), dict(pad_value=0):
        assert_same(dnc.predict(run, inputs, padding="left", **marks), wanted)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("inputs, filler", [(X, 0), (X, -999), (1 + IDS % 4, 0)])
def test_one_padded_step_of_one_sequence_is_not_predicted_from(inputs, filler, side):
    task = Arrays(inputs, LABELS, lengths=LENGTHS, input_kind="real")
    dnc.save(untrained(task), "model.npz")
    run, one = dnc.load("model.npz"), padded(inputs, filler, side)[LENGTHS == 9][:1]
    with pytest.raises(ValueError, match=f"padding={side} and pad_value={filler}"):
        dnc.predict(run, one)
    assert dnc.predict(run, one, padding="none").shape == dnc.predict(run, inputs[:1]).shape


def test_a_runs_own_inputs_need_the_mask_that_marked_their_padding():
    with pytest.raises(ValueError, match="padding=right and pad_value=7"):
        dnc.predict(bidirectional(Arrays(padded(X, 7), Y, LIVE)), padded(X, 7))


def test_a_runs_own_data_is_not_guessed_at_again():
    inputs = padded(IDS, 0, "left")
    first = Arrays(inputs, LABELS * 1.0, padding="none", input_kind="real", target_kind="real")
    unstated = dataclasses.replace(first.encoding, padding=None)
    assert_same(held_out(Arrays(inputs, LABELS * 1.0, encoding=unstated)), held_out(first))


@pytest.mark.parametrize(
    "targets, options, channels",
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
def test_predictions_have_the_shape_of_the_targets(targets, options, channels):
    task = Arrays(X, targets, **options)
    dnc.save(untrained(task), "model.npz")
    run = dnc.load("model.npz")
    plain, like = dnc.predict(run, X, like_targets=False), dnc.predict(run, X)
    assert (plain.shape, like.shape) == (channels, targets.shape)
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
        (dict(targets=Y, mask=LIVE[..., None, None]), "mask has shape"),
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
    assert_same(held_out(Arrays(table["x"], pd.Series(LABELS))), wanted)
    x, y = table["x"], table["y"]
    for pair in (x, y.sort_index()), (x.drop(103), y.drop(150)):
        with pytest.raises(ValueError, match="indexes differ"):
            Arrays(*pair)
    with pytest.raises(ValueError, match="the columns of training: a, b"):
        dnc.predict(untrained(Arrays(frames, LABELS)), [frame[["b", "a"]] for frame in frames])
    weights = pd.Series({2.0: 5, 0.0: 3})
    assert Arrays(X, LABELS, class_weights=weights).class_weights == "2:5,0:3"
    with pytest.raises(ValueError, match="same columns"):
        Arrays([frames[0][["b", "a"]], *frames[1:]], LABELS)


def test_the_columns_of_a_frame_are_steps_only_if_they_are_counted():
    pd = pytest.importorskip("pandas")
    days = pd.date_range("2020-01-30", periods=3)
    for names in (
        None,
        pd.Index([0, 1, 2], object),
        ["t8", "t9", "t10"],
        ["lag_3", "lag_2", "lag_1"],
        days,
        days.astype(str),
        ["t-2", "t-1", "t"],
        ["12/30/20", "12/31/20", "1/1/21"],
        ["30.12.2020", "31.12.2020", "01.01.2021"],
        ["2020Q4", "2021Q1", "2021Q2"],
        ["0.25", "0.5", "1"],
        pd.MultiIndex.from_product([["sales"], days]),
    ):
        assert Arrays(pd.DataFrame(Y[:, :3], columns=names), LABELS).longest_length() == 3
    for names in (
        ["heat", "wind", "rain"],
        ["pm25", "no2", "co2"],
        ["sensor1", "sensor2", "sensor3"],
        ["lag_1", "lag_2", "lag_3"],
        ["t", "t-1", "t-2"],
        list(days.astype(str)[::-1]),
    ):
        frame = pd.DataFrame(Y[:, :3], columns=names)
        with pytest.raises(ValueError, match=f"such as '{names[0]}'.*to_numpy"):
            Arrays(frame, LABELS)
        assert Arrays(frame, Y[:20, 0], lengths=[3] * 20).encoding.columns == tuple(names)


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
        found = dnc.predict(run, X > 0, probabilities=True)
        np.testing.assert_allclose(found, wanted.squeeze(), 1e-5)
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


@pytest.mark.parametrize("rare", [1, 2, np.array([1, 1])])
def test_a_constant_answer_scores_no_better_than_chance_on_a_rare_class(rare):
    inputs = np.random.default_rng(0).normal(size=(4000, 1, 1))
    task = Arrays(inputs, rare * (np.arange(4000) % 2000 == 7)[:, None], validation_share=0.5)
    totals = collections.Counter()
    for batch in task.held_out("validation", 128):
        outputs = np.full((*batch.mask.shape, task.output_size), -1)
        totals.update(task.tally(batch, outputs))
    assert task.summarise(totals)[task.goal] == 0.5


@pytest.mark.parametrize("is_fine_tuned", [False, True])
def test_a_model_that_always_says_no_has_not_solved_a_rare_class(is_fine_tuned):
    encoding = Arrays(-X, LABELS > 0).encoding if is_fine_tuned else None
    task = Arrays(X, np.arange(60) % 20 == 0, encoding=encoding)
    config, says_no = Linear(input_size=2, output_size=1), {"w": np.array([[-5.0], [0], [0]])}
    settings = short(20, learning_rate=1e-4, early_stop=True, target_accuracy=0.7)
    run = dnc.train(config, task, settings, quiet=True, params=says_no)
    assert run.scores["sequence_accuracy"] > 0.7
    assert (run.outcome, run.scores["balanced_accuracy"]) == ("finished", 0.5)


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
    assert_same(*(list(task.held_out("test")) for task in (found, wanted)))


def test_left_padding_that_data_may_hold_too_must_be_marked_for_predictions():
    inputs = padded(np.maximum(X, 0), 0, "left")
    run = untrained(Arrays(inputs, LABELS, lengths=LENGTHS, padding="left"))
    with pytest.raises(ValueError, match="nothing marks any here"):
        dnc.predict(run, inputs[:1])
    assert dnc.predict(run, inputs[:1], padding="none").shape == (1,)
