"""The default DNC against figures from DeepMind's own code."""

import json

import jax
import numpy as np
import optax
import pytest
from helpers import DATA, assert_close

import dnc

CASES = sorted(path.stem for path in (DATA / "oracle").glob("case_*.npz"))


def load(name):
    with np.load(DATA / "oracle" / f"{name}.npz") as file:
        arrays = dict(file)
    stored = json.loads(str(arrays.pop("config")))
    config = dnc.DNCConfig(
        input_size=arrays["inputs"].shape[-1],
        output_size=arrays["outputs"].shape[-1],
        num_read_heads=stored["num_reads"],
        num_write_heads=stored["num_writes"],
        stop_usage_gradient=True,
        **{key: stored[key] for key in ("hidden_size", "memory_size", "word_size", "clip_value")},
    )
    groups = {"param": {}, "grad": {}, "state": {}, "": {}}
    for key, value in arrays.items():
        group, _, rest = key.partition("/") if "/" in key else ("", "", key)
        groups[group][rest] = (
            value.swapaxes(0, 1) if group in ("", "state") and value.ndim else value
        )
    return config, groups["param"], groups["grad"], groups["state"], groups[""]


def measure(config, params, data, kernel):
    def loss(params):
        outputs = dnc.apply(config, params, data["inputs"], kernel=kernel)
        losses = optax.sigmoid_binary_cross_entropy(outputs, data["targets"].astype(outputs.dtype))
        return (losses.sum(-1) * data["mask"].astype(outputs.dtype)).sum(1).mean(), outputs

    return jax.jit(jax.value_and_grad(loss, has_aux=True))(params)


def test_all_cases_are_present():
    assert len(CASES) == 4


@pytest.mark.parametrize("case", CASES)
def test_outputs_states_and_gradients(case, x64, device):
    config, variables, gradients, states, data = load(case)
    params = dnc.from_sonnet(config, variables)
    expected = (data["loss"], data["outputs"]), dnc.from_sonnet(config, gradients)
    assert_close(measure(config, params, data, "jax"), expected, 1e-9)
    history = jax.jit(jax.vmap(lambda xs: dnc.trace(config, params, xs)))(data["inputs"])
    assert_close({name: getattr(history.state, name) for name in states}, states, 1e-9)


@pytest.mark.parametrize("case", CASES)
def test_the_kernel_matches_too(case, kernel):
    config, variables, gradients, _, data = load(case)
    expected = (data["loss"], data["outputs"]), dnc.from_sonnet(config, gradients)
    assert_close(measure(config, dnc.from_sonnet(config, variables), data, "fused"), expected, 1e-4)


def test_deepminds_weights_solve_our_batches(device):
    config, variables, *_ = load("trained")
    params = dnc.from_sonnet(config, {name + ":0": value for name, value in variables.items()})
    assert (
        dnc.evaluate(config, params, dnc.tasks.RepeatCopy(), device=device).sequence_accuracy == 1
    )


def test_our_generator_makes_every_sequence_of_deepminds():
    *_, data = load("trained")
    ours = dnc.tasks.RepeatCopy().sample(np.random.default_rng(0), 20_000)
    rows = np.concatenate([ours.inputs, ours.targets, ours.mask[..., None]], 2)
    for row in np.concatenate([data["inputs"], data["targets"], data["mask"][..., None]], 2):
        assert (rows == row).all((1, 2)).any()


def test_from_sonnet_names_what_is_wrong():
    config, variables, *_ = load("trained")
    with pytest.raises(ValueError, match=r"w_gates has shape .* the config needs"):
        dnc.from_sonnet(dnc.DNCConfig(hidden_size=32), variables)
    with pytest.raises(ValueError, match="no layer_norm"):
        dnc.from_sonnet(dnc.DNCConfig(layer_norm=True), variables)
    del variables["dnc/output_linear/b"]
    with pytest.raises(ValueError, match="dnc/output_linear/b is missing"):
        dnc.from_sonnet(config, variables)
