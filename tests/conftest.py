import gc
import importlib.metadata
import os
import signal
import sys

# Tests compile much and run little. Subprocesses inherit this too.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + (
    " --xla_backend_optimization_level=0"
    " --xla_llvm_disable_expensive_passes=true"
    " --xla_cpu_parallel_codegen_split_count=1"
    " --xla_gpu_autotune_level=0"
    " --xla_gpu_enable_triton_gemm=false"
)
if importlib.metadata.version("jaxlib").startswith("0.10."):  # later ones refuse the flag
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"  # compiles twice as fast
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # an example in the docs imports it

import jax
import pytest

from dnc._cli import compare, evaluate, startup, train
from dnc._kernel import library
from dnc._runtime import devices, shared_jit

# Tracing makes many small objects, and Python's default would spend a tenth of the time on them.
gc.set_threshold(100_000)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_num_cpu_devices", 3)
# Under `nohup` or `&` these are ignored, and the trainers that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if os.name == "posix":
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="run all that tests/cuda.sh runs")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["cpu"] if isinstance(devices.gpus(), str) else ["cpu", "gpu"])
def device(request):
    """Runs a test on every back end that is present."""
    with jax.default_device(devices.find(request.param)[0]):
        yield request.param


@pytest.fixture
def no_gpu(monkeypatch):
    """For a test that counts or limits the host's memory."""
    monkeypatch.setattr(devices, "gpus", lambda: "this test hides them")
    with jax.default_device(devices.find("cpu")[0]):
        yield


@pytest.fixture
def kernel():
    """The loaded kernel. Without one, the test is skipped, or fails if one is required."""
    build = library.load()
    if isinstance(build, str):
        (pytest.fail if os.environ.get("DNC_REQUIRE_KERNEL") else pytest.skip)(
            f"no kernel: {build}"
        )
    with jax.default_device(devices.find("cpu")[0]):
        yield build


@pytest.fixture(autouse=True)
def own_folders(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(autouse=True)
def own_executables():
    """What a test compiles, and says that it compiles, must not depend on the tests before it."""
    shared_jit._place.cache_clear()


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, and returns its exit code, its output and its errors."""
    monkeypatch.setattr(startup, "start", lambda *_: None)

    def run(command, *arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", [command, *map(str, arguments)])
        code = 0
        try:
            {"train": train, "evaluate": evaluate, "compare": compare}[command].main()
        except SystemExit as ending:
            code = ending.code
        return code, *capsys.readouterr()

    return run
