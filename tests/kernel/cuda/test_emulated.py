"""The CUDA kernel's use of memory and of barriers, and whether these checks can fail."""

import shutil

import jax
import pytest
from helpers import REPAIRS, assert_same

import dnc
from dnc._kernel.cuda import gpu, nvrtc
from dnc._runtime import backends

from ..test_parity import assert_agree, make
from .emulator import Emulator, emulated

SHORT = dict(size=3, time=4)
# Between them, these take every branch. At 70 slots, sums are cut into parts, and take whole warps.
CASES = {
    "dnc": make(dnc.DNCConfig, **SHORT, state=False),
    "dnc-repaired": make(
        dnc.DNCConfig, **SHORT, **REPAIRS, num_write_heads=2, num_layers=2, memory_size=33
    ),
    "dnc-bare": make(
        dnc.DNCConfig,
        **SHORT,
        temporal_links=False,
        controller="feedforward",
        stop_usage_gradient=True,
        word_size=33,
        keep_state=False,
    ),
    "ntm": make(dnc.NTMConfig, **SHORT, num_write_heads=2, num_read_heads=3, max_shift=3),
    "lstm": make(dnc.LSTMConfig, **SHORT, num_layers=2),
    "dnc-in-global-memory": make(dnc.DNCConfig, **SHORT, memory_size=70, num_read_heads=1),
}
SMALL_GPU = 20_000  # bytes of shared memory: the last case's links do not fit
SMALLEST = make(dnc.DNCConfig, size=3, time=3, memory_size=33, num_read_heads=1, resets=False)


def sizes(case, **options):
    return Emulator(**options).module(backends._for_cuda(case.config)).sizes


def test_it_agrees_with_the_core(place):
    """test_parity.py has every option and size."""
    case = CASES["dnc-repaired"]
    assert_agree(case.run("fused"), case.run("jax"))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_any_order_of_threads_gives_the_same_bits_under_the_sanitizers(name):
    # ThreadSanitizer tells at most 256 threads apart, so a block has fewer than on a GPU.
    options = dict(threads=96) | ({"shared_bytes": SMALL_GPU} if "global" in name else {})
    with emulated(sanitizer="thread", **options):
        first = CASES[name].run("fused")
    with emulated(sanitizer="address", reversed=True, **options):
        assert_same(CASES[name].run("fused"), first)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [32, 512])
def test_links_that_outgrow_shared_memory_go_to_global_memory(threads):
    case = CASES["dnc-in-global-memory"]
    options = dict(threads=threads, shared_bytes=SMALL_GPU + 48 * threads)
    assert sizes(case, **options).forward_workspace and sizes(case, **options).backward_workspace
    with emulated(**options):
        assert_agree(case.run("fused"), case.run("jax"))


@pytest.mark.slow
@pytest.mark.skipif(isinstance(gpu.load(), str), reason="needs a GPU")
@pytest.mark.parametrize("name", CASES)
def test_a_gpu_gives_the_same_bits_each_time(name):
    assert_same(CASES[name].run("fused"), CASES[name].run("fused"))


@pytest.fixture
def planted(tmp_path):
    """Returns a copy of the sources with one fault in it."""

    def plant(file, right, wrong):
        path = shutil.copytree(nvrtc.SOURCES, tmp_path / "source") / file
        assert path.read_text().count(right) == 1
        path.write_text(path.read_text().replace(right, wrong))
        return path.parent

    return plant


BARRIER, RACE = "\n    __syncthreads();", "ThreadSanitizer: data race"
LONE_SHUFFLE = "if (lane() == 0) place = __shfl_xor_sync(~0u, value, 1)"
FAULTS = {
    **{
        f"no barrier in {loop}": ("block.h", end + BARRIER, end, "thread", RACE)
        for loop, end in [
            ("each", "(thread(), visit);"),
            ("each_warp", "kThreads / kWarp) visit(i);"),
        ]
    },
    "no barrier in sweep": ("sweep.h", "if (Down == 0) __syncthreads();", "", "thread", RACE),
    "blocks that share a result": ("kernel.cu", "[t * kFeatures + i]", "[i]", "thread", RACE),
    "past a row": ("sweep.h", "left + c < Columns", "left + c <= Columns", "", "bounds"),
    "past a result": ("kernel.cu", "kFeatures + i]", "kFeatures + i + 999]", "address", "overflow"),
    "a lone shuffle": ("block.h", "if (lane() == 0) place = value", LONE_SHUFFLE, "", "lanes wait"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name, planted):
    *fault, sanitizer, report = FAULTS[name]
    with (
        emulated(sanitizer=sanitizer, threads=96, sources=planted(*fault)),
        pytest.raises(jax.errors.JaxRuntimeError, match=report),
    ):
        jax.block_until_ready(SMALLEST.run("fused"))


@pytest.mark.slow
def test_a_wrong_gradient_is_caught(planted):
    sources = planted("link.h", "d_precedence[i] - sums[1]", "d_precedence[i]")
    with emulated(sources=sources):
        wrong, right = SMALLEST.run("fused"), SMALLEST.run("jax")
    assert_agree(wrong[:2], right[:2])
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_agree(wrong, right)
