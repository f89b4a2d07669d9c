"""Checks a GPU: agreement with the CPU, training runs, and speed. It exits with 1 on a failure.

    python benchmarks/gpu.py

`--device=cpu --batches=2,4 --seeds=2` rehearses it on a machine that has no GPU.
"""

import concurrent.futures
import sys
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from absl import app, flags
from support import common, contenders, yardstick
from support.sizes import SIZES

import dnc
from dnc._models import MODELS
from dnc._runtime import devices
from dnc._util.checks import UserError

_DEVICE = flags.DEFINE_string(
    "device", common.sized("gpu", tiny="cpu"), "The device to check: gpu, gpu:N or cpu."
)
_BATCHES = flags.DEFINE_list(
    "batches", common.sized("16,256,2048", tiny="2"), "The batches to time."
)
_SEEDS = flags.DEFINE_integer(
    "seeds", common.sized(32, tiny=2), "The seeds to train at once.", lower_bound=2
)
_TOLERANCE = 1e-3
_SECONDS_A_TIMING = common.sized(2, tiny=0.01)
_MOST_TRAINING_SECONDS = 120
_REPAIRED = dnc.DNCConfig(
    masked_lookup=True, deallocation=True, link_sharpening=True, layer_norm=True, num_write_heads=2
)
_MODELS: dict[str, dnc.ModelConfig] = common.sized(
    {name: kind() for name, kind in MODELS.items()} | {"dnc, all repairs": _REPAIRED},
    tiny={"dnc, all repairs": _REPAIRED},
)


def _relative_difference(found: np.ndarray, expected: np.ndarray) -> float:
    return abs(found - expected).max() / (abs(expected).max() or 1)


def disagreement(config: dnc.ModelConfig, device: jax.Device, cpu: jax.Device) -> list[float]:
    """Returns the largest relative differences from the CPU, in the outputs and in any gradient."""
    inputs = np.random.default_rng(0).normal(size=(8, 12, config.input_size)).astype(np.float32)
    with jax.default_device(cpu):
        params = jax.tree.map(np.asarray, dnc.init(config, jax.random.key(0)))

    def results(place: jax.Device, kernel: str) -> Any:
        def loss(params: Any) -> tuple[jax.Array, jax.Array]:
            outputs = dnc.apply(config, params, inputs, kernel=kernel)
            return (outputs**2).sum(), outputs

        with jax.default_device(place):
            return jax.tree.map(np.asarray, jax.jit(jax.grad(loss, has_aux=True))(params))

    pair = results(device, "jax"), results(cpu, "auto")
    gradients, outputs = jax.tree.map(_relative_difference, *pair)
    return [outputs, np.max(jax.tree.leaves(gradients))]


def training(device: str, seeds: int) -> tuple[int, float]:
    """Returns how many seeds solved the default task, and the seconds that all of them took."""
    recipe = dnc.recipe(device=device, max_seconds=_MOST_TRAINING_SECONDS, **common.EASY)
    start = time.perf_counter()
    runs = dnc.train_seeds(*recipe, seeds=seeds, quiet=True)
    return sum(run.outcome == "solved" for run in runs), time.perf_counter() - start


def rate(name: str, size: yardstick.Size, device: jax.Device) -> float:
    """Returns sequences a second through a gradient, or NaN if it cannot fit."""
    try:
        with jax.default_device(device):
            call, _ = contenders.jax_call(name, size._asdict())
            call()
            start, calls = time.perf_counter(), 0
            while (seconds := time.perf_counter() - start) < _SECONDS_A_TIMING:
                call()
                calls += 1
    except (jax.errors.JaxRuntimeError, UserError) as error:
        print(f"{contenders.NAMES[name]} at batch {size.batch}: {str(error).splitlines()[0]}")
        return float("nan")
    return size.batch * calls / seconds


def _speed_table(device: jax.Device, cpu: jax.Device) -> str:
    batches = list(map(int, _BATCHES.value))
    rows = []
    cases = [(name, n) for name in SIZES for n in (batches if name == "copy" else batches[:1])]
    for name, batch in cases:
        size = SIZES[name]._replace(batch=batch)
        plain, ours = rate("yardstick", size, device), rate("jax", size, device)
        kernel = rate("fused", size, cpu)
        rates = (f"{each:,.0f}" for each in (plain, ours, kernel))
        rows.append([name, f"{batch:,}", *rates, f"{ours / plain:.2f}x", f"{ours / kernel:.2f}x"])
    header = "Size", "Batch", "Yardstick", "JAX path", "CPU kernel, all cores"
    return common.table([*header, "JAX path over yardstick", "JAX path over kernel"], rows)


def main(_: Sequence[str]) -> None:
    """Prints the three checks as Markdown."""
    try:
        device, cpu = devices.find(_DEVICE.value)[0], devices.find("cpu")[0]
    except UserError as error:
        sys.exit(getattr(error, "for_flags", str(error)))
    if device == cpu:
        common.skipped("the GPU. The CPU stands in for it.")
    print(f"{device.device_kind}, beside {common.machine()}\n")

    with concurrent.futures.ThreadPoolExecutor() as pool:  # the time goes in compiling
        differences = list(
            pool.map(lambda model: disagreement(model, device, cpu), _MODELS.values())
        )
    rows = [
        [name, *(f"{difference:.0e}" for difference in pair)]
        for name, pair in zip(_MODELS, differences, strict=True)
    ]
    print(common.table(["Difference from the CPU", "Outputs", "Gradients"], rows), flush=True)

    rows, has_learned = [], True
    for seeds in 1, _SEEDS.value:
        solved, seconds = training(_DEVICE.value, seeds)
        cpu_solved, cpu_seconds = training("cpu", seeds)
        rows.append(
            [str(seeds), str(solved), f"{seconds:.0f}", str(cpu_solved), f"{cpu_seconds:.0f}"]
        )
        has_learned &= solved > seeds / 2  # an unlucky seed is not the device's fault
    header = "Seeds", "Solved", "Seconds", "Solved on the CPU", "Seconds"
    print("\nRepeat copy, with compiling:\n\n" + common.table(header, rows), flush=True)

    print("\nSequences a second:\n\n" + _speed_table(device, cpu))
    if not (has_learned and np.max(differences) < _TOLERANCE):
        sys.exit(f"Failed: most seeds must be solved, and every difference under {_TOLERANCE}.")


if __name__ == "__main__":
    app.run(main)
