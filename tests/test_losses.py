"""The public losses, and the batches that they read."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY_LSTM, TINY_TASK, Echo, Linear, normal, random_params, short

import dnc
from dnc import losses
from dnc.tasks import Arrays, BaseTask, Batch

OUTPUTS = normal(2, 3, 6)
WEIGHTS = np.array([[0.5, 0, 2], [0, 1, 0]])


def log_softmax(logits):
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def by_hand(kind):
    """Returns a loss, some targets, and each step's loss."""
    rng = np.random.default_rng(0)
    if kind == "binary":
        bits, chances = rng.integers(0, 2, (2, 3, 6)), 1 / (1 + np.exp(-OUTPUTS))
        steps = -np.log(np.where(bits, chances, 1 - chances)).sum(2)
        return losses.sigmoid_cross_entropy, bits.astype(float), steps
    if kind == "real":
        values = rng.normal(size=(2, 3, 6))
        return losses.squared_error, values, ((OUTPUTS - values) ** 2).sum(2)
    count = {"class": 1, "two softmaxes": 2}[kind]
    labels = rng.integers(0, 6 // count, (2, 3, count))
    logs = log_softmax(OUTPUTS.reshape(2, 3, count, -1))
    steps = -np.take_along_axis(logs, labels[..., None], 3).sum((2, 3))
    return losses.softmax_cross_entropy, labels[..., 0] if count == 1 else labels, steps


@pytest.mark.parametrize("kind", ["binary", "real", "class", "two softmaxes"])
def test_a_loss_is_each_sequences_weighted_sum(kind):
    loss, targets, steps = by_hand(kind)
    targets[WEIGHTS == 0] = np.nan if targets.dtype == float else -100
    batch = Batch(np.zeros((2, 3, 1)), targets, WEIGHTS)
    np.testing.assert_allclose(jax.jit(loss)(OUTPUTS, batch), (steps * WEIGHTS).sum(1), 1e-5)
    assert np.isfinite(jax.grad(lambda ys: loss(ys, batch).sum())(OUTPUTS)).all()
    with pytest.raises(ValueError, match=r"need targets of shape \[2, 2"):
        loss(OUTPUTS[:, :2], batch)


def test_a_batch_is_a_pytree():
    batch = TINY_TASK.sample(np.random.default_rng(0), 4)
    first = jax.tree.map(lambda array: array[:1], batch)
    assert isinstance(first, Batch) and np.array_equal(first.mask, batch.mask[:1])
    assert jax.vmap(lambda one: one.mask.sum())(batch).tolist() == batch.mask.sum(1).tolist()


@pytest.mark.parametrize("kind", ["generator", "arrays"])
def test_weights_in_a_mask_move_the_optimum(kind):
    """The targets are 1 and then 0, with the weights 3 and 1, so the best constant is 3/4."""
    arrays = np.zeros((16, 2, 1)), np.tile([[1.0], [0]], (16, 1, 1)), np.tile([3, 1.0], (16, 1))

    class Weighted(BaseTask):
        input_size = output_size = 1

        def sample(self, rng, batch_size):
            return Batch(*(array[np.zeros(batch_size, int)] for array in arrays))

    task = Weighted() if kind == "generator" else Arrays(*arrays)
    settings = short(300, decay_iterations=300, report_interval=300)
    run = dnc.train(Linear(input_size=1, output_size=1), task, settings, quiet=True)
    assert jax.nn.sigmoid(run.params["w"][0, 0]) == pytest.approx(0.75, abs=0.005)


class Digits(BaseTask):
    """Two digits in base 3, one-hot, to be named again."""

    input_size = output_size = 6
    target_kind = "class"

    def __init__(self, spoil=lambda labels: labels):
        self.spoil = spoil

    def sample(self, rng, batch_size):
        labels = rng.integers(0, 3, (batch_size, 2, 2))
        inputs = np.eye(3)[labels].reshape(batch_size, 2, 6)
        return Batch(inputs, self.spoil(labels), np.ones((batch_size, 2)))


def test_several_softmaxes_are_learned_and_scored():
    config = Linear(input_size=6, output_size=6)
    assert dnc.train(config, Digits(), short(500, early_stop=True), quiet=True).outcome == "solved"
    first_only = np.float32(np.eye(7, 6, -1) * [1, 1, 1, 0, 0, 0])  # the second digit is always 0
    scores = dnc.evaluate(config, {"w": first_only}, Digits())
    assert scores.accuracy == pytest.approx(2 / 3, abs=0.02)
    assert scores.sequence_accuracy == pytest.approx(1 / 9, abs=0.02)


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda labels: labels + 1, "target of 3, but labels run from 0 to 2"),
        (lambda labels: np.eye(6)[labels[..., 0]], "not one-hot"),
        (lambda labels: np.tile(labels, 2), "6 outputs cannot be cut into 4 softmaxes"),
    ],
)
def test_labels_that_fit_no_softmaxes_are_refused(spoil, message):
    with pytest.raises(ValueError, match=message):
        dnc.train(Linear(input_size=6, output_size=6), Digits(spoil), short(1), quiet=True)


def test_a_negative_weight_is_refused():
    with pytest.raises(ValueError, match="Echo has a mask of -1"):
        dnc.train(TINY_LSTM, Echo(lambda batch, rng: batch.mask.fill(-1)), short(1), quiet=True)


def test_ones_own_loss_changes_only_the_score_of_that_name():
    given = TINY_LSTM, random_params(TINY_LSTM), TINY_TASK
    plain = dnc.evaluate(*given, num_sequences=70)
    own = dnc.evaluate(
        *given,
        num_sequences=70,
        loss=lambda ys, batch: 3 * losses.for_task(TINY_TASK)(ys, batch) + 1,
    )
    assert own.pop("loss") == pytest.approx(3 * plain.pop("loss") + 1)
    assert own == pytest.approx(plain)


@dataclasses.dataclass(frozen=True)
class Marked(Batch):
    sign: np.ndarray
    last: np.ndarray


class Noisy(BaseTask):
    """A mean and a log variance are due for one target: the sign times a draw of N(1, 1/4)."""

    input_size, output_size, target_kind = 1, 2, "custom"

    def __init__(self, **changes):
        self.changes = changes

    def sample(self, rng, batch_size):
        sign, steps = rng.choice([-1, 1], batch_size), np.ones((batch_size, 3))
        targets = sign[:, None] * rng.normal(1, 0.5, steps.shape)
        batch = Marked(0 * steps[..., None], targets, steps, sign, steps.cumsum(1) == 3)
        return dataclasses.replace(batch, **self.changes)


def likelihood(outputs, batch):
    assert (batch.sign.dtype, batch.last.dtype) == (jnp.int32, bool)
    value = jnp.where(batch.last, batch.targets, 0).sum(1) * batch.sign.astype(float)
    mean, log_variance = outputs[:, -1].T  # so the steps must not be padded
    return ((value - mean) ** 2 / jnp.exp(log_variance) + log_variance) / 2


def test_a_loss_reads_custom_targets_and_the_fields_that_a_batch_adds():
    settings = short(400, batch_size=64, decay_iterations=400, report_interval=400)
    config = Linear(input_size=1, output_size=2)
    run = dnc.train(config, Noisy(), settings, quiet=True, loss=likelihood)
    np.testing.assert_allclose(run.params["w"][0], [1, np.log(0.25)], atol=0.05)
    assert run.scores == dict(
        loss=pytest.approx(0.5 + np.log(0.5), abs=0.05), num_sequences=2048, split="validation"
    )
    with pytest.raises(ValueError, match=r"Noisy has custom targets.*pass loss="):
        dnc.train(config, Noisy(), settings, quiet=True)


@pytest.mark.parametrize(
    "sign, message",
    [
        (np.ones((16, 5)), r"sign has shape \[16, 5\], not \[16, 3\]"),
        (["+"] * 16, "sign must be an array of numbers"),
        (np.full(16, 2**24 + 1), "sign has an integer past 16,777,216"),
    ],
)
def test_a_field_that_cannot_be_packed_is_named(sign, message):
    with pytest.raises(ValueError, match=message):
        dnc.train(Linear(input_size=1, output_size=2), Noisy(sign=sign), short(1), loss=likelihood)
