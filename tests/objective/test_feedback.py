"""Tasks whose inputs depend on the model's own outputs."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import MODELS, Echo, assert_close, normal, random_params, short

import dnc
from dnc.tasks import Batch


@dataclasses.dataclass(frozen=True)
class Noted(Batch):  # not a registered pytree
    heard: np.ndarray


class Echoes(dnc.tasks.BaseTask):
    """From the first target on, an output is the next input. A large one ends the sequence."""

    input_size, output_size, target_kind, feedback_steps = 3, 2, "real", 4

    def sample(self, rng, batch_size):
        first, steps = rng.integers(0, 4, (batch_size, 1)), np.arange(7)
        mask = ((first <= steps) & (steps < first + 4)).astype(np.float32)
        inputs = rng.normal(size=(batch_size, 7, 3)).astype(np.float32)
        return Noted(inputs, np.ones((batch_size, 7, 2), np.float32), mask, np.zeros_like(mask))

    def feed_back(self, sequence, step, output, training):
        ends = (jnp.arange(len(sequence.mask)) > step) & (output[0] > self.limit)
        return dataclasses.replace(
            sequence,
            inputs=sequence.inputs.at[step + 1, :2].set(-output if training else output),
            mask=jnp.where(ends, 0, sequence.mask),
            heard=sequence.heard.at[step].set(output[1]),
        )

    def __init__(self, limit=np.inf):
        self.limit = limit

    def tally(self, batch, outputs):
        return {"heard": batch.heard.sum(), "steps": batch.mask.sum()}

    def summarise(self, totals):
        return {name: totals[name] for name in ("heard", "steps")}


def by_steps(config, params, batch, limit, sign=1):
    """The same, with `dnc.step`."""
    inputs, mask, heard = batch.inputs.copy(), batch.mask.copy(), batch.heard.copy()
    for row in range(len(mask)):
        state = dnc.initial_state(config, params)
        for t in range(7):
            state, output = dnc.step(config, params, state, inputs[row, t])
            if mask[row, t]:
                inputs[row, t + 1 : t + 2, :2], heard[row, t] = sign * output, output[1]
                mask[row, t + 1 :] *= float(output[0]) <= limit
    return Noted(inputs, batch.targets, mask, heard)


def middle_output(config, params):
    return float(np.median(dnc.apply(config, params, normal(8, 7, 3))[..., 0]))


@pytest.mark.parametrize("name, kernel", [("dnc", "auto"), ("ntm", "auto"), ("lstm", "jax")])
def test_play_agrees_with_a_loop_of_steps(name, kernel, device):
    config, params = MODELS[name], random_params(MODELS[name])
    task = Echoes(middle_output(config, params))
    batch = task.sample(np.random.default_rng(0), 12)
    expected = by_steps(config, params, batch, task.limit)
    assert len(set(expected.mask.sum(1))) > 1
    assert_close(vars(dnc.play(config, params, task, batch, kernel=kernel)), vars(expected), 1e-4)


def test_scores_are_of_the_batch_as_played():
    config, params = MODELS["lstm"], random_params(MODELS["lstm"])
    task = Echoes(middle_output(config, params))
    batch = task.sample(np.random.default_rng(0), 12)
    task.held_out = lambda split, limit: [batch]
    played = by_steps(config, params, batch, task.limit)
    loss = dnc.losses.squared_error(dnc.apply(config, params, played.inputs), played).mean()
    scores = dnc.evaluate(config, params, task)
    assert scores.steps == played.mask.sum() < batch.mask.sum()
    assert [scores.loss, scores.heard] == pytest.approx([float(loss), played.heard.sum()], 1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        pytest.param(dict(strategy="hogwild"), marks=pytest.mark.slow),
        pytest.param(dict(strategy="sync", workers=3, oversubscribe=True), marks=pytest.mark.slow),
    ],
)
def test_an_update_follows_the_gradient_of_the_batch_as_played(settings):
    config, params, task = MODELS["lstm"], random_params(MODELS["lstm"]), Echoes()
    one = task.sample(np.random.default_rng(1), 1)
    task.sample = lambda rng, n: Noted(*(x.repeat(n, 0) for x in vars(one).values()))
    task.default_loss = lambda outputs, batch: (outputs[..., 0] * batch.heard).sum(1)
    played = by_steps(config, params, one, np.inf, sign=-1)
    gradient = jax.grad(
        lambda params: task.default_loss(dnc.apply(config, params, played.inputs), played)[0]
    )(params)
    options = dict(params=params, optimizer=optax.sgd(1.0), quiet=True)
    run = dnc.train(config, task, short(1, **settings), **options)
    assert_close(jax.tree.map(jnp.subtract, params, run.params), gradient, 1e-3)


def test_what_the_model_has_seen_cannot_change():
    config, params, task = MODELS["lstm"], random_params(MODELS["lstm"]), Echoes()
    task.feed_back = lambda seen, *_: dataclasses.replace(seen, inputs=0 * seen.inputs)
    batch = task.sample(np.random.default_rng(0), 5)
    kept = np.arange(7) <= batch.mask.argmax(1)[:, None]
    assert_close(dnc.play(config, params, task, batch).inputs, batch.inputs * kept[..., None], 0)


@pytest.mark.parametrize(
    "members, settings, message",
    [
        (dict(feed_back=lambda *_: None), {}, "must return a Noted, not NoneType"),
        (
            dict(feed_back=lambda seen, *_: dataclasses.replace(seen, heard=0.0)),
            {},
            "must not change the shape of heard",
        ),
        (dict(feed_back=dnc.tasks.BaseTask().feed_back), {}, "needs a feed_back method"),
        (dict(feedback_steps=-1), {}, "feedback_steps=-1 must be at least 0"),
        ({}, dict(backward_size=2), "reads each sequence from its end"),
    ],
)
def test_unfit_feedback_is_refused(members, settings, message):
    config, task = dataclasses.replace(MODELS["lstm"], **settings), Echoes()
    vars(task).update(members)
    with pytest.raises(ValueError, match=message):
        dnc.evaluate(config, random_params(config), task)


def test_a_rule_that_would_never_be_called_is_refused():
    class Forgetful(Echo):
        feed_back = Echoes.feed_back

    with pytest.raises(ValueError, match="has feed_back, but no feedback_steps"):
        dnc.losses.for_task(task := Forgetful())
    task.feedback_steps = 0
    assert dnc.losses.for_task(task) is dnc.losses.sigmoid_cross_entropy
