"""Weight noise: where the gradient is taken, and that nothing else sees it."""

import numpy as np
import optax
import pytest
from helpers import Echo, Linear, assert_close, assert_same, random_params, short

import dnc

MODEL, NOISE = Linear(input_size=3, output_size=2000), 0.25
ZEROS = {"w": np.zeros((4, 2000), np.float32)}


class Silence(dnc.tasks.BaseTask):
    """Under `half_square`, the gradient of `Linear`'s bias is then that bias itself."""

    input_size, output_size, target_kind = 3, 2000, "real"

    def sample(self, rng, batch_size):
        shape = batch_size, 1
        return dnc.tasks.Batch(np.zeros((*shape, 3)), np.zeros((*shape, 2000)), np.ones(shape))


def half_square(outputs, batch):
    return (outputs**2).sum((1, 2)) / 2


def noise_of_each_update(**settings):
    """SGD at a rate of 1 moves the bias from b to b - (b + noise)."""
    seen = []
    train = short(2, weight_noise=NOISE, report_interval=1, report_sequences=1, **settings)
    own = dict(params=ZEROS, optimizer=optax.sgd(1), loss=half_square, quiet=True)
    dnc.train(MODEL, Silence(), train, callbacks=[lambda run: seen.append(run.params["w"])], **own)
    return [-np.asarray(weights[0]) for weights in seen], seen[-1][1:]


def test_each_gradient_is_taken_at_fresh_noise_that_is_not_kept():
    noises, unused_weights = noise_of_each_update()
    noises += noise_of_each_update(seed=1)[0]
    assert np.std(noises, 1) == pytest.approx([NOISE] * 4, rel=0.05)
    assert np.mean(noises, 1) == pytest.approx([0] * 4, abs=0.1 * NOISE)
    assert np.corrcoef(noises) == pytest.approx(np.eye(4), abs=0.1)
    assert not np.any(unused_weights)


@pytest.mark.slow
def test_devices_that_share_a_batch_share_the_noise():
    assert_close(noise_of_each_update(strategy="sync", workers=2), noise_of_each_update(), 1e-5)


def test_scores_have_no_noise():
    config = Linear(input_size=3, output_size=2)
    own = dict(params=random_params(config), optimizer=optax.sgd(0), quiet=True)
    clean, noisy = (dnc.train(config, Echo(), short(1, weight_noise=w), **own) for w in (0, 1))
    assert_same(noisy.params, clean.params)
    assert noisy.scores == clean.scores
    assert noisy.metrics[0]["loss"] != clean.metrics[0]["loss"]


@pytest.mark.parametrize("value", [-0.1, float("nan"), "0.1"])
def test_a_bad_amount_is_refused(value):
    with pytest.raises(ValueError, match="weight_noise"):
        dnc.TrainConfig(weight_noise=value)
