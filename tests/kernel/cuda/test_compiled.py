"""The kernel as NVIDIA's and XLA's own compilers take it, for GPUs that need not be present."""

import importlib
import os
import re
import shutil
import subprocess
from unittest import mock

import jax
import pytest
from helpers import REPAIRS, ROOT, normal, random_params

import dnc
from dnc._kernel import library
from dnc._kernel.cuda import gpu, nvrtc
from dnc._runtime import backends

from .emulator import SHARED_BYTES, Emulator

pytestmark = pytest.mark.slow
COPY = dict(hidden_size=128, memory_size=128, word_size=20, num_read_heads=1)
BABI = dnc.DNCConfig(hidden_size=256, memory_size=256, word_size=64)
MODELS = {
    "copy": dnc.DNCConfig(**COPY),
    "babi": BABI,
    "repaired": dnc.DNCConfig(**REPAIRS, num_write_heads=2, num_layers=2),
    "ntm": dnc.NTMConfig(**COPY),
    "lstm": dnc.LSTMConfig(),
}


@pytest.fixture
def h100(monkeypatch):
    """A device to compile for. Finding it makes JAX's plugin load NVRTC, as on a GPU."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("support.h100").device()


def compiled(config, capability=90):
    build = gpu.Build(SHARED_BYTES[capability])
    return build.compile(build.source(backends._for_cuda(config)))


def ptxas(ptx, capability):
    wheels = [f"{folder}/cu13/bin" for folder in importlib.import_module("nvidia").__path__]
    program = shutil.which("ptxas", path=os.pathsep.join([*wheels, os.environ["PATH"]]))
    command = program, "--verbose", f"--gpu-name=sm_{capability}", "--output-file=kernel.cubin", "-"
    done = subprocess.run(command, input=ptx, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize("name", MODELS)
def test_it_keeps_within_each_gpus_registers_and_shared_memory(name, h100):
    for capability, shared_bytes in SHARED_BYTES.items():
        code, sizes = compiled(MODELS[name], capability)
        fits = max(sizes.forward_bytes, sizes.backward_bytes) <= shared_bytes
        assert fits == ((name, capability) != ("babi", 75))  # that one is refused
        report = ptxas(code, capability)
        registers = list(map(int, re.findall(r"Used (\d+) registers", report)))
        assert len(registers) == 2 and max(registers) * 2 * gpu.Build.threads <= 2**16, report
        assert max(map(int, re.findall(r"(\d+) bytes stack frame", report))) <= 256, report
        assert "smem" not in report  # all of it is asked for at the launch


def test_the_largest_sizes_compile_and_are_refused_for_their_shared_memory(h100):
    settings = backends._for_cuda(dnc.DNCConfig(**gpu.LIMITS, **REPAIRS))
    assert "bytes of shared memory" in gpu.Build(SHARED_BYTES[90]).module(settings)


@pytest.mark.parametrize("capability, slots", [(75, 170), (90, 820)])
def test_the_manual_gives_about_the_most_slots(capability, slots):
    build = Emulator(SHARED_BYTES[capability])
    fits, more = (dnc.DNCConfig(memory_size=slots + extra) for extra in (0, 10))
    assert isinstance(build.module(backends._for_cuda(fits)), gpu.Module)
    assert "shared memory" in build.module(backends._for_cuda(more))


def test_the_ptx_has_the_emulators_layout_and_suits_any_driver_of_its_release(h100):
    module = compiled(BABI)
    assert module.sizes == Emulator().module(backends._for_cuda(BABI)).sizes
    assert re.search(r"^\.version \d+\.0$", module.code, re.M)
    assert not re.search(r"\b(atom|red)\.", module.code)  # atomic sums would vary from run to run


def test_ptx_from_a_later_minor_release_is_made_to_suit_the_first():
    later = '.version 9.5\n\t.pragma "used_bytes_mask 4095";\n\t.pragma "nounroll";'
    assert nvrtc._for_any_minor_release(later) == '.version 9.0\n\t\n\t.pragma "nounroll";'


def test_a_fault_in_the_sources_is_named(h100):
    with pytest.raises(nvrtc.CompileError, match="the Python has other fields"):
        build = gpu.Build(10**5)
        build.compile(build.source(backends._for_cuda(BABI) | {"interface_size": 1}))


def test_the_limits_are_read_from_what_xla_says_of_a_device(h100):
    with mock.patch.object(jax, "local_devices", lambda backend: [h100]):
        assert gpu.load.__wrapped__() == gpu.Build(SHARED_BYTES[90])


def test_xla_makes_two_launches_of_it_and_has_no_loop_over_the_steps(h100, tmp_path):
    config = dnc.DNCConfig(hidden_size=8)
    placed = jax.sharding.make_single_device_sharding(h100)

    def loss(params, batch):
        return dnc.apply(config, params, batch, kernel="fused").std()

    def thunks(steps):
        """Returns XLA's list of the operations that it will start."""
        arrays = random_params(config), normal(4, steps, config.input_size)
        types = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=placed), arrays
        )
        options = {"xla_dump_to": str(tmp_path / str(steps)), "xla_gpu_enable_command_buffer": ""}
        program = jax.jit(jax.grad(loss)).lower(*types).compile(options).as_text()
        calls = re.findall(r"= \((.*)\) custom-call\((.*?)\), \S+gpu\.ptx", program)
        assert [results.count("[") + given.count("%") for results, given in calls] == [10, 10]
        (listing,) = (tmp_path / str(steps)).glob("*thunk_sequence.txt")
        return listing.read_text()

    with (
        mock.patch.object(library, "load", lambda: gpu.Build(SHARED_BYTES[90], threads=128)),
        mock.patch.object(gpu, "_check_that_it_loads"),
        jax.default_device(jax.devices("cpu")[0]),
    ):
        listed = thunks(10_000)
    entries = re.findall(r"\.entry \w+\((.*?)\)", compiled(config).code, re.S)
    assert [entry.count(".param .u64") for entry in entries] == [10, 10]
    ours = re.findall(
        r"(dnc_\w+) grid: \[4, 1, 1\] threads: \[128, 1, 1\] +shared_memory: [1-9]", listed
    )
    assert ours == ["dnc_forward", "dnc_backward"]
    assert "kWhile" not in listed and len(listed.splitlines()) < 50
