"""Checks a GPU against the CPU, times it, and writes docs/results/gpu.md.

    python benchmarks/gpu.py

It rewrites the page after each measurement, and stops at `--minutes`. Run again, it repeats the
checks and the training, but keeps the gradients' times in `--folder`: the CUDA kernel's, only if
its sources have not changed. It exits with 1 if a check failed, and with 3 if it was cut short.
"""

import concurrent.futures
import functools
import hashlib
import json
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags
from sections import gpu_page
from sections.gpu_page import OTHERS, Findings
from support import common, contenders
from support.sizes import SIZES

import dnc
from dnc._kernel import calls
from dnc._kernel.cuda import gpu
from dnc._models import MODELS
from dnc._runtime import devices
from dnc._util.checks import UserError

_DEVICE = flags.DEFINE_string(
    "device", common.sized("gpu", tiny="cpu"), "The device to check: gpu, gpu:N or cpu."
)
_MINUTES = flags.DEFINE_float("minutes", 7.5, "When to stop, with what has been measured.")
_FOLDER = common.folder_flag("gpu")
_ONLY = common.only_flag(["parity", *SIZES, "seeds", "others"])
_TOLERANCE = 1e-3
_SECONDS_A_TIMING, _SLOWEST_CALL_SECONDS = common.sized(0.25, tiny=0.01), 4
_MOST_TRAINING_SECONDS = 40
# A list replaces XLA's default, which is all of these but the last.
_GRAPHED = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,DYNAMIC_SLICE_FUSION,WHILE"
# Tuning its own matrix products is most of the time that XLA takes to compile.
_UNTUNED: dict[str, Any] = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}
_REPAIRED = dnc.DNCConfig(
    masked_lookup=True, deallocation=True, link_sharpening=True, layer_norm=True, num_write_heads=2
)
# Each is checked with the value of `kernel` that it has here.
_CHECKED: dict[str, tuple[dnc.ModelConfig, str]] = common.sized(
    {f"dnc, {name} size": (contenders.config_of(size), "fused") for name, size in SIZES.items()}
    | {"dnc, all repairs": (_REPAIRED, "fused")}
    | {name: (MODELS[name](), "fused") for name in ("ntm", "lstm")}
    | {f"{name}, JAX path": (kind(), "jax") for name, kind in MODELS.items()},
    tiny={"lstm": (dnc.LSTMConfig(), "fused")},
)


def _or_reason(measure: Callable[..., Any], *arguments: Any) -> Any:
    """Returns a measurement, or the first line of why it could not be made."""
    try:
        return measure(*arguments)
    except (jax.errors.JaxRuntimeError, UserError) as error:
        print(reason := str(error).splitlines()[0], file=sys.stderr, flush=True)
        return reason


def _relative_difference(found: np.ndarray, expected: np.ndarray) -> float:
    return abs(found - expected).max() / (abs(expected).max() or 1)


def parity(config: dnc.ModelConfig, kernel: str, device: jax.Device) -> gpu_page.Parity:
    """Compares the outputs and the gradient with those of the JAX path on the CPU."""
    rng, cpu = np.random.default_rng(0), devices.find("cpu")[0]
    inputs = rng.normal(size=(8, 12, config.input_size)).astype(np.float32)
    steps: dict[str, Any] = dict(lengths=rng.integers(1, 13, 8), resets=rng.random((8, 12)) < 0.1)
    with jax.default_device(cpu):
        params = jax.tree.map(np.asarray, dnc.init(config, jax.random.key(0)))

    def twice(place: jax.Device, kernel: str) -> list[Any]:
        def loss(params: Any) -> tuple[jax.Array, jax.Array]:
            _, outputs = dnc.apply_with_state(config, params, inputs, kernel=kernel, **steps)
            return (outputs**2).sum(), outputs

        with jax.default_device(place):
            gradient = jax.jit(jax.grad(loss, has_aux=True))
            return [jax.tree.map(np.asarray, gradient(params)) for _ in range(2)]

    found, again = twice(device, kernel)
    gradients, outputs = jax.tree.map(_relative_difference, found, twice(cpu, "jax")[0])
    worst = float(np.max(jax.tree.leaves(gradients)))
    repeats = jax.tree.all(jax.tree.map(np.array_equal, found, again))
    passes = outputs < _TOLERANCE and worst < _TOLERANCE and (repeats or kernel == "jax")
    return gpu_page.Parity(float(outputs), worst, repeats, passes)


def check_parity(device: jax.Device, findings: Findings) -> None:
    """Checks the models side by side, since the time goes in compiling."""

    def check(name: str) -> None:
        findings.add(findings.parity, name, _or_reason(parity, *_CHECKED[name], device))

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(check, _CHECKED))


def _lowered(cell: gpu_page.Cell, device: jax.Device) -> tuple[Any, Any]:
    model, size = OTHERS.get(cell.size) or ("dnc", SIZES[cell.size])
    code = {"yardstick": "yardstick", "jax": f"{model} jax", "graphs": f"{model} jax"}
    place = devices.find("cpu")[0] if cell.contender == "cpu" else device
    # Every contender on a GPU keeps each step's links. Finding that out would take a long compile.
    links = 4 * cell.batch * size.time * size.slots**2 * (model == "dnc")
    if links > (devices.free_memory(place) or math.inf) / 2:
        raise UserError("RESOURCE_EXHAUSTED: the links take over half of the memory.")
    with jax.default_device(place), calls.at_most(1):
        sizes = size._replace(batch=cell.batch)._asdict()
        return contenders.jax_program(code.get(cell.contender, model), sizes)


def _compiled(cell: gpu_page.Cell, lowered: Any, arguments: Any) -> Callable[[], Any]:
    options: dict[str, Any] = (
        {"xla_gpu_enable_command_buffer": _GRAPHED} if cell.contender == "graphs" else {}
    )
    executable = lowered.compile(options | (_UNTUNED if cell.size in OTHERS else {}))
    return lambda: jax.block_until_ready(executable(*arguments))


def _seconds(call: Callable[[], Any]) -> float:
    """Returns the median time of a call, after a first one that loads its code."""
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(call())):
        raise UserError("The gradient is not finite.")
    times: list[float] = []
    while sum(times) < _SECONDS_A_TIMING:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


@functools.cache
def _folder(device: jax.Device, is_the_kernels: bool) -> Path:
    """Returns where times are kept, which differs with all that they depend on."""
    package = Path(gpu.__file__).parent
    files = sorted([*package.glob("*.py"), *package.glob("source/*")]) if is_the_kernels else []
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
    return Path(_FOLDER.value, f"{device.device_kind} {common.machine()}".replace("/", ""), digest)


def _file(device: jax.Device, cell: gpu_page.Cell) -> Path:
    return _folder(device, cell.contender == "kernel") / f"{' '.join(map(str, cell))}.json"


def time_gradients(sizes: Sequence[str], device: jax.Device, findings: Findings) -> None:
    """Compiles the programs of some sizes side by side, and then times them one at a time."""
    cells = [cell for cell in gpu_page.CELLS if cell.size in sizes]
    programs: dict[gpu_page.Cell, Any] = {}
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for cell in (cell for cell in cells if not _file(device, cell).exists()):
            made = _or_reason(_lowered, cell, device)
            programs[cell] = made if isinstance(made, str) else pool.submit(_compiled, cell, *made)

    def measure(cell: gpu_page.Cell) -> float:
        if isinstance(program := programs.pop(cell), str):
            raise UserError(program)
        return _seconds(program.result())

    seconds_a_sequence = 0.0  # on the CPU
    for cell in cells:
        if cell.contender == "cpu" and cell.batch * seconds_a_sequence > _SLOWEST_CALL_SECONDS:
            continue
        seconds = _or_reason(common.cached, _file(device, cell), functools.partial(measure, cell))
        if cell.contender == "cpu" and not isinstance(seconds, str):
            seconds_a_sequence = seconds / cell.batch
        findings.add(findings.seconds, cell, seconds)


def training(kernel: str, seeds: int) -> gpu_page.Training:
    """Trains seeds of the default task side by side."""
    limits: dict[str, Any] = common.EASY | {"max_seconds": _MOST_TRAINING_SECONDS}
    recipe, start = dnc.recipe(device=_DEVICE.value, kernel=kernel, **limits), time.perf_counter()
    runs = dnc.train_seeds(*recipe, seeds=seeds, quiet=True)
    solved = sum(run.outcome == "solved" for run in runs)
    # An unlucky seed is not the device's fault, and the JAX path may run out of time.
    passes = kernel == "jax" or solved >= seeds / 2
    training = max(run.metrics[-1]["seconds"] for run in runs)
    return gpu_page.Training(solved, training, time.perf_counter() - start, passes)


def _parts(device: jax.Device, findings: Findings) -> dict[str, Callable[[], object]]:
    """Returns the parts, with the most wanted first."""

    def seeds() -> None:
        for row in gpu_page.TRAININGS:
            findings.add(findings.trainings, row, _or_reason(training, *row))

    timed = functools.partial(time_gradients, device=device, findings=findings)
    sizes = {name: functools.partial(timed, [name]) for name in SIZES}
    first: dict[str, Callable[[], object]] = {
        "parity": functools.partial(check_parity, device, findings),
        "copy": sizes["copy"],
        "seeds": seeds,
        "others": functools.partial(timed, list(OTHERS)),
    }
    return first | sizes


def main(_: Sequence[str]) -> None:
    """Runs the parts, until they end or the time does."""
    try:
        device = devices.find(_DEVICE.value)[0]
    except UserError as error:
        sys.exit(getattr(error, "for_flags", str(error)))
    if device.platform == "cpu":
        common.skipped("the GPU. The CPU and its kernel stand in for it.")
    # A stand-in's figures must not reach the published page.
    writes = not _ONLY.value and (common.TINY or device.platform != "cpu")
    findings = Findings(f"{device.device_kind}, beside {common.machine()}", list(_CHECKED), writes)

    for cell in gpu_page.CELLS:  # so that the first page that is written has them
        if (file := _file(device, cell)).exists():
            findings.seconds[cell] = json.loads(file.read_text())

    def cut_short() -> None:
        with findings.lock:
            print(findings.page(), "Cut short. Run it again to go on.", sep="\n", flush=True)
            os._exit(1 if findings.failures() else 3)  # a compiler or a launch cannot be stopped

    timer = threading.Timer(60 * _MINUTES.value, cut_short)
    timer.daemon = True
    timer.start()
    start = time.perf_counter()
    for name, part in _parts(device, findings).items():
        if name in (_ONLY.value or [name]):
            print(f"Measuring: {name} (at {time.perf_counter() - start:.0f} s)", flush=True)
            part()
    timer.cancel()
    print(findings.page())
    if failures := findings.failures():
        sys.exit(f"Failed: {'; '.join(failures)}.")


if __name__ == "__main__":
    app.run(main)
