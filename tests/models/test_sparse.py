"""What is particular to SAM and the SDNC. What every model does is tested with the others."""

import dataclasses
import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    MODELS,
    ROOT,
    SHIPPED,
    TINY_TASK,
    assert_close,
    assert_same,
    is_sparse,
    normal,
    random_params,
    random_state,
    short,
)
from jax.test_util import check_grads
from reference import dense

import dnc
from dnc._runtime import shapes
from dnc._util import machine

SAM, SDNC = MODELS["sam"], MODELS["sdnc"]
both = pytest.mark.parametrize("config", [SAM, SDNC], ids=["sam", "sdnc"])
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def as_dense(config, history):
    state = history.state
    links = jax.tree.leaves(state.links, is_sparse)
    reads, *links = (each.dense(config.memory_size) for each in (state.read_weights, *links))
    return history.output, state.memory, reads, tuple(links)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        SAM,
        SDNC,
        slow(dataclasses.replace(SAM, memory_size=40, num_neighbours=1)),
        slow(dataclasses.replace(SDNC, memory_size=40, num_read_heads=3, num_links=8)),
    ],
)
def test_every_step_and_the_gradient_match_a_dense_statement(config, x64):
    """In 30 steps, six slots are all overwritten, and links are trimmed."""
    params, xs = random_params(config, dtype=float), normal(30, 3, dtype=float)
    expected, back = jax.vjp(jax.jit(functools.partial(dense.run, config)), params, xs)
    found = jax.jit(lambda: as_dense(config, dnc.trace(config, params, xs)))()
    compared = 4 if config.name == "sdnc" else 3
    assert_close(found[:compared], expected[:compared], 1e-9)

    d_ys = normal(30, 2, dtype=float)
    gradient = jax.grad(lambda p, xs: (dnc.apply(config, p, xs[None])[0] * d_ys).sum(), (0, 1))
    zeros = jax.tree.map(np.zeros_like, expected[1:])
    assert_close(jax.jit(gradient)(params, xs), back((d_ys, *zeros)), 1e-9)


def test_untrimmed_links_are_the_papers_and_one_is_the_others_transpose(x64):
    config = dataclasses.replace(SDNC, num_links=6)
    state = dnc.trace(config, random_params(config, dtype=float), normal(20, 3)).state
    link, precedence = np.zeros((6, 6)), np.zeros(6)
    for w in np.asarray(state.write_weights.dense(6)):
        link = (1 - np.eye(6)) * ((1 - w)[:, None] * link + np.outer(w, precedence))
        precedence = (1 - w.sum()) * precedence + w
    found = state.links.before.dense(6)[-1], state.links.after.dense(6)[-1].T
    assert_close(found, (link, link), 1e-12)


@pytest.mark.slow
def test_the_sdncs_gradient_matches_finite_differences_with_its_links_held(x64):
    arrays = random_params(SDNC, dtype=float), normal(9, 3, dtype=float)
    links = dnc.trace(SDNC, *arrays).state.links

    class Held(dnc.SDNCConfig):
        def initial_memory(self, params):
            return dataclasses.replace(super().initial_memory(params), extra=jnp.int32(0))

        def write(self, state, gates):
            held = jax.tree.map(lambda leaf: leaf[state.extra], links)
            written = dnc.SAMConfig.write(self, state, gates)
            return dataclasses.replace(written, links=held, extra=state.extra + 1)

    @functools.partial(jax.jit, static_argnums=0)
    def loss(config, params, xs):
        return (dnc.unroll(config, params, xs)[1] ** 2).sum()

    held = functools.partial(loss, Held(**vars(SDNC)))
    check_grads(held, arrays, 1, modes=["rev"], eps=1e-6, atol=1e-6, rtol=1e-6)
    assert_close(jax.grad(loss, 1)(SDNC, *arrays), jax.grad(held)(*arrays), 1e-12)


def drive(config, state, word, key, allocation=1.0, write=1.0, mode=(0.0, 0.0, 1.0)):
    gates = dict(write_vectors=[word], allocation_gate=[allocation], write_gate=[write])
    gates |= dict(read_keys=[key], read_strengths=[50.0], read_mode=[mode])
    gates = {name: np.float32(value) for name, value in gates.items()}
    return jax.jit(dnc.SDNCConfig.step_memory, static_argnums=0)(config, None, state, gates)


def test_a_full_memory_loses_the_word_that_was_least_recently_used():
    config = dnc.SDNCConfig(memory_size=3, word_size=4, num_read_heads=1, num_neighbours=1)
    state, words = config.initial_memory(None), np.eye(4)
    for word in words[:3]:
        state = drive(config, state, word, key=words[0])  # reading the first keeps it in use
    following = drive(config, state, words[3], words[3], write=0.0, mode=(0.0, 1.0, 0.0))
    assert not following.memory[1].any()  # the oldest is cleared even if nothing is written
    assert following.read_weights.slots.tolist() == [[1]]
    state = drive(config, state, words[3], key=words[3])
    assert state.memory.tolist() == words[[0, 3, 2]].tolist()
    assert state.idle_steps.tolist() == [1, 0, 1]


def test_read_weights_never_sum_to_more_than_one():
    config = dnc.SDNCConfig(
        memory_size=4, word_size=1, num_read_heads=1, num_neighbours=2, num_links=2
    )
    state = config.initial_memory(None)
    after = dnc.SparseWeights(np.tile(np.int32([2, 3]), (4, 1)), np.ones((4, 2), np.float32))
    state = dataclasses.replace(
        state,
        links=dataclasses.replace(state.links, after=after),
        read_weights=dnc.SparseWeights(np.int32([[1, -1]]), np.float32([[1, 0]])),
    )
    state = drive(config, state, [0], [0], write=0.0, mode=(0.0, 1.0, 0.0))
    assert state.read_weights.dense(4).tolist() == [[0, 0, 0.5, 0.5]]


@pytest.mark.parametrize("path", ["auto", slow("jax")])
@both
def test_ties_go_to_the_lower_slot_and_a_nan_in_any_row_comes_out(config, path):
    config = dataclasses.replace(config, memory_size=37)
    params, state = (
        random_params(config),
        dnc.initial_state(config, random_params(config), batch_size=2),
    )
    memory = np.zeros((2, 37, 4), np.float32)
    memory[:, 9:], memory[1, 30, 2] = 1, np.nan
    state = dataclasses.replace(state, memory=memory)
    state, ys = dnc.apply_with_state(config, params, normal(2, 1, 3), state=state, kernel=path)
    for slots in state.read_weights.slots[0].tolist():
        assert sorted(slots) in ([0, 9, 10], [9, 10, 11])
    assert np.isfinite(ys[0]).all() and np.isnan(ys[1]).all()


@both
def test_the_kernel_takes_a_state_that_names_slots_that_are_not_there(config, kernel):
    rng = np.random.default_rng(0)
    wild = [-(2**31), -2, 6, 2**31 - 1, 0, 5]
    state = jax.tree.map(
        lambda x: x if x.dtype == np.float32 else rng.choice(wild, x.shape).astype(np.int32),
        random_state(config, 4),
    )

    def loss(params):
        return dnc.apply_with_state(config, params, normal(4, 9, 3), state=state, kernel="fused")[
            1
        ].sum()

    assert all(
        np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.grad(loss)(random_params(config)))
    )


@both
def test_more_slots_than_steps_change_nothing(config, kernel):
    params, batch = random_params(config), normal(2, 12, 3)
    few, many = (dataclasses.replace(config, memory_size=slots) for slots in (12, 2**17))
    state, outputs = dnc.apply_with_state(many, params, batch, kernel="fused")
    assert_same(outputs, dnc.apply(few, params, batch))
    assert not state.memory[:, 12:].any() and np.all(state.idle_steps[:, 12:] == 12)


@pytest.mark.slow
@both
def test_the_kernel_finds_all_that_is_in_use_in_a_given_state(config, kernel):
    """One sequence has a lone word far out, and the other a lone slot that is the oldest."""
    config = dataclasses.replace(config, memory_size=50)
    params, batch = random_params(config), normal(2, 5, 3)
    state = dnc.initial_state(config, params, batch_size=2)
    memory, idle_steps = state.memory.at[0, 40].set(1), state.idle_steps.at[1, 45].set(9)
    state = dataclasses.replace(state, memory=memory, idle_steps=idle_steps)
    fused, plain = (
        dnc.apply_with_state(config, params, batch, state=state, kernel=path)
        for path in ("fused", "jax")
    )
    assert_close(fused, plain, 2e-5)
    assert plain[0].idle_steps[0, 40] < 5 and plain[0].memory[1, 45].any()


@pytest.mark.slow
def test_the_kernel_scales_down_read_weights_as_the_core_does(kernel):
    state = random_state(SDNC, 4)
    strong = jax.tree.map(lambda x: 9 * x if x.dtype == np.float32 else x, state.links.after)
    state = dataclasses.replace(state, links=dataclasses.replace(state.links, after=strong))

    def loss(params, path):
        final, ys = dnc.apply_with_state(SDNC, params, normal(4, 2, 3), state=state, kernel=path)
        return (ys**2).sum(), final.read_weights.values.sum(-1)

    gradient = jax.jit(jax.grad(loss, has_aux=True), static_argnums=1)
    fused, plain = (gradient(random_params(SDNC), path) for path in ("fused", "jax"))
    assert_close(fused, plain, 2e-5)
    assert np.isclose(plain[1], 1).any()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Euclidean(dnc.SAMConfig):
    def nearest(self, memory, keys):
        distances = (memory**2).sum(1)[None] - 2 * keys @ memory.T
        distances = jnp.where(memory.any(1)[None], distances, jnp.inf)
        least, slots = jax.lax.top_k(-distances, self.num_neighbours)
        return jnp.where(jnp.isinf(least), -1, slots)

    def content_weights(self, memory, keys, strengths, masks=None):
        return jax.nn.softmax(-strengths[:, None] * ((keys[:, None] - memory[None]) ** 2).sum(2))


@pytest.mark.parametrize("kind", [slow(dnc.SAMConfig), dnc.SDNCConfig, Euclidean])
@pytest.mark.parametrize("entry", ["apply_with_state", slow("unroll")])
def test_the_jax_paths_gradient_keeps_nothing_for_each_slot_and_step(kind, entry):
    config, steps = kind(memory_size=50_000, word_size=4, num_read_heads=1, hidden_size=4), 500

    def loss(params, xs):
        if entry == "unroll":
            return dnc.unroll(config, params, xs, length=steps - 1)[1].sum()
        options = dict(lengths=[steps - 1], resets=xs[None, :, 0] > 0, kernel="jax")
        return dnc.apply_with_state(config, params, xs[None], **options)[1].sum()

    arrays = shapes.of_params(config), jax.ShapeDtypeStruct((steps, 6), np.float32)
    kept = jax.eval_shape(lambda *arrays: jax.vjp(loss, *arrays)[1], *arrays)
    assert sum(leaf.size for leaf in jax.tree.leaves(kept)) < config.memory_size * steps / 10


A_MILLION_SLOTS = """
import jax, dnc
config = dnc.SDNCConfig(memory_size=2**20, word_size=32)
params = dnc.init(config, jax.random.key(0))
batch = jax.random.normal(jax.random.key(1), (1, 1000, 6))
def loss(params):
    state, outputs = dnc.apply_with_state(config, params, batch, kernel="fused")
    return (outputs**2).sum() + (state.memory**2).sum()
assert jax.jit(jax.grad(loss))(params)["interface"]["w"].any()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_the_gradient_of_a_thousand_steps_with_a_million_slots_takes_under_a_gigabyte(kernel):
    command, environment = (
        [sys.executable, "-c", A_MILLION_SLOTS],
        os.environ | {"JAX_PLATFORMS": "cpu"},
    )
    assert 1024 * int(subprocess.check_output(command, cwd=ROOT, env=environment)) < 1e9


STAGES = [
    *("content_weights", "interpolate", "write_memory", "read_memory", "write", "nearest"),
    *("least_recently_used", "write_weighting", "read_weighting", "update_idle_steps"),
    *("update_before", "update_after", "update_precedence", "directional_weights"),
]


@pytest.mark.parametrize("stage", STAGES)
def test_a_variants_stage_is_used_in_place_of_the_kernel(stage):
    def own(self, *arguments):
        raise NotImplementedError(stage)

    config = type("Variant", (dnc.SDNCConfig,), {stage: own})(**vars(SDNC))
    with pytest.raises(NotImplementedError, match=stage):
        dnc.apply(config, random_params(SDNC), normal(1, 2, 3))


@pytest.mark.parametrize(
    "settings, message",
    [
        (dict(memory_size=3), "num_neighbours=4 is above memory_size=3; raise memory_size"),
        (dict(num_neighbours=0), "num_neighbours=0 must be at least 1"),
        (dict(num_neighbours=257), "num_neighbours=257 must be at most 256"),
        (dict(num_links=65), "num_links=65 must be at most 64"),
        (dict(num_write_heads=2), "num_write_heads=2 must be 1"),
    ],
)
def test_bad_sizes_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        dnc.SDNCConfig(**settings)


@pytest.mark.usefixtures("no_gpu")
def test_a_memory_that_does_not_fit_is_refused_by_every_call(monkeypatch, cli):
    monkeypatch.setattr(machine, "usable_memory", lambda: 10**9)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # the CPU is chosen over it
    params, xs = random_params(SAM), normal(100, 3)
    huge, large = (dataclasses.replace(SAM, memory_size=slots) for slots in (2**31 - 1, 2**20))
    calls = {
        "needs about 42.9 GB.*lower memory_size": [
            lambda: dnc.initial_state(huge, params),
            lambda: dnc.unroll(huge, params, xs),
            lambda: dnc.apply(huge, params, xs[None]),
            lambda: dnc.evaluate(huge, params, TINY_TASK),
        ],
        "for each of 100 sequences needs about 2.1 GB": [
            lambda: dnc.initial_state(large, params, batch_size=100),
            lambda: dnc.apply_with_state(large, params, xs[:, None]),
            lambda: dnc.apply(large, params, xs[:, None], kernel="jax"),
        ],
        "for each of 100 steps": [lambda: dnc.trace(large, params, xs)],
    }
    for message, refused in calls.items():
        for call in refused:
            with pytest.raises(ValueError, match=message):
                call()
    code, _, error = cli("train", "--model=sdnc", "--memory_size=2000000000", "--device=cpu")
    assert code == 2 and "lower --memory_size" in error


@pytest.mark.parametrize(
    "settings", [dict(chunk_length=3), slow(dict(grow_memory=True, workers=2))]
)
def test_a_run_resumes_and_opens_with_any_number_of_slots(settings):
    config = dataclasses.replace(SDNC, memory_size=16, num_neighbours=9, bypass_dropout=0.1)
    first = dnc.train(config, TINY_TASK, short(6, **settings), "run", quiet=True)
    larger = dataclasses.replace(config, memory_size=32)
    run = dnc.train(larger, TINY_TASK, short(12, **settings), "run", quiet=True)
    assert (run.step, run.dropped) == (12, 0) and dnc.load("run").config == larger
    assert np.any(run.params["interface"]["w"] != first.params["interface"]["w"])
    assert_same(dnc.load("run").params, run.params)


@pytest.mark.slow
def test_the_shipped_model_recalls_among_a_thousand_items(kernel):
    run = dnc.load(SHIPPED / "sam_recall.npz")
    task = dataclasses.replace(run.task, min_items=1000, max_items=1000)
    assert dnc.evaluate(run.config, run.params, task, num_sequences=32).sequence_accuracy > 0.95
