"""The fused kernel at its edges. test_parity.py compares it with the JAX core at large."""

import concurrent.futures
import ctypes
import dataclasses
import functools
import os
import platform
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import MODELS, ROOT, assert_close, assert_same, normal, random_params

import dnc
from dnc._kernel import library, primitives, sources

pytestmark = pytest.mark.usefixtures("kernel")
DNC = MODELS["dnc"]


def pullback(config, kernel, key=None):
    """Returns a function that gives the outputs, and the gradients of parameters and inputs."""

    def run(params, batch, lengths):
        ys, back = jax.vjp(
            lambda p, x: dnc.apply(config, p, x, lengths, kernel, key=key), params, batch
        )
        return ys, back(normal(*ys.shape, seed=2))

    return jax.jit(run)


def test_every_build_for_this_processor_is_there():
    info = Path("/proc/cpuinfo")
    flags = (
        set(info.read_text().split()) if info.exists() and platform.machine() == "x86_64" else set()
    )
    needed = {"portable"} | {
        name for name, flag in [("avx2", "avx2"), ("avx512", "avx512f")] if flag in flags
    }
    assert needed <= set(library.runnable())


@pytest.mark.parametrize("name", ["dnc", "dnc-repaired", "ntm"])
def test_ties_saturation_huge_inputs_and_nans(name):
    config, lengths = MODELS[name], np.array([12, 12, 7])
    params, batch = random_params(config), normal(3, 12, 3)
    ours, core = pullback(config, "fused"), pullback(config, "jax")
    rng, interface = np.random.default_rng(0), params["interface"]
    closed = {"w": 0 * interface["w"], "b": 0 * interface["b"]}  # every slot is the same
    saturated = closed | {"b": rng.choice(np.float32([-200, 200]), len(interface["b"]))}
    for changed in closed, saturated:
        arrays = params | {"interface": changed}, batch, lengths
        results = ours(*arrays)
        assert_close(results[0], core(*arrays)[0], 1e-4)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))
    huge = ours(params, batch * 1e30, lengths)
    assert_close(huge[0], core(params, batch * 1e30, lengths)[0], 1e-4)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(huge))

    clean = ours(params, batch, lengths)[0]
    batch[1, 4, 0] = np.nan
    ys, (d_params, _) = ours(params, batch, lengths)
    assert np.isnan(ys[1, 4:]).all() and np.isnan(d_params["output"]["w"]).any()
    assert_same((ys[::2], ys[1, :4]), (clean[::2], clean[1, :4]))
    for column in range(len(interface["b"])):
        poisoned = interface | {"b": np.where(np.arange(len(interface["b"])) == column, np.nan, 0)}
        assert np.isnan(
            ours(params | {"interface": poisoned}, normal(3, 12, 3), lengths)[0][0, -1]
        ).all()


def test_one_slot_one_step_and_nothing_at_all():
    config = dataclasses.replace(DNC, memory_size=1, word_size=1)
    params = random_params(config)
    arrays = params, normal(2, 1, 3), None
    assert_close(pullback(config, "fused")(*arrays)[0], dnc.apply(config, *arrays, "jax"), 1e-5)
    assert dnc.apply(config, params, normal(0, 4, 3), kernel="fused").shape == (0, 4, 2)


def test_vmap_and_threads():
    def gradient(params, batch):
        return jax.grad(lambda p: (dnc.apply(DNC, p, batch, kernel="fused") ** 2).sum())(params)

    cases = [(random_params(DNC, seed), normal(5, 20, 3, seed=seed)) for seed in range(4)]
    jitted, cpu = jax.jit(gradient), jax.devices("cpu")[0]
    alone = [jitted(*case) for case in cases]

    def stack(trees):
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)

    def threaded(case):
        with jax.default_device(cpu):
            return jitted(*case)

    assert_same(jax.vmap(gradient)(*stack(cases)), stack(alone))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(threaded, cases * 20)), alone * 20)


def test_another_type_falls_back_or_says_why(x64):
    arrays = random_params(DNC, dtype=float), normal(1, 2, 3)
    assert dnc.apply(DNC, *arrays).dtype == float
    with pytest.raises(ValueError, match="float32, not float64"):
        dnc.apply(DNC, *arrays, kernel="fused")


def test_without_a_build_the_core_runs(monkeypatch):
    monkeypatch.setattr(library, "_files", lambda name: [])
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    arrays = random_params(DNC), normal(1, 2, 3)
    assert_same(dnc.apply(DNC, *arrays), dnc.apply(DNC, *arrays, kernel="jax"))
    with pytest.raises(ValueError, match="not built"):
        dnc.apply(DNC, *arrays, kernel="fused")


def test_a_build_from_other_sources_is_set_aside_with_a_message(monkeypatch):
    edited = Path(shutil.copytree(sources.FOLDER, "src"))
    (edited / ".#link.h").write_text("an editor's lock")
    assert sources.digest(edited) == sources.digest()
    (edited / "models" / "link.h").write_text("// newer")
    monkeypatch.setattr(sources, "digest", functools.partial(sources.digest, edited))
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    arrays = random_params(DNC), normal(1, 2, 3)
    with pytest.warns(UserWarning, match="built from other sources.*pip install"):
        assert_same(dnc.apply(DNC, *arrays), dnc.apply(DNC, *arrays, kernel="jax"))


@pytest.mark.parametrize(
    "pythons, users, target", [("10.9", "", "11.0"), (14, "", "14"), ("10.13", "12.3", "12.3")]
)
def test_the_target_on_macos_is_raised_and_never_lowered(pythons, users, target, monkeypatch):
    monkeypatch.setitem(sys.modules, "setuptools", mock.Mock())
    monkeypatch.setitem(sys.modules, "setuptools.command.build_ext", mock.Mock(build_ext=object))
    set_target = runpy.run_path(str(ROOT / "setup.py"))["set_macos_target"]
    monkeypatch.setattr(sysconfig, "get_config_var", lambda name: pythons)
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", users)
    set_target()
    assert os.environ["MACOSX_DEPLOYMENT_TARGET"] == target


FLUSHING = """
#include "support/simd.h"
extern "C" void divide(volatile float* x) {
  const dnc::FlushDenormals flush;
  x[0] = x[0] / x[1];
}
"""


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_the_floating_point_mode_is_left_alone():
    """XLA sets a mode of its own around the kernel, so the kernel's guard is run without it."""
    flags = "-std=c++17", "-shared", "-fPIC", "-w", f"-I{sources.FOLDER}"
    build = ["c++", *flags, "-xc++", "-", "-oflush"]
    subprocess.run(build, input=FLUSHING, text=True, check=True)
    numbers = np.float32([1e-37, 1000])
    ctypes.CDLL("./flush").divide(numbers.ctypes)
    assert numbers[0].tobytes() == bytes(4)
    assert (np.float32(1e-37) / np.float32(1000)).tobytes() != bytes(4)


def one_call(config, size, time):
    traced = jax.make_jaxpr(functools.partial(dnc.apply, config))
    program = traced(random_params(config), normal(size, time, config.input_size))
    (call,) = primitives.calls_in(program.jaxpr)
    return call


GROWTH = """
import pathlib, jax, numpy as np, dnc

def peak():
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])

config = dnc.DNCConfig(memory_size=512)
arrays = dnc.init(config, jax.random.key(0)), np.ones((1, 500, 6), np.float32)
gradient = jax.jit(jax.grad(lambda *arrays: dnc.apply(config, *arrays, kernel="fused").sum()))
compiled, before = gradient.lower(*arrays).compile(), peak()
jax.block_until_ready(compiled(*arrays))
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_links_are_not_kept_for_every_step():
    """It measures a process, and takes no word of the kernel's for what that needs."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    grown = int(subprocess.check_output([sys.executable, "-c", GROWTH], cwd=ROOT, env=environment))
    every_link = 500 * 512**2 * 4
    assert 0 < grown < every_link / 4


def test_the_boundary_checks_shapes_and_names(kernel):
    program, types = one_call(DNC, 2, 3)
    operands = jax.tree.map(lambda each: jnp.zeros(each.shape, each.dtype), types)
    cases = {
        "wrong shape: a parameter": dict(weights=[(b, w) for w, b in operands.weights]),
        "wrong shape: the inputs": dict(inputs=operands.inputs[..., :2]),
        "wrong shape: the resets": dict(resets=jnp.zeros((2, 2), bool)),
        "wrong shape: the state": dict(state=[jnp.zeros(1)]),
        "missing, or is of the wrong type: a parameter": dict(weights=operands.weights[:-1]),
    }
    for message, changes in cases.items():
        with pytest.raises(Exception, match=message):
            jax.block_until_ready(program.forward(operands._replace(**changes), taped=False))
    forgetful = dataclasses.replace(kernel, settings=kernel.settings - {"max_shift"})
    with pytest.raises(Exception, match=r"missing.*max_shift"):
        jax.block_until_ready(
            dataclasses.replace(program, build=forgetful).forward(operands, False)
        )


def test_a_failed_allocation_is_a_python_error():
    config = dataclasses.replace(DNC, memory_size=2**16, num_write_heads=256, word_size=1)
    with pytest.raises(Exception, match="out of memory"):
        dnc.apply(
            config, random_params(config), normal(4, 1, 3), kernel="fused"
        ).block_until_ready()
