"""When the CUDA kernel runs, what is said when it does not, and JAX's transformations of it."""

import contextlib
import dataclasses
import types

import jax
import numpy as np
import pytest
from helpers import MODELS, TINY_LSTM, TINY_TASK, assert_close, normal, random_params, short
from runtime import test_transformations as transformations

import dnc
from dnc._kernel import library
from dnc._kernel.cuda import gpu, nvrtc
from dnc._objective.runner import Runner
from dnc._training import placement

from .emulator import Emulator

DNC = MODELS["dnc"]


class Variant(dnc.DNCConfig):
    def allocation(self, usage):
        return jax.nn.softmax(-usage)


@pytest.fixture
def backend(monkeypatch):
    """Returns what the trainer would say of a model on a GPU, for which a build stands."""

    def of(config, kernel, build=None):
        monkeypatch.setattr(gpu, "load", lambda: build or Emulator())
        return str(Runner(config, kernel, "gpu", (2, 3)).backend)

    return of


@pytest.mark.parametrize(
    "smaller, larger",
    [
        (dnc.LSTMConfig(hidden_size=256), dict(hidden_size=512)),
        (dnc.LSTMConfig(hidden_size=256), dict(num_layers=2)),
        (dnc.NTMConfig(hidden_size=1024, controller="feedforward"), dict(controller="lstm")),
        (dnc.DNCConfig(memory_size=600, temporal_links=False), dict(temporal_links=True)),
    ],
)
def test_auto_takes_it_only_where_it_is_faster(smaller, larger, backend, monkeypatch):
    monkeypatch.setattr(Emulator, "module", lambda *_: gpu.Module("", gpu.Sizes(*[0] * 5)))
    larger = dataclasses.replace(smaller, **larger)
    assert backend(smaller, "auto") == backend(larger, "fused") == "fused kernel (emulated)"
    assert "JAX path (the CUDA kernel is slower" in backend(larger, "auto")


class NoCompiler(Emulator):
    def compile(self, source):
        raise nvrtc.CompileError("no NVRTC")


class OldDriver(Emulator):
    def _call(self, *_):
        raise jax.errors.JaxRuntimeError("unsupported PTX version\nand much else")


@pytest.mark.parametrize(
    "config, build, reason",
    [
        (MODELS["sam"], None, "the CUDA kernel does not have the model SAMConfig"),
        (Variant(), None, "lacks the model Variant's own allocation"),
        (dnc.NTMConfig(memory_size=4097), None, "takes a memory_size of at most 4096"),
        (DNC, Emulator(1000), "bytes of shared memory .* and this GPU has 1,000"),
        (DNC, NoCompiler(10**5), r"did not compile \(no NVRTC\)"),
        (DNC, OldDriver(), r"did not load \(unsupported PTX version\)"),
        (DNC, "it runs on NVIDIA's GPUs only", "no fused kernel: it runs on NVIDIA's"),
    ],
)
def test_what_it_lacks_is_refused_or_takes_the_jax_path(config, build, reason, backend):
    with pytest.raises(ValueError, match=f"kernel=fused cannot run: .*{reason}.*Use auto or jax"):
        backend(config, "fused", build)
    said = backend(config, "auto", build)
    assert said.startswith("JAX path") and "fused links" not in said


@pytest.mark.parametrize(
    "capabilities, expected",
    [(["12.0", "8.6"], gpu.Build(8)), (["9.0", "7.0"], "compute capability 7.5 or more")],
)
def test_the_least_of_several_gpus_sets_the_limits(capabilities, expected, monkeypatch):
    devices = [
        types.SimpleNamespace(
            compute_capability=each, shared_memory_per_block_optin=int(float(each))
        )
        for each in capabilities
    ]
    monkeypatch.setattr(jax, "local_devices", lambda backend: devices)
    found = gpu.load.__wrapped__()
    assert expected in found if isinstance(expected, str) else found == expected


@pytest.fixture
def launches(monkeypatch):
    """The kernel and the number of blocks of each launch that is traced."""
    seen = []
    for kind in gpu.Build, Emulator:

        def counted(self, code, kernel, blocks, *others, call=kind._call):
            seen.append((kernel, blocks))
            return call(self, code, kernel, blocks, *others)

        monkeypatch.setattr(kind, "_call", counted)
    return seen


@pytest.mark.parametrize("grad_is_inside", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_vmapped_seeds_share_one_launch_each_way(grad_is_inside, place, launches):
    params = jax.tree.map(lambda *x: np.stack(x), *(random_params(DNC, seed) for seed in range(3)))
    batches, lengths = normal(3, 2, 4, 3), np.array([[4, 1], [0, 3], [2, 4]])

    def gradients(kernel):
        def loss(params, batch, lengths):
            return (dnc.apply(DNC, params, batch, lengths, kernel) ** 2).sum()

        inside = jax.vmap(jax.grad(loss))
        outside = jax.grad(lambda *arrays: jax.vmap(loss)(*arrays).sum())
        return jax.jit(inside if grad_is_inside else outside)(params, batches, lengths)

    assert_close(gradients("fused"), gradients("jax"), 2e-4)
    assert launches[-2:] == [("dnc_forward", 6), ("dnc_backward", 6)]


MAPS = "vmap", "vmap_params"


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        *((outer, inner) for outer in MAPS for inner in (*MAPS, "grad", "jvp", "checkpoint")),
        *((outer, "vmap_params") for outer in ("grad", "jvp", "checkpoint", "scan", "shard_map")),
    ],
    ids="-of-".join,
)
def test_pairs_of_transformations(names, place, launches):
    """The rules are the CPU kernel's, apart from the one for `vmap`."""
    transformations.check(transformations.LSTM, "auto", names)
    is_first_derivative = not {"grad", "jvp"} & set(names)
    on_its_platform = "shard_map" not in names or isinstance(library.load(), Emulator)
    if is_first_derivative and on_its_platform:
        assert max(blocks for kernel, blocks in launches if kernel == "dnc_backward") > 1


@pytest.mark.slow
def test_a_jacobian_and_empty_batches(place):
    params, batch = random_params(DNC), normal(1, 2, 3)

    def results(kernel):
        def f(x):
            return dnc.apply(DNC, params, x, kernel=kernel)

        return jax.jit(jax.jacrev(f))(batch), f(batch[:0]), jax.vmap(f)(batch[None][:0])

    assert_close(results("fused"), results("jax"), 2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("context", [jax.disable_jit, contextlib.nullcontext])
def test_what_it_leaves_unwritten_is_not_taken_for_nans(context, place, request):
    config = dnc.LSTMConfig(hidden_size=2 + (context is jax.disable_jit))  # both must be loaded
    request.addfinalizer(lambda: jax.config.update("jax_debug_nans", False))
    jax.config.update("jax_debug_nans", True)

    def loss(params):
        return dnc.apply(config, params, normal(2, 3, config.input_size), [3, 1], "fused").sum()

    with context():
        assert np.isfinite(jax.grad(loss)(random_params(config))["output"]["w"]).all()


@pytest.mark.slow
def test_an_embedding_a_backward_lstm_and_x64(place, x64):
    options = dict(input_size=2, token_embedding_size=3, tie_embedding=True, backward_size=4)
    config = dataclasses.replace(DNC, **options)
    params, tokens = random_params(config), np.array([[0, 1, 1], [1, 0, 0]])

    def gradient(kernel):
        return jax.jit(jax.grad(lambda p: dnc.apply(config, p, tokens, [3, 2], kernel).std()))(
            params
        )

    assert_close(gradient("fused"), gradient("jax"), 2e-4)


@pytest.mark.slow
def test_seeds_train_on_it_as_on_the_jax_path(place, monkeypatch, capsys):
    monkeypatch.setattr(placement.Placement, "accelerated", True)
    device = "cpu" if isinstance(library.load(), Emulator) else "gpu"

    def trained(kernel):
        settings = short(
            3, kernel=kernel, device=device, optimizer_epsilon=0.01, report_sequences=2
        )
        return [run.params for run in dnc.train_seeds(TINY_LSTM, TINY_TASK, settings, seeds=2)]

    assert_close(trained("fused"), trained("jax"), 1e-4)
    assert "fused kernel" in capsys.readouterr().out
