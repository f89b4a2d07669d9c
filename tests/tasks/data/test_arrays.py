import dataclasses
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_FLAGS, TINY_LSTM, Echo, assert_same, random_params, short

import dnc
from dnc.tasks import ArrayFile, Arrays

RNG = np.random.default_rng(0)
LENGTHS = RNG.integers(2, 6, 200)
LIVE = np.arange(5) < LENGTHS[:, None]
X = RNG.normal(size=(200, 5, 2))
TARGETS = {"binary": X > 0, "class": (X[..., 0] > 0) * 2, "real": 1000 + 50 * X[..., 0]}


def held_out(task):
    (batch,) = task.held_out("validation")
    return [batch.inputs.tolist(), batch.targets.tolist(), batch.mask.tolist()]


@pytest.mark.parametrize("kind", TARGETS)
def test_padded_ragged_and_flat_sequences_are_the_same_task(kind):
    y = TARGETS[kind]
    padded = Arrays(np.where(LIVE[..., None], X, np.nan), y, lengths=LENGTHS)
    ragged = Arrays(*([row[:n] for row, n in zip(a, LENGTHS, strict=True)] for a in (X, y)))
    flat = Arrays(X[LIVE], y[LIVE], lengths=LENGTHS)
    assert padded.target_kind == kind
    assert held_out(padded) == held_out(ragged) == held_out(flat)


def test_held_out_sequences_are_never_sampled_or_used_for_scaling():
    series = np.arange(20.0)[:, None] + np.zeros(3)
    task = Arrays(series, series, split_in_order=True, validation_share=0.25)
    assert task.encoding.input_shift == task.encoding.target_shift == (7,)
    assert task.sample(np.random.default_rng(0), 500).inputs.max() < np.min(held_out(task)[0])


@pytest.mark.parametrize("kind", TARGETS)
def test_train_score_and_predict_from_a_file(kind, cli):
    y = TARGETS[kind]
    np.savez("data.npz", inputs=X, targets=y, lengths=LENGTHS)
    flags = (
        "--task=arrays",
        "--data=data.npz",
        "--checkpoint_dir=run",
        "--num_training_iterations=400",
    )
    assert cli("train", *TINY_FLAGS, *flags, "--learning_rate=0.02")[0] == 0
    scores = json.loads(cli("evaluate", "--checkpoint_dir=run", "--json")[1])
    assert scores["num_sequences"] == 20

    new = 1.01 * X[:50]
    np.savez("new.npz", inputs=new, lengths=LENGTHS[:50])
    assert cli("evaluate", "--checkpoint_dir=run", "--data=new.npz", "--predict=out.npz")[0] == 0
    with np.load("out.npz") as file:
        errors = (file["predictions"] - y[:50])[LIVE[:50]]
    np.savez("labelled.npz", inputs=new, targets=y[:50], lengths=LENGTHS[:50])
    scores = json.loads(cli("evaluate", "--checkpoint_dir=run", "--data=labelled.npz", "--json")[1])
    if kind == "real":
        assert scores["mse"] == pytest.approx((errors**2).mean(), rel=1e-3) and scores["mse"] < 50
    else:
        accuracy = scores["accuracy" if kind == "class" else "bit_accuracy"]
        assert accuracy == pytest.approx((errors == 0).mean()) and accuracy > 0.95
    assert "is an input" in cli("evaluate", "--checkpoint_dir=run", "--predict=data.npz")[2]


def test_one_target_a_sequence_from_python():
    rows = [row[:n] for row, n in zip(X, LENGTHS, strict=True)]
    labels = [int(row[-1, 0] > 0) + 1 for row in rows]
    task = Arrays(rows, labels)
    config = dnc.LSTMConfig(input_size=2, output_size=3, hidden_size=8)
    dnc.train(config, task, short(200), "run", quiet=True)
    assert (dnc.predict(dnc.load("run"), rows) == labels).mean() > 0.95


def changed(array, index, value):
    array = np.array(array, type(value))
    array[index] = value
    return array


REFUSED = {
    r"inputs\[3, 1, 0\] is nan": dict(inputs=changed(X, (3, 1, 0), np.nan)),
    r"inputs\[3, 1, 0\] is 1e\+300": dict(inputs=changed(X, (3, 1, 0), 1e300)),
    r"targets\[9, 4\] is inf": dict(targets=changed(TARGETS["real"], (9, 4), np.inf)),
    r"targets\[2, 0\] is -1, but class labels": dict(targets=changed(TARGETS["class"], (2, 0), -1)),
    r"targets\[.*\] is 2, but class labels .* 0 to 1": dict(num_classes=2),
    r"binary targets are 0 or 1": dict(target_kind="binary"),
    r"targets has shape \[199, 5\], but .* \[200, 5\]": dict(targets=TARGETS["class"][1:]),
    r"inputs has shape \[200, 5, 2, 1\]": dict(inputs=X[..., None]),
    r"mask\[0, 2\] is -0.5": dict(mask=changed(LIVE, (0, 2), -0.5)),
    r"Only 0 of the sequences": dict(mask=LIVE * 0),
    r"lengths\[4\] is 6": dict(lengths=changed(LENGTHS, 4, 6)),
    r"inputs holds <U": dict(inputs=X.astype(str)),
    r"targets\[1\] has 2 steps, but inputs\[1\] has 3": dict(
        inputs=[[1], [1, 2, 3]], targets=[[1], [1, 0]]
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_arrays_are_refused_by_name_and_index(message):
    with pytest.raises(ValueError, match=message):
        Arrays(**dict(inputs=X, targets=TARGETS["class"]) | REFUSED[message])


def test_masked_targets_may_be_anything():
    task = Arrays(X, np.where(LIVE, TARGETS["class"], -100), LIVE)
    assert task.output_size == 3


@pytest.mark.parametrize(
    "other", [LIVE, LIVE * 0.5, np.where(LIVE, 0, -np.inf), LENGTHS, RNG.random(200)]
)
def test_an_array_that_may_be_a_mask_or_lengths_is_not_passed_over(other):
    np.savez("data.npz", inputs=X, targets=X, **{"@w": other})
    with pytest.raises(ValueError, match=r"named @w, .*set ignore_other_arrays"):
        ArrayFile(data="data.npz")
    task = ArrayFile(data="data.npz", ignore_other_arrays=True)
    assert held_out(task) == held_out(Arrays(X, X))
    np.savez("new.npz", inputs=-X, targets=X, w=other)
    with pytest.raises(ValueError, match="ignore_other_arrays"):
        ArrayFile(data="new.npz", encoding=task.encoding).default_split()


def test_a_file_may_also_hold_ids_times_names_and_other_sequences():
    others = dict(ids=RNG.permutation(200), times=np.arange(200) / 7, names=["a", "b"], more=-X)
    np.savez("data.npz", inputs=X, targets=X, **others, notes=np.array([{}]), version=3)
    assert held_out(ArrayFile(data="data.npz")) == held_out(Arrays(X, X))


def test_bad_files_are_refused_unread():
    np.savez("keys.npz", x=X, targets=X)
    np.savez("misspelt.npz", inputs=X, targets=X, masks=LIVE)
    np.savez("pickled.npz", inputs=np.array([[1], [1, 2]], object), targets=X)
    Path("text.npz").write_text("1,2,3")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, dict(descr="<f4", fortran_order=False, shape=(10**6,) * 2)
    )
    with zipfile.ZipFile("huge.npz", "w") as archive:
        for name in "inputs.npy", "targets.npy":
            archive.writestr(name, header.getvalue())
    cases = {
        "keys": "no array named inputs; it has x, targets",
        "misspelt": "name it mask",
        "pickled": "never loaded",
        "text": "not a whole .npz",
        "huge": "GB of memory",
        "absent": "is not a file",
    }
    for name, message in cases.items():
        with pytest.raises(ValueError, match=message):
            ArrayFile(data=f"{name}.npz")


def with_a_gap(array, filler=9999):
    """Returns an array whose sequences each end in a masked filler."""
    gappy = np.ma.array(array, copy=True)
    gappy[:, -1] = filler
    gappy[:, -1] = np.ma.masked
    return gappy


@pytest.mark.parametrize("arrange", [lambda x: x, list, lambda x: [*x[:-1], x[-1, 1:]]])
@pytest.mark.parametrize("name", ["inputs", "targets", "mask"])
def test_a_value_under_a_numpy_mask_is_refused(name, arrange):
    arrays = dict.fromkeys(("inputs", "targets", "mask"), np.full((6, 4), 0.5))
    arrays[name] = with_a_gap(arrays[name])
    with pytest.raises(ValueError, match=rf"{name}\[0, 3\] is 9999.0, but it is under a NumPy"):
        Arrays(**{key: arrange(array) for key, array in arrays.items()})


def test_masked_labels_and_lengths_are_refused():
    inputs, counts = np.ones((3, 4)), np.ma.masked_equal([1, 2, 3], 2)
    with pytest.raises(ValueError, match=r"targets\[1, 0\].*NumPy mask"):
        Arrays(inputs, counts)
    with pytest.raises(ValueError, match=r"lengths.*NumPy mask"):
        Arrays(inputs, inputs, lengths=counts)


def test_a_numpy_mask_may_hide_what_does_not_count():
    inputs, targets = np.random.default_rng(0).normal(size=(2, 6, 4, 1))
    for hidden, options in [
        ((with_a_gap(inputs), with_a_gap(targets)), dict(lengths=[3] * 6)),
        ((inputs, with_a_gap(targets)), dict(mask=np.tile([1, 1, 1, 0], (6, 1)))),
    ]:
        tasks = (Arrays(*arrays, **options) for arrays in (hidden, (inputs, targets)))
        assert_same(*(task.sample(np.random.default_rng(0), 4) for task in tasks))


@pytest.mark.parametrize("name", ["inputs", "targets", "mask"])
def test_a_task_of_ones_own_cannot_give_masked_values(name):
    class Gappy(Echo):
        def sample(self, rng, batch_size):
            batch = super().sample(rng, batch_size)
            return dataclasses.replace(batch, **{name: with_a_gap(getattr(batch, name), 1)})

    with pytest.raises(ValueError, match=f"{name} of Gappy.*NumPy mask"):
        dnc.evaluate(TINY_LSTM, random_params(TINY_LSTM), Gappy())
